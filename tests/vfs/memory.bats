#!/usr/bin/env bats
# Device memory without a store.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

@test "a full device gives ENOSPC and stays usable" {
	mount_ram size=8M
	random_file "$T/f" $((10 * M))
	fails_with ENOSPC cp "$T/f" buffers/f
	size=$(stat -c %s buffers/f)
	assert "$size" -ge $((6 * M)) -a "$size" -le $((8 * M))
	cmp -n "$size" "$T/f" buffers/f
	poke 0 overwritten buffers/f
	assert_stat used -le $((8 * M))
	rm buffers/f
	random_file buffers/g $((6 * M))
}

@test "fallocate of more than is free fails at once, and keeps nothing" {
	mount_ram size=8M
	touch buffers/f
	fails_with ENOSPC fallocate -l 9M buffers/f
	fails_with ENOSPC fallocate -l 1T buffers/f
	assert "$(stat -c %s buffers/f) $(stat_of used)" = '0 0'
	random_file buffers/g $((7 * M))
}

@test "a long overwrite of a large file is seen every way as soon as it returns" {
	mount_ram size=128M
	ctl alloc buffers/f size=40M
	ctl view regions/v from=buffers/f
	py <<-'EOF'
		import random
		chance = random.Random(1)
		writer, reader = os.open("buffers/f", os.O_WRONLY), os.open("buffers/f", os.O_RDONLY)
		view = os.open("regions/v", os.O_RDONLY | os.O_DIRECT)
		aligned = mmap.mmap(-1, 4 * K)
		for turn in range(200):
		    data = chance.randbytes(4 * K) * chance.randrange(64, 256)
		    offset = chance.randrange(39 * M // (4 * K)) * 4 * K
		    last = offset + len(data) - 4 * K
		    os.utime(writer, (1, 1))
		    equal(os.pwrite(writer, data, offset), len(data))
		    if turn % 4 == 0:
		        equal(os.pread(reader, 4 * K, last), data[-4 * K :])
		    elif turn % 4 == 1:
		        os.preadv(view, [aligned], last)
		        equal(aligned[:], data[-4 * K :])
		    elif turn % 4 == 2:
		        os.pwrite(writer, b"later", last)
		        equal(os.pread(reader, 4 * K, last), b"later" + data[5 - 4 * K :])
		    assert os.fstat(reader).st_mtime > 1
		    equal(os.pread(reader, 4 * K, offset), data[: 4 * K])
	EOF
}

@test "a small file does not cost a whole page" {
	mount_ram size=8M
	(cd buffers && seq 500 | split -l 1 -a 3)
	assert "$(cat buffers/* | wc -l)" -eq 500
	assert_stat used -le $((500 * 8 * K))
}

@test "the kernel cannot round a file's tail up to a huge page, however the file got its size" {
	needs_root
	for options in '' "store=$STORE"; do
		mount_ram "$options"
		py "$DAEMON" <<-'EOF'
			libc, daemon = ctypes.CDLL(None), int(sys.argv[1])
			pidfd, process_madvise, collapse = os.pidfd_open(daemon), 440, 25

			def do_as_khugepaged():
			    for line in slurp(f"/proc/{daemon}/maps").decode().splitlines():
			        start, end = (int(word, 16) for word in line.split()[0].split("-"))
			        for page in range(start, end, 2 * M) if " rw-s " in line else ():
			            vector = (ctypes.c_size_t * 2)(page, 2 * M)
			            libc.syscall(process_madvise, pidfd, vector, ctypes.c_size_t(1), collapse, 0)

			def stays(size):
			    equal(len(slurp("buffers/f")), size)
			    used = stat_of("used")
			    do_as_khugepaged()
			    equal(stat_of("used"), used)

			fd = os.open("buffers/f", os.O_WRONLY | os.O_CREAT)
			for size in 3 * M, 7 * M:
			    os.write(fd, os.urandom(size - os.fstat(fd).st_size))
			    stays(size)
			for size in 5 * M, 9 * M + 5, 2 * M + 4 * K:
			    os.ftruncate(fd, size)
			    os.pwrite(fd, os.urandom(size), 0)
			    stays(size)
		EOF
		unmount_fs
	done
}

@test "punching, truncating and the last close give memory back" {
	mount_ram
	random_file buffers/f $((16 * M))
	assert_stat used -eq $((16 * M))
	fallocate -p -l 4M buffers/f
	assert_stat used -eq $((12 * M))
	truncate -s 8M buffers/f
	assert_stat used -eq $((4 * M))
	exec {fd}<buffers/f
	rm buffers/f
	assert_stat used -eq $((4 * M))
	exec {fd}<&-
	eventually assert_stat used -eq 0
}

@test "reading holes takes no memory" {
	mount_ram size=4M
	truncate -s 32M buffers/f
	is_zero buffers/f
	assert_stat used -eq 0
}

@test "what is written through a mapping is counted" {
	mount_ram
	truncate -s 8M buffers/f
	py <<-'EOF'
		with open("buffers/f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
		    mapping[:] = b"x" * 8 * M
	EOF
	assert_stat used -eq $((8 * M))
}

@test "read and write leave no host copy" {
	[[ $ACCESS != cached ]] || skip "access=cached uses the page cache"
	needs_program fincore
	mount_ram size=128M
	dd if=/dev/zero of=buffers/f bs=1M count=96 status=none
	is_zero buffers/f
	[[ $ACCESS == direct ]] || assert "$(fincore -nb -o RES buffers/f)" -eq 0
	# A sanitizer keeps freed memory.
	grep -q 'lib[at]san' "/proc/$DAEMON/maps" ||
		assert "$(awk '/^RssAnon/ { print $2 }' "/proc/$DAEMON/status")" -lt $((64 * K))
}

@test "small writes do not each ask for security.capability" {
	[[ $ACCESS == direct ]] || skip "only direct writes bypass the daemon"
	mount_ram
	touch buffers/f
	fails_with ENODATA getfattr -n user.none buffers/f
	requests() { value_of syscr: "/proc/$DAEMON/io"; }
	before=$(requests)
	dd if=/dev/zero of=buffers/f bs=4K count=10000 status=none
	assert $(($(requests) - before)) -lt 100
}
