# Two things that happen to one file at once, in the mount or behind its back.

load ../common/helpers

@test "a hole punched through a mapping is saved, even when the device is full" {
	stored f $((8 * M))
	stored filler $((40 * M))
	mount_store size=32M,access=direct
	ctl pin buffers/f
	py punch_through_mapping
	is_zero "$STORE/f" 0 $((4 * M))
	cmp -i $((4 * M)) "$T/f" "$STORE/f"
}

@test "a rewrite that keeps size and mtime is no checksum error, whatever else is going on" {
	mount_store
	py rewrite_in_place
	unmount_fs
	mount_store
	ctl verify .
}

@test "a change from outside during our fsync is seen" {
	stored f "$M"
	faulty_store
	mount_store
	poke 0 ours buffers/f
	fault hold-sync
	ctl commit buffers/f async
	eventually store_is_waiting
	poke $((M - 3)) theirs "$T/disk/f"
	fault
	ctl wait
	cmp buffers/f "$T/disk/f"
	ctl verify .
}

@test "what was written under a removed name shows under the file's other names" {
	stored a 4
	ln "$STORE/a" "$STORE/b"
	mount_store
	py write_under_removed_name
	unmount_fs
	assert "$(ls "$STORE")" = b
}

@test "a file that is replaced after it was looked up can still be opened, and is then freed" {
	for mount in mount_ram mount_store; do
		$mount
		py replace_after_lookup
		eventually assert_stat used -eq 0
		unmount_fs
	done
}

@test "a pin that races an evict leaves the file resident" {
	stored f $((8 * M))
	faulty_store
	mount_store page_size=64K
	fault slow-read
	ctl pin buffers/f async
	eventually assert_attr resident buffers/f -gt 0
	ctl evict buffers/f 2>/dev/null || contains "$(last_error)" EBUSY
	fault
	ctl wait
	assert_attr resident buffers/f -eq $((8 * M))
}

@test "a time that is set after a mapping's changes survives their commit" {
	stored f $((4 * M))
	mount_store access=direct
	ctl pin buffers/f
	py set_time_after_mapping
	ctl commit buffers/f
	assert "$(peek 0 4 "$STORE/f") $(stat -c %Y "$STORE/f")" = 'ours 1000'
}

@test "a pinned file that was removed from outside stands in nobody's way" {
	stored a $((6 * M))
	stored b $((6 * M))
	mount_store size=16M
	ctl pin buffers/a
	rm "$STORE/a"
	ctl pin buffers/b
	rm "$STORE/b"
	ctl evict buffers
	assert_stat used -eq 0
}

@test "a directory that is swapped in the store does not keep the old one's rights" {
	needs_root
	install -d -o "$NOBODY" "$STORE/d"
	install -d -o "$STRANGER" -m 700 "$STORE/private"
	echo secret >"$STORE/private/f"
	mount_store
	ls buffers/d
	mv -T "$STORE/private" "$STORE/d"
	refute as_user "$NOBODY" cat buffers/d/f
	refute as_user "$NOBODY" touch buffers/d/new
	assert "$(cat buffers/d/f)" = secret
}

@test "an ACL in the store holds in the mount" {
	needs_root
	mkdir "$STORE/d"
	echo secret >"$STORE/d/f"
	chmod 777 "$STORE/d"
	chgrp "$NOBODY" "$STORE/d/f"
	# user::rw-, user:STRANGER:r--, group::---, mask::rw-, other::---
	setfattr -n system.posix_acl_access "$STORE/d/f" -v \
		0x0200000001000600ffffffff02000400fdff000004000000ffffffff10000600ffffffff20000000ffffffff ||
		skip "needs ACLs in $T"
	mount_store
	fails_with EACCES as_user "$NOBODY" cat buffers/d/f
	fails_with EACCES as_user "$NOBODY" xctl buffers/d prefetch
	assert "$(as_user "$STRANGER" cat buffers/d/f)" = secret
	as_user "$STRANGER" xctl buffers/d prefetch
}

@test "removing or replacing a file while it is written back is no conflict" {
	mount_store
	py remove_during_write_back
	refute grep conflict errors
	assert -z "$(find "$STORE" -name '*conflict*')"
}
