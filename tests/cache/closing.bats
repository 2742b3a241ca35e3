#!/usr/bin/env bats
# The write-back that a close starts. The timer is too slow here to be taken for it.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

setup() {
	common_setup
	random_file "$T/new" $((300 * K))
}

is_saved() {
	cmp "$T/new" "$STORE/$1" && assert_attr dirty "buffers/$1" -eq 0
}

# Once this has reached the store, so would have any file that was closed earlier.
await_a_later_file() {
	cp "$T/new" buffers/later
	eventually is_saved later
}

@test "an overwritten file survives a kill soon after its close" {
	stored last.pt "$M"
	mount_store commit_interval=3600
	cp "$T/new" buffers/last.pt
	eventually is_saved last.pt
	kill_daemon
	fusermount3 -uz "$MNT"
	mount_store
	cmp "$T/new" buffers/last.pt
}

@test "a close starts the write-back of a file that was created or truncated in any way" {
	for name in emptied cut pinned shared; do
		stored $name "$M"
	done
	mount_store commit_interval=3600
	ctl pin buffers/pinned
	ctl alloc buffers/allocated size=300K
	touch buffers/touched
	truncate -s 300K buffers/sparse
	: >buffers/emptied
	truncate -s 0 buffers/pinned
	exec {other}<>buffers/shared
	cat "$T/new" >buffers/shared
	dd if="$T/new" of=buffers/cut bs=1M seek=1 skip=1 iflag=skip_bytes oflag=seek_bytes status=none
	for name in created allocated touched sparse emptied pinned; do
		cat "$T/new" 1<>buffers/$name
	done
	for name in created allocated touched sparse emptied pinned shared; do
		eventually is_saved $name
	done
	eventually cmp -i 1 "$T/new" "$STORE/cut"
	exec {other}>&-
}

@test "a file that is only changed, or is still open, waits for the timer" {
	stored old "$M"
	mount_store commit_interval=3600
	cp "$T/new" buffers/written
	eventually is_saved written
	poke 0 changed buffers/old buffers/written
	exec {fd}>buffers/open
	echo data >&$fd
	await_a_later_file
	assert_stat dirty -eq $((128 * K + 5))
	exec {fd}>&-
	eventually grep -q data "$STORE/open"
}

@test "a large new file is written back behind its writer, unless it has no name" {
	mount_store commit_interval=3600,size=128M
	random_file "$T/large" $((40 * M + 5))
	exec {scratch}>buffers/scratch {fd}>buffers/large
	rm buffers/scratch
	cat "$T/large" >&$scratch
	cat "$T/large" >&$fd
	eventually assert_attr dirty buffers/large -lt $((9 * M))
	assert_stat store_write_bytes -le $((40 * M))
	exec {scratch}>&- {fd}>&-
	eventually cmp "$T/large" "$STORE/large"
	ctl verify buffers/large
}

@test "with commit_interval=0 a close starts nothing" {
	mkdir "$T/other"
	mount_fs ram0,ram1 -o "ram0.size=8M,ram0.store=$STORE,ram0.commit_interval=0" \
		-o "ram1.size=8M,ram1.store=$T/other"
	cp "$T/new" "$DEV/buffers/f"
	for name in first second; do
		cp "$T/new" "$MNT/ram1/buffers/$name"
		eventually cmp "$T/new" "$T/other/$name"
	done
	assert_stat store_write_bytes -eq 0
}
