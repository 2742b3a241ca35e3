#!/usr/bin/env bats
# variants: ACCESS=direct,copy,cached STORED=,1

load posix

@test "files of awkward sizes read back" {
	py <<-'EOF'
		sizes = [0, 1, 4095, 4097, 64 * K, 64 * K + 1, 2 * M - 1, 2 * M + 1, 9 * M + 5]
		data = {str(size): os.urandom(size) for size in sizes}
		for name in data:
		    spit(name, data[name])
		for name in data:
		    equal(os.stat(name).st_size, int(name))
		    equal(slurp(name), data[name])
	EOF
}

@test "new memory reads as zeros, never as old bytes" {
	random_file old $((8 * M))
	rm old
	truncate -s 256M a
	is_zero a 0 $((8 * M))
	is_zero a $((255 * M)) "$M"
	fallocate -l 3M b
	is_zero b
	random_file c $((3 * M))
	sync c
	truncate -s 5 c
	truncate -s 3M c
	is_zero c 5 $((3 * M - 5))
	truncate -s 5 c
	poke $((3 * M)) x c
	is_zero c 5 $((3 * M - 5))
}

@test "a sparse file costs only its data, and SEEK_DATA finds that" {
	py <<-'EOF'
		far = 5 * 1024 * M
		fd = os.open("f", os.O_RDWR | os.O_CREAT)
		os.pwrite(fd, b"near", 0)
		os.pwrite(fd, b"far", far)
		os.ftruncate(fd, 2 * far)
		for _ in "dirty", "clean":
		    assert 0 < os.fstat(fd).st_blocks * 512 <= 5 * M
		    equal(os.pread(fd, 5, far - 1), b"\0far\0")
		    equal(os.lseek(fd, 0, os.SEEK_DATA), 0)
		    assert 4 <= os.lseek(fd, 0, os.SEEK_HOLE) <= 2 * M
		    equal(os.lseek(fd, 2 * M, os.SEEK_DATA), far)
		    with fails_with("ENXIO"):
		        os.lseek(fd, far + 2 * M, os.SEEK_DATA)
		    os.fsync(fd)
	EOF
}

@test "a hole of one st_blksize is found, also in space that fallocate has reserved" {
	py <<-'EOF'
		for reserve in os.ftruncate, lambda fd, size: os.posix_fallocate(fd, 0, size):
		    fd = os.open("f", os.O_RDWR | os.O_CREAT | os.O_TRUNC)
		    unit = os.fstat(fd).st_blksize
		    reserve(fd, 6 * M)
		    starts = [0, 2 * unit, 2 * M, 4 * M + 3 * unit]
		    for start in starts:
		        os.pwrite(fd, b"a" * unit, start)
		    at = 0
		    for start in starts:
		        equal(os.lseek(fd, at, os.SEEK_DATA), start)
		        equal(os.lseek(fd, start + 1, os.SEEK_DATA), start + 1)
		        at = os.lseek(fd, start + 1, os.SEEK_HOLE)
		        equal(at, start + unit)
		    with fails_with("ENXIO"):
		        os.lseek(fd, at, os.SEEK_DATA)
		spit("zeros", bytes(4 * M))
		equal(os.lseek(os.open("zeros", os.O_RDONLY), 0, os.SEEK_HOLE), 4 * M)
	EOF
}

@test "fallocate reserves and keeps data, and punching zeroes exactly its range" {
	random_file "$T/f" $((7 * M))
	cp "$T/f" f
	for file in f "$T/f"; do
		fallocate -o 6M -l 2M "$file"
		fallocate -n -l 10M "$file"
		fallocate -p -o 1001 -l 5M "$file"
		fallocate -p -o $((6 * M + 7)) -l 3 "$file"
	done
	cmp f "$T/f"
	assert "$(stat -c %b f)" -le $((8 * M / 512))
}

@test "appends from several writers never overlap" {
	py <<-'EOF'
		def append(letter):
		    fd = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
		    for _ in range(200):
		        os.write(fd, letter * 999 + b"\n")
		letters = [b"a", b"b", b"c", b"d"]
		in_parallel(lambda letter=letter: append(letter) for letter in letters)
		equal(sorted(slurp("log").split()), sorted(letter * 999 for letter in letters * 200))
	EOF
}

@test "parallel writers of one file keep each other's bytes" {
	py <<-'EOF'
		piece, data = 30011, os.urandom(8 * M)
		def write(n):
		    fd = os.open("f", os.O_RDWR | os.O_CREAT)
		    for at in range(n * piece, len(data), 4 * piece):
		        os.pwrite(fd, data[at:at + piece], at)
		        equal(os.pread(fd, piece, at), data[at:at + piece])
		in_parallel(lambda n=n: write(n) for n in range(4))
		equal(slurp("f"), data)
	EOF
}

@test "O_DIRECT takes any size and offset" {
	py <<-'EOF'
		data = os.urandom(M + 3)
		fd = os.open("f", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
		equal(os.pwrite(fd, data, 7), len(data))
		equal(os.pread(fd, 11, 8), data[1:12])
		equal(os.pread(fd, 2 * M, 0), bytes(7) + data)
		equal(slurp("f"), bytes(7) + data)
	EOF
}

@test "copy_file_range and sendfile see the latest bytes" {
	py <<-'EOF'
		source = os.open("source", os.O_RDWR | os.O_CREAT)
		for _ in range(2):
		    data = os.urandom(3 * M)
		    os.pwrite(source, data, 0)
		    with open("copy", "wb") as copy, open(f"{T}/sent", "wb") as sent:
		        at = 5
		        while count := os.copy_file_range(source, copy.fileno(), 4 * M, at):
		            at += count
		        at = 0
		        while count := os.sendfile(sent.fileno(), source, at, 4 * M):
		            at += count
		    equal(slurp("copy"), data[5:])
		    equal(slurp(f"{T}/sent"), data)
	EOF
}

@test "a shared mapping writes the file, and a private one does not" {
	py <<-'EOF'
		data = bytearray(os.urandom(6 * M + 10))
		spit("f", data)
		with open("f", "r+b") as file:
		    with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as private:
		        equal(private[:], data)
		        private[:4] = b"mine"
		    with mmap.mmap(file.fileno(), 0) as one, mmap.mmap(file.fileno(), 0) as other:
		        for at in 100, 2 * M - 2, len(data) - 4:
		            one[at:at + 4] = data[at:at + 4] = b"ours"
		        equal(other[:], data)
		equal(slurp("f"), data)
	EOF
}

@test "a mapping outlives its descriptor and its name" {
	py <<-'EOF'
		spit("f", b"x" * M)
		mapping = map_and_close("f")
		mapping[:5] = b"later"
		sync_mapping(mapping)
		equal(slurp("f")[:6], b"laterx")
		os.unlink("f")
		spit("g", b"y" * 6 * M)
		equal(bytes(mapping), b"later" + b"x" * (M - 5))
	EOF
}

@test "programs run, also after they are replaced" {
	cp /bin/bash program
	assert "$(./program -c 'echo ran')" = ran
	rm program
	printf '#!/bin/sh\necho script\n' >program
	chmod +x program
	assert "$(./program)" = script
}

@test "SQLite keeps a sound database in WAL mode" {
	needs_program sqlite3
	sqlite3 db 'pragma journal_mode=wal; pragma mmap_size=0; create table t(x);
		with recursive n(i) as (select 1 union all select i + 1 from n where i < 2000)
		insert into t select randomblob(3000) from n; delete from t where rowid % 2'
	assert "$(sqlite3 db 'pragma integrity_check; select count(*) from t' | xargs)" = 'ok 1000'
}
