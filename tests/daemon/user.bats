#!/usr/bin/env bats
# Ordinary users: as the one who mounts, and as guests on root's mount.

load ../common/helpers

# Runs a script as an ordinary user who may mount. Its processes have a PID namespace, so they, and
# with them its mounts, end when it does.
as_fuse_user() {
	needs_fuse_user
	cp "$DEVMEMFS" "$T/devmemfs"
	chown "$NOBODY:$NOBODY" "$MNT" "$STORE"
	{
		declare -p STRERROR PATIENCE M
		declare -f fail assert contains fails_with eventually ctl put attr value_of stat_of \
			info_of assert_stat assert_attr random_file is_mounted is_gone mount_refused
		echo "set -ex; DEVMEMFS=$T/devmemfs"
		cat
	} >"$T/script"
	spawn unshare --mount --pid --fork --kill-child --mount-proc \
		"$TOOLS/as-fuse-user" "$NOBODY" bash "$T/script" &>"$T/trace"
	wait $! || fail "$(tail -n 25 "$T/trace")"
}

@test "an ordinary user mounts, pages, pins and unmounts" {
	random_file f $((9 * M))
	as_fuse_user <<-'EOF'
		"$DEVMEMFS" ram0 "$MNT" -o "size=4M,store=$STORE"
		daemon=$(info_of pid)
		assert "$(info_of access)" != direct
		assert -O "$DEV/ctl"
		cp f "$DEV/buffers/f"
		ctl pin buffers/f length=2M
		assert_attr pinned "$DEV/buffers/f" -eq $((2 * M))
		cmp f "$DEV/buffers/f"
		fusermount3 -u "$MNT"
		eventually is_gone "$daemon"
	EOF
	cmp f "$STORE/f"
}

@test "an ordinary user's device is limited to its size" {
	as_fuse_user <<-'EOF'
		"$DEVMEMFS" ram0 "$MNT" -o size=4M
		fails_with ENOSPC random_file "$DEV/buffers/f" $((5 * M))
		rm "$DEV/buffers/f"
		eventually assert_stat used -eq 0
		random_file "$DEV/buffers/f" $((3 * M))
	EOF
}

@test "an ordinary user's data is saved even in a file made read-only" {
	as_fuse_user <<-'EOF'
		"$DEVMEMFS" ram0 "$MNT" -o "store=$STORE,commit_interval=0"
		daemon=$(info_of pid)
		(umask 222 && echo born >"$DEV/buffers/born")
		echo made >"$DEV/buffers/made"
		chmod 0 "$DEV/buffers/made"
		kill "$daemon"
		eventually is_gone "$daemon"
	EOF
	assert "$(cat "$STORE"/{born,made} | xargs)" = 'born made'
	assert "$(stat -c %a "$STORE"/{born,made} | xargs)" = '444 0'
}

@test "an ordinary user's stale mount is cleared" {
	as_fuse_user <<-'EOF'
		"$DEVMEMFS" ram0 "$MNT"
		daemon=$(info_of pid)
		kill -KILL "$daemon"
		eventually is_gone "$daemon"
		"$DEVMEMFS" ram0 "$MNT"
		echo data >"$DEV/buffers/f"
		assert "$(grep -c " $MNT " /proc/self/mounts)" -eq 1
	EOF
}

@test "an ordinary user is told what cannot be had" {
	mkdir -m 700 private
	mkdir public
	echo data >public/f
	as_fuse_user <<-'EOF'
		mount_refused direct ram0 "$MNT" -o access=direct
		mount_refused "$T/private" ram0 "$MNT" -o "store=$T/private"
		"$DEVMEMFS" ram0 "$MNT" -o "store=$T/public,readonly"
		ctl pin buffers/f
		assert "$(cat "$DEV/buffers/f")" = data
	EOF
}

@test "a guest reads the state, but cannot write the control files" {
	needs_root
	mount_ram
	as_user "$NOBODY" cat info stats errors jobs banks size pin_limit state >/dev/null
	fails_with EACCES as_user "$NOBODY" ctl unpin-all
	fails_with EACCES as_user "$NOBODY" put size 1M
	fails_with EACCES as_user "$NOBODY" put pin_limit 1M
	fails_with EACCES as_user "$NOBODY" put state operational
}

@test "a guest who may write a file may prefetch and commit it, but not pin or evict" {
	needs_root
	stored f "$M"
	chmod 666 "$STORE/f"
	mount_store
	as_user "$NOBODY" xctl buffers/f prefetch
	assert_attr resident buffers/f -eq "$M"
	as_user "$NOBODY" poke 0 guest buffers/f
	as_user "$NOBODY" xctl buffers/f commit
	assert "$(peek 0 5 "$STORE/f")" = guest
	for verb in pin unpin evict unmap; do
		fails_with EACCES as_user "$NOBODY" xctl buffers/f $verb
	done
}

@test "the device's owner cannot use commands on files that are closed to them" {
	needs_root
	mkdir -m 700 "$STORE/private"
	stored private-f "$M"
	mv "$STORE/private-f" "$STORE/private/f"
	stored readable "$M"
	mount_store "uid=$NOBODY"
	as_user "$NOBODY" ctl prefetch buffers/readable
	fails_with EACCES as_user "$NOBODY" ctl unmap buffers/readable discard
	fails_with EACCES as_user "$NOBODY" ctl prefetch buffers/private/f
	fails_with EACCES as_user "$NOBODY" ctl alloc buffers/private/new size=1M
	cmp "$T/readable" buffers/readable
}

@test "errors shows a guest only the number and errno of others' failures" {
	needs_root
	mount_ram
	fails_with ENOENT ctl pin buffers/secret-name
	matches "$(as_user "$NOBODY" last_error)" '^1 ENOENT *$'
	install -m 666 /dev/null buffers/mine
	fails_with EINVAL as_user "$NOBODY" xctl buffers/mine frobnicate
	contains "$(as_user "$NOBODY" last_error)" frobnicate
	matches "$(as_user "$STRANGER" last_error)" '^2 EINVAL *$'
}

@test "an ordinary user's data is saved even below a directory that is then closed off" {
	as_fuse_user <<-'EOF'
		"$DEVMEMFS" ram0 "$MNT" -o "store=$STORE,commit_interval=0"
		daemon=$(info_of pid)
		mkdir -p "$DEV/buffers/d/e"
		echo data >"$DEV/buffers/d/e/f"
		chmod 600 "$DEV/buffers/d"
		fusermount3 -u "$MNT"
		eventually is_gone "$daemon"
	EOF
	assert "$(cat "$STORE/d/e/f")" = data
}
