#!/usr/bin/env bats
# The umount helper, through umount(8).

load helpers

setup() {
	needs_sandbox
	common_setup
	mkdir "$T/bound"
}

mount_with_failing_store() {
	faulty_store
	mount8_store
	dirty_file "$DEV/buffers/f"
	fault fail-sync
}

@test "umount saves every device and returns after the daemon has exited" {
	mkdir "$T/second"
	mount8 -t devmemfs ram0,ram1 "$MNT" -o "ram0.store=$STORE,ram1.store=$T/second"
	dirty_file "$MNT/ram0/buffers/f"
	dirty_file "$MNT/ram1/buffers/f"
	umount "$MNT"
	is_gone "$DAEMON"
	cmp data "$STORE/f"
	cmp data second/f
	refute grep -F "$MNT" /run/mount/utab
}

@test "a failed commit fails umount and keeps the mount, however the mount is named" {
	mount_with_failing_store
	for name in "$MNT" "$MNT/" mnt ram0; do
		exits_with 32 'EIO commit' umount "$name"
	done
	exits_with 32 'stays mounted' umount -l "$MNT"
	cmp data "$DEV/buffers/f"
	fault
	umount "$MNT"
	cmp data "$STORE/f"
}

@test "one device is committed once, and with several, only those that others may flush into" {
	for expected in ram0:ram0 ram0,ram1,ram2:'ram0 ram1 ram2 ram0 ram1'; do
		mount8 -t devmemfs "${expected%:*}" "$MNT"
		bash -x /sbin/umount.devmemfs "$MNT" 2>trace
		assert "$(sed -n 's|^+ commit_device .*/||p' trace | xargs)" = "${expected#*:}"
	done
}

