#!/usr/bin/env bats
# Mappings of regions and of their sources, with the `access` in $ACCESS.
# variants: ACCESS=direct,copy,cached

load helpers

@test "mappings of a view and its buffer agree after invalidate" {
	for mount in mount_ram mount_store; do
		$mount
		buffer b "$M"
		ctl pin buffers/b
		ctl view regions/v from=buffers/b offset=100
		py view_and_buffer
		unmount_fs
	done
}

@test "fill, flush and evict carry what mappings changed, and show in mappings" {
	mount_ram
	buffer b "$M"
	batch 'map regions/m from=buffers/b offset=7' 'map regions/twin from=buffers/b offset=7'
	py mirror
}

@test "a mapping of registered memory meets its owner's at msync and invalidate" {
	needs_ptrace
	mount_ram
	py registered_memory
}

@test "a mapping of an array follows binds, and writes a page that is only partly bound" {
	mount_ram
	buffer pool $((128 * K))
	ctl array regions/a dtype=uint8 extent=512x256
	py array
}

@test "SIGTERM saves what was only written to a mapping of a mirror" {
	stored b "$M"
	mount_store
	ctl map regions/m from=buffers/b
	DAEMON=$DAEMON py terminate
	await_daemon
	poke 5 saved "$T/b"
	cmp "$STORE/b" "$T/b"
}

@test "model: arrays and mirrors" {
	mount_ram profile=pva,bank=l2:size=256K
	local -A seeds=([auto]=0 [direct]=1 [copy]=2 [cached]=3)
	model array "${seeds[$ACCESS]}"
	model mirror "${seeds[$ACCESS]}" "$DEV"
	eventually assert_stat used -eq 0
}
