#!/usr/bin/env bats
# The daemon is root, and does in the store only what the user who asked could have done.

load helpers

@test "whatever a user makes is that user's in the store, also once it is written back" {
	needs_root
	chmod 1777 "$STORE"
	install -d -g "$TEAM" -m 2777 "$STORE/team"
	mount_stored
	py ownership
}

@test "no file is born set-gid to a group that its maker is not in" {
	needs_root
	install -d -g "$TEAM" -m 2777 "$STORE" "$STORE/team"
	mount_stored "gid=$GUEST"
	py_as "$GUEST" set_gid
	assert "$(identity "$STORE"/{,team/}f{,-node} | xargs -n 1 | sort -u)" = "$GUEST:$TEAM:755"
}

@test "every way for a user to change a file's bytes clears its set-id bits" {
	needs_root
	mount_stored "uid=$OWNER"
	py set_id_cleared
}

@test "what a user wrote is not written back into a file that has become set-id in the store" {
	needs_root
	install -o "$GUEST" -g "$GUEST" -m 755 <(echo program) "$STORE/f"
	mount_stored
	py set_id_in_store
	assert "$(cat "$STORE/f")" = program
	assert "$(identity "$STORE"/f{,.conflict-1})" = "0:0:4755 $GUEST:$GUEST:600"
}

@test "an old descriptor gives no right that the store has since taken away" {
	needs_root
	install -d -o "$GUEST" "$STORE/d"
	install -o "$GUEST" -m 644 <(echo data) "$STORE/f"
	install -m 4777 <(echo data) "$STORE/set-id"
	mount_stored
	py old_descriptor
	assert "$(identity "$STORE"/{d,f,set-id})" = '0:0:700 0:0:700 0:0:700'
}

@test "a former owner cannot chmod or chgrp, but a capability over the owner can" {
	needs_root
	mount_stored
	py former_owner
	assert "$(identity "$STORE"/mk* | xargs -n 1 | sort -u)" = 0:0:755
	setpriv --reuid "$GUEST" --inh-caps +fowner --ambient-caps +fowner chmod 700 buffers/mknodfchmod
	assert "$(identity "$STORE/mknodfchmod")" = 0:0:700
}

@test "the owner of a file has no hold on what takes its inode in the store" {
	needs_root
	install -o "$GUEST" <(echo theirs) "$STORE/f"
	mount_stored
	py reused_inode
	assert "$(identity "$STORE/f") $(cat "$STORE/f")" = "0:0:755 root's own"
}

@test "a file that is moved to a new file's name in the store is not handed to the creator" {
	needs_root
	chmod 777 "$STORE"
	mount_stored
	local status=0
	py moved_over_new_file || status=$?
	((status != 77)) || skip "needs fanotify's permission events"
	assert "$status" -eq 0
}

@test "links and sticky directories protect others' files as they do in the store" {
	needs_root
	chmod 1777 "$STORE"
	install -m 600 <(echo secret) "$STORE/roots"
	mount_stored "uid=$GUEST,mode=1777"
	mkdir -m 1777 buffers/sticky
	mv buffers/roots buffers/sticky
	as_user "$GUEST" touch buffers/sticky/mine
	fails_with EPERM as_user "$GUEST" mv -f buffers/sticky/{mine,roots}
	fails_with EPERM as_user "$GUEST" mv buffers/sticky/{roots,taken}
	fails_with EEXIST as_user "$GUEST" ctl alloc buffers/sticky/roots size=1
	(($(</proc/sys/fs/protected_hardlinks) == 0)) ||
		fails_with EPERM as_user "$GUEST" ln buffers/sticky/{roots,alias}
	assert "$(cat "$STORE/sticky/roots")" = secret
}

@test "a conflict file is for the old file's owner alone, and is never made through a link" {
	needs_root
	install -o "$GUEST" -g "$TEAM" -m 6775 <(echo data) "$STORE/f"
	ln -s "$T/outside" "$STORE/f.conflict-1"
	mount_stored
	poke 0 ours buffers/f
	echo theirs >"$STORE/f"
	ctl commit buffers
	assert "$(identity "$STORE/f.conflict-2")" = "$GUEST:$TEAM:600"
	refute test -e "$T/outside"
}

@test "no link in the store, and no path, takes a command out of the mount" {
	mkdir "$T/outside" "$STORE/d"
	random_file "$T/outside/f" $((64 * K))
	cp "$T/outside/f" "$T/before"
	ln -s "$T/outside" "$STORE/absolute"
	ln -s ../outside "$STORE/beside-store"
	ln -s ../../../outside "$STORE/beside-mount"
	ln -s "/proc/self/root$T/outside" "$STORE/magic"
	ln -s "$T/outside/new" "$STORE/dangling"
	mount_stored
	ctl array regions/a dtype=uint8 extent=256x256
	for way in buffers/{absolute,beside-store,beside-mount,magic,d/../../../../outside} \
		"$T/outside" "$MNT/../outside"; do
		for line in {prefetch,verify}" $way/f" "unmap $way/f discard" "alloc $way/new size=1" \
			{view,map}" regions/r from=$way/f" \
			"bind regions/a origin=0,0 extent=256x256 from=$way/f"; do
			fails_with ENOENT ctl "$line"
		done
	done
	fails_with EEXIST ctl alloc buffers/dangling size=1
	ctl prefetch buffers
	assert_stat store_read_bytes -eq 0
	assert "$(ls "$T/outside")" = f
	cmp "$T/before" "$T/outside/f"
}

@test "a closed file that is swapped for a link to another is written back to neither" {
	echo untouched | tee "$T/outside" >"$T/linked"
	mount_stored
	echo ours | tee buffers/soft >buffers/hard
	ln -sf "$T/outside" "$STORE/soft"
	ln -f "$T/linked" "$STORE/hard"
	unmount_fs
	assert "$(cat "$T"/{outside,linked} "$STORE"/{soft,hard}.conflict-1 | xargs)" = \
		'untouched untouched ours ours'
}

@test "the checksums' directory cannot be reached, made or replaced through the mount" {
	stored f $((64 * K))
	ln -s .devmemfs "$STORE/link"
	mount_stored
	mkdir buffers/d
	fails_with EPERM mv -T buffers/d buffers/.devmemfs
	fails_with EPERM ln -s d buffers/.devmemfs
	fails_with EPERM ctl alloc buffers/.devmemfs size=1
	ctl verify buffers/f
	eventually test -d "$STORE/.devmemfs/v1"
	for way in buffers/{.devmemfs,link,d/../.devmemfs}; do
		fails_with ENOENT ls "$way/"
		fails_with ENOENT ctl prefetch "$way"
	done
}

@test "checksums are neither written through a link nor kept where another user could forge them" {
	needs_root
	stored f $((64 * K))
	mkdir "$T/outside"
	for plant in "ln -s $T/outside" "install -d -o $GUEST"; do
		$plant "$STORE/.devmemfs"
		mount_stored
		ctl verify buffers/f
		unmount_fs
		assert -z "$(ls "$STORE/.devmemfs/")"
		rm -r "$STORE/.devmemfs"
	done
	mount_stored
	ctl verify buffers/f
	unmount_fs
	chown -R "$GUEST" "$STORE/.devmemfs"
	mount_stored
	ctl verify buffers/f
	contains "$(last_error)" unchecked
}
