#!/usr/bin/env bats
# A region must not harm, or give away, what is around it.

load helpers

@test "a removed mirror that can still be written keeps its source" {
	mount_ram
	echo old-old >buffers/b
	ctl map regions/m from=buffers/b
	exec 5<>regions/m
	rm regions/m
	fails_with EBUSY put buffers/b new
	fails_with EBUSY rm buffers/b
	printf OLD >&5
	exec 5>&-
	eventually grep -q OLD-old buffers/b
	eventually rm buffers/b
	eventually assert_stat used -eq 0
}

@test "rm of a mirror flushes what a live mapping has changed" {
	mount_ram
	echo old-old >buffers/b
	ctl map regions/m from=buffers/b
	py remove_mapped_mirror
}

@test "commit of a whole device flushes what its mirrors owe, or fails" {
	small_store 2M
	mount_store
	truncate -s 4M buffers/b
	echo kept >buffers/other
	ctl map regions/m from=buffers/b
	ctl map regions/manual from=buffers/other policy=manual
	echo data >regions/manual
	random_file "$T/data" $((4 * M))
	cat "$T/data" >regions/m
	fails_with ENOSPC ctl commit .
	mount -o remount,size=16M "$STORE"
	ctl commit .
	cmp "$T/data" "$STORE/b"
	assert "$(cat "$STORE/other")" = kept
}

@test "a load that buffers leave no room for evicts no mirror" {
	mount_ram size=8M
	ctl alloc buffers/b size=5M
	ctl map regions/scratch length=1M
	poke 0 keep regions/scratch
	ctl map regions/big length=6M
	fails_with ENOSPC ctl prefetch regions/big
	assert "$(peek 0 4 regions/scratch)" = keep
}

@test "unmap of a directory follows no link out of it" {
	mount_ram
	mkdir regions/a regions/b
	ctl map regions/a/s length=4K
	ctl map regions/b/s length=4K
	ln -s ../b regions/a/peer
	ctl unmap regions/a
	assert ! -e regions/a/s -a -e regions/b/s
}

@test "a pin on part of a mirror is charged for all of it" {
	mount_store pin_limit=2M
	ctl map regions/m length=3M
	fails_with EDQUOT ctl pin regions/m length=4K
}

@test "a region is no more public than the way to its source, or than the umask allows" {
	mount_ram
	mkdir -m 700 buffers/private
	echo secret | tee buffers/private/f >buffers/f
	ctl view regions/public from=buffers/f
	ctl view regions/view from=buffers/private/f
	ctl map regions/mirror from=buffers/private/f
	umask 077
	ctl map regions/scratch length=4K
	ctl alloc buffers/new size=4K
	assert "$(stat -c %a regions/public)" = 644
	assert "$(stat -c %a regions/{view,mirror,scratch} buffers/new | uniq)" = 600
}