@test "umount commits what a mirror owes, whichever device it is on" {
	for pair in ram0:ram0 ram0,ram1:ram1 ram1,ram0:ram1; do
		mount8 -t devmemfs "${pair%:*}" "$MNT" -o "ram0.store=$STORE,ram0.commit_interval=0"
		head -c 32 /dev/zero >"$DEV/buffers/f"
		DEV=$MNT/${pair#*:} ctl map regions/m from=../ram0/buffers/f
		poke 0 "$pair" "$MNT/${pair#*:}/regions/m"
		# This keeps the daemon from saving by itself.
		mount --bind "$MNT" bound
		umount "$MNT"
		assert "$(peek 0 ${#pair} "$STORE/f")" = "$pair"
		umount bound
	done
}

@test "restarts add no lines to libmount's table, and umount still finds the helper" {
	faulty_store
	for signal in TERM KILL; do
		mount_store
		eventually grep -F "$MNT" /run/mount/utab
		kill -$signal "$DAEMON"
		await_daemon || assert $signal = KILL
	done
	mount_background ram0 "$MNT" -o "store=$STORE,commit_interval=0"
	assert "$(grep -cF "$MNT" /run/mount/utab)" = 1
	dirty_file "$DEV/buffers/f"
	fault fail-sync
	exits_with 32 'stays mounted' umount "$MNT"
	fault
	umount "$MNT"
}

@test "umount -f does not touch a daemon that has stopped" {
	mount8_store
	dirty_file "$DEV/buffers/f"
	kill -STOP "$DAEMON"
	timeout "$PATIENCE" umount -fc "$MNT"
	refute is_mounted "$MNT"
	kill -CONT "$DAEMON"
	eventually is_gone "$DAEMON"
	cmp data "$STORE/f"
}

@test "a busy mount stays; umount -l commits it and does not wait" {
	mount8_store
	dirty_file "$DEV/buffers/f"
	exec 7<"$DEV/buffers/f"
	exits_with 32 busy umount "$MNT"
	dirty_file "$DEV/buffers/g"
	assert -z "$(umount -l "$MNT" 2>&1)"
	refute is_mounted "$MNT"
	cmp data "$STORE/g"
	cmp data - <&7
	exec 7<&-
	eventually is_gone "$DAEMON"
}

@test "read-only mounts unmount" {
	for option in ro readonly; do
		mount8_store $option
		umount "$MNT"
		is_gone "$DAEMON"
	done
}

@test "the mount of a dead daemon unmounts" {
	mount8_store
	kill -KILL "$DAEMON"
	eventually fails_with ENOTCONN stat -f "$MNT"
	umount "$MNT"
	refute is_mounted "$MNT"
}

@test "umount commits, but does not wait for a daemon that a bind mount keeps" {
	mount8_store
	mount --bind "$DEV/buffers" bound
	dirty_file bound/f
	assert -z "$(umount "$MNT" 2>&1)"
	cmp data "$STORE/f"
	cmp data bound/f
	umount bound
	eventually is_gone "$DAEMON"
}

@test "umount does not wait for a daemon that another namespace keeps" {
	mount8_store
	spawn unshare --mount sleep "$TEST_TIMEOUT"
	other=$!
	eventually grep -qx sleep "/proc/$other/comm"
	assert -z "$(umount "$MNT" 2>&1)"
	assert "$(DEV=/proc/$other/root$DEV info_of pid)" = "$DAEMON"
	kill "$other"
	eventually is_gone "$DAEMON"
}

@test "unmounting a bound subtree commits it, or fails" {
	mount_with_failing_store
	for subtree in . ram0 ram0/buffers; do
		mount --bind "$MNT/$subtree" bound
		dirty_file "$DEV/buffers/f"
		fault fail-sync
		exits_with 32 'stays mounted' umount bound
		fault
		umount bound
		assert_stat dirty = 0
	done
	umount "$MNT"
}

@test "a bound file, a removed directory and a read-only subtree unmount" {
	mount8_store
	mkdir "$DEV/buffers/d"
	dirty_file "$DEV/buffers/f"
	touch file
	mount --bind "$DEV/buffers/f" file
	umount file
	cmp data "$STORE/f"
	mount --bind "$DEV/buffers/d" bound
	rmdir "$DEV/buffers/d"
	umount bound
	mount --bind -o ro "$DEV/buffers" bound
	umount bound
	umount "$MNT"
}

@test "the last mount waits for the daemon even if it is a subtree" {
	touch file
	for pair in buffers:bound buffers/f:file stats:file; do
		mount8_store
		dirty_file "$DEV/buffers/f"
		mount --bind "$DEV/${pair%:*}" "${pair#*:}"
		assert_attr pid "${pair#*:}" = "$DAEMON"
		umount "$MNT"
		bash -x /sbin/umount.devmemfs "${pair#*:}" 2>trace
		grep -qx '+ wait_for_daemon' trace
		is_gone "$DAEMON"
		cmp data "$STORE/f"
		rm "$STORE/f"
	done
}

@test "root unmounts an ordinary user's mount, which it may not enter" {
	chown "$NOBODY" "$MNT" "$STORE"
	as_user "$NOBODY" /usr/local/bin/devmemfs ram0 "$MNT" -o "size=8M,store=$STORE" 3>&- 4>&-
	DAEMON=$(as_user "$NOBODY" sed -n 's/^pid //p' "$DEV/info")
	track "$DAEMON"
	as_user "$NOBODY" put "$DEV/buffers/f" kept
	umount mnt
	is_gone "$DAEMON"
	assert "$(<"$STORE/f")" = kept
}

@test "the helper leaves other filesystems alone" {
	mount -t tmpfs tmpfs bound
	exits_with 32 'not a devmemfs mount' /sbin/umount.devmemfs bound
	exits_with 32 'not a devmemfs mount' /sbin/umount.devmemfs "$MNT"
	is_mounted "$T/bound"
}

@test "with no store, a write that a mapping lost is told of and does not stop umount" {
	needs_access copy
	mount8 -t devmemfs ram0 "$MNT" -o size=4M,access=copy
	truncate -s 8M "$DEV/buffers/f"
	fio --name=overfill --filename="$DEV/buffers/f" --ioengine=mmap --rw=write --bs=1M \
		--fallocate=none --invalidate=0 >/dev/null 2>&1 || true
	exits_with 0 ENOSPC umount "$MNT"
	refute is_mounted "$MNT"
}
