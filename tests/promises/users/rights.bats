#!/usr/bin/env bats
# Modes hold everywhere: ctl, the attributes and the library.

load helpers

@test "each verb asks a guest for its right, through the library and through the attribute" {
	needs_root
	mount_stored
	py each_verb
}

@test "a guest changes nothing through the control files, by any call" {
	needs_root
	stored f "$M"
	mount_stored "uid=$OWNER"
	ctl pin buffers/f
	py_as "$GUEST" control_files
	assert_stat pinned -eq "$M"
}

@test "the owner of one device does not pin, evict or cancel on another" {
	needs_root
	stored f "$M"
	faulty_store
	mount_fs ram0,ram1 -o "ram0.size=4M,ram0.uid=$OWNER,ram1.size=4M,ram1.store=$STORE"
	as_user "$OWNER" ctl view regions/v from=../ram1/buffers/f
	for line in {pin,unpin,evict}\ {regions/v,../ram1/buffers/f} {pin,unpin}' ..' \
		'unmap ../ram1/buffers/f'; do
		fails_with EACCES as_user "$OWNER" ctl "$line"
	done
	fault hold-read
	put "$MNT/ram1/ctl" 'pin buffers/f async'
	as_user "$OWNER" ctl cancel ../ram1/buffers/f
	fault
	put "$MNT/ram1/ctl" wait
	assert_attr pinned "$MNT/ram1/buffers/f" -eq "$M"
}

@test "an open ctl has its opener's rights, whoever writes to it" {
	needs_root
	mount_device "uid=$OWNER"
	mkdir buffers/roots
	py openers_rights
}

@test "attributes are read with the right to read, and set with the right to write" {
	needs_root
	mount_device profile=pva
	py attributes
}

@test "regions are made, changed and removed only as their modes and directories allow" {
	needs_root
	mount_device "uid=$OWNER"
	random_file buffers/f $((64 * K))
	mkdir -m 1777 regions/sticky
	mkdir regions/roots
	ctl map regions/sticky/mirror from=buffers/f
	ctl array regions/sticky/array dtype=uint8 extent=256x256
	ctl view regions/roots/view from=buffers/f
	for line in {fill,flush,invalidate,unmap}' regions/sticky/mirror' 'unmap regions/roots' \
		'bind regions/sticky/array origin=0,0 extent=256x256 from=buffers/f' \
		'unbind regions/sticky/array origin=0,0 extent=256x256' \
		'view regions/roots/new from=buffers/f' 'map regions/roots/new length=4K'; do
		fails_with EACCES as_user "$OWNER" ctl "$line"
	done
	as_user "$OWNER" ctl view regions/sticky/own from=buffers/f
	as_user "$OWNER" ctl unmap regions/sticky/own
	assert "$(find regions -type f | wc -l)" -eq 3
}

@test "registered memory is its maker's alone, and no more writable than the descriptor" {
	needs_root
	mount_device
	mkdir -m 777 regions/open
	py registered_memory
}

@test "a reader's attachment cannot be made writable" {
	needs_root
	mount_device
	random_file buffers/f $((64 * K))
	py_as "$GUEST" readers_attachment
}

@test "undoing a batch leaves alone a file that has taken one of its names" {
	needs_root
	stored slow $((3 * M))
	faulty_store
	mount_fs ram0,ram1 -o "ram0.size=4M,ram0.uid=$OWNER,ram1.size=1M,ram1.store=$STORE"
	cd "$DEV"
	mkdir -m 1777 buffers/sticky
	# The batch waits while this mirror is flushed to make room.
	ctl map regions/old from=../ram1/buffers/slow
	poke 0 changed regions/old
	put ../ram1/ctl 'evict buffers'
	printf '%s\n' begin 'alloc buffers/sticky/'{f,other}' size=1' \
		'map regions/new from=../ram1/buffers/slow policy=manual' 'alloc nowhere/x size=1' \
		end >"$T/batch"
	fault hold-read hold-write
	spawn as_user "$OWNER" dd if="$T/batch" of=ctl status=none
	eventually store_is_waiting
	as_user "$OWNER" rm buffers/sticky/f
	as_user "$GUEST" put buffers/sticky/f precious
	fault
	refute wait $!
	assert "$(ls buffers/sticky)" = f
}
