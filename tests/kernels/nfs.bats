#!/usr/bin/env bats
# A store on the kernel's NFS 4.2, with the server in the same guest.

load helpers

# bats test_tags=soak
@test "without root_squash, a user's files reach the server as theirs, and are read back" {
	nfs_store no_root_squash
	chown "$STRANGER" "$T/export"
	random_file "$T/data" 3000001
	mount_store "uid=$STRANGER,size=1M,page_size=64K"
	as_user "$STRANGER" cp "$T/data" buffers/f
	ctl commit buffers
	cmp "$T/data" "$T/export/f"
	assert "$(stat -c %u "$T/export/f")" -eq "$STRANGER"
	unmount_fs
	mount_store
	cmp "$T/data" buffers/f
	ctl verify buffers
}

# bats test_tags=soak
@test "replacing and removing files that are open leaves no .nfs names on the server" {
	nfs_store no_root_squash
	mount_store
	mkdir buffers/d
	put buffers/d/f old
	put buffers/d/g new
	ctl commit buffers
	exec 7<buffers/d/f 8<buffers/d/g
	mv buffers/d/g buffers/d/f
	assert "$(<"$T/export/d/f")" = new
	rm buffers/d/f
	assert "$(cat <&7) $(cat <&8)" = 'old new'
	exec 7<&- 8<&-
	eventually rmdir buffers/d
	unmount_fs
	assert -z "$(find "$T/export" -name '.nfs*')"
}

# bats test_tags=soak
@test "with root_squash, root's daemon writes, renames, checks and removes a user's private files" {
	nfs_store root_squash
	install -d -o "$STRANGER" -g "$STRANGER" -m 700 "$T/export"
	eventually fails_with EACCES ls "$STORE"
	random_file "$T/data" 3000001
	mount_store size=1M,page_size=64K
	as_user "$STRANGER" sh -ec "umask 077; mkdir buffers/d; cp $T/data buffers/d/new
		mv buffers/d/new buffers/d/f"
	unmount_fs
	cmp "$T/data" "$T/export/d/f"
	assert "$(stat -c %u:%a "$T/export/d/f")" = "$STRANGER:600"
	mount_store
	as_user "$STRANGER" cmp "$T/data" buffers/d/f
	ctl verify buffers
	fails_with EACCES as_user "$NOBODY" cat buffers/d/f
	contains "$(devmemctl doctor)" squash
	as_user "$STRANGER" rm -r buffers/d
	assert -z "$(cat errors && ls "$T/export")"
}
