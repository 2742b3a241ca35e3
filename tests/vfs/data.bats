#!/usr/bin/env bats
# variants: ACCESS=direct,copy,cached STORED=,1

load posix

@test "files of awkward sizes read back" {
	py awkward_sizes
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
	py sparse_file
}

@test "a hole of one st_blksize is found, also in space that fallocate has reserved" {
	py small_hole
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
	py parallel_appends
}

@test "parallel writers of one file keep each other's bytes" {
	py parallel_writers
}

@test "O_DIRECT takes any size and offset" {
	py direct_io
}

@test "copy_file_range and sendfile see the latest bytes" {
	py copy_in_kernel
}

@test "a shared mapping writes the file, and a private one does not" {
	py shared_and_private
}

@test "a mapping outlives its descriptor and its name" {
	py mapping_outlives_name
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
