#!/usr/bin/env bats
# What regions do once their share of the daemon's descriptors is spent.

load helpers

setup() {
	common_setup
	printf '#!/bin/sh\nulimit -n 128 && exec "%s" "$@"\n' "$DEVMEMFS" >limited
	chmod +x limited
	DEVMEMFS=$T/limited
}

# Has regions refer to more files than are kept open.
spend_share() {
	local i
	for i in 1 2 3 4; do
		echo "$i" >"buffers/$i"
		ctl "view regions/$i from=buffers/$i"
	done
}

is_closed() {
	assert -z "$(find "/proc/$DAEMON/fd" -lname "$1")"
}

@test "a source that is not kept open takes every kind of change through a view" {
	stored f $((300 * K))
	mount_store page_size=64K
	spend_share
	ctl view regions/v from=buffers/f
	fallocate -p -o 64K -l 64K regions/v
	fallocate -p -o 64K -l 64K "$T/f"
	fallocate -n -l 4K regions/v
	poke 5 written regions/v "$T/f"
	py change_through_view
	cmp "$T/f" "$STORE/f"
	eventually is_closed "$STORE/f"
}

@test "an open view outlives its name and that of a source that was not kept open" {
	stored f $((300 * K))
	mount_store page_size=64K
	spend_share
	ctl view regions/v from=buffers/f
	exec 5<regions/v
	rm regions/v buffers/f
	cmp - "$T/f" <&5
	exec 5<&-
}

@test "a source that is not kept open never shows the file that replaced it from outside" {
	stored f $((300 * K))
	mount_store page_size=64K
	spend_share
	ctl view regions/v from=buffers/f
	random_file "$STORE/new" $((300 * K))
	mv "$STORE/new" "$STORE/f"
	py replaced_source
	cmp buffers/f "$STORE/f"
}

@test "registered memory with no descriptor keeps its access mode, and survives shrinking" {
	needs_ptrace
	mount_ram
	py memory_without_descriptor
}

@test "stand-in dma-buf: one too many is refused, and files work on" {
	needs_ptrace
	LD_PRELOAD=$BUILD/tests/vfs/regions/dma-buf.so DMA_BUF_LOG=$T/syncs DMA_BUF_FAULT=$T/fault \
		ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 mount_ram
	py too_many_dma_bufs
	contains "$(last_error)" EMFILE 'ulimit -Hn'
}
