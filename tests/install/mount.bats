#!/usr/bin/env bats
# The mount helper, through mount(8) and fstab.

load helpers

setup() {
	needs_sandbox
	common_setup
}

@test "mount takes either name of the type, and passes the options on" {
	for type in devmemfs fuse.devmemfs; do
		mount8 -t $type ram0 "$MNT" -o size=8M,noexec
		assert "$(findmnt -rno SOURCE,FSTYPE "$MNT")" = 'ram0 fuse.devmemfs'
		contains "$(findmnt -rno OPTIONS "$MNT")" noexec
		assert_stat capacity = $((8 * M))
		umount "$MNT"
	done
}

@test "an fstab line mounts once, with the options that are meant for others ignored" {
	echo "none $MNT devmemfs defaults,noatime,nofail,_netdev,x-systemd.automount,ram0.size=8M 0 0" \
		>/etc/fstab
	mount8 -a
	assert_stat capacity = $((8 * M))
	mount -a
	assert "$(grep -cF " $MNT " /proc/self/mounts)" = 1
	umount "$MNT"
	is_gone "$DAEMON"
}

@test "every pin of an fstab line and of its INI file is made again at each mount" {
	for name in a b 'c, d' e other; do
		stored "$name" "$M"
	done
	printf '[ram0]\nstore = store\npin = buffers/a\npin = buffers/b\n' >devices.ini
	printf '%s\n' "$T/devices.ini $MNT devmemfs pin=\"buffers/c,\\040d\",pin=buffers/e 0 0" \
		>/etc/fstab
	for _ in first second; do
		mount8 -a
		eventually assert_attr resident "$DEV/buffers" = $((4 * M))
		ctl wait
		assert_stat pinned = $((4 * M))
		ctl unpin buffers/a
		ctl pin buffers/other
		umount "$MNT"
	done
}

@test "an ordinary user mounts and unmounts an fstab line marked user" {
	chown "$NOBODY" "$MNT" "$STORE"
	echo "ram0 $MNT fuse.devmemfs noauto,user,size=8M,store=$STORE 0 0" >/etc/fstab
	as_user "$NOBODY" mount "$MNT" 3>&- 4>&-
	DAEMON=$(as_user "$NOBODY" sed -n 's/^pid //p' "$DEV/info")
	track "$DAEMON"
	as_user "$NOBODY" put "$DEV/buffers/f" kept
	as_user "$NOBODY" umount "$MNT"
	is_gone "$DAEMON"
	assert "$(<"$STORE/f")" = kept
}

@test "an INI file and a mount point may be relative, and have odd names" {
	MNT="$T/-a 'b' \\c" DEV=$MNT/fast
	mkdir "$MNT"
	printf '[fast]\ntype = ram\nsize = 8M\n' >'my devices.ini'
	mount8 -t devmemfs 'my devices.ini' "./${MNT##*/}"
	assert_stat capacity = $((8 * M))
	umount "$MNT"
	is_gone "$DAEMON"
}

@test "a directory named like the device does not hide it" {
	mkdir ram0
	mount8 -t devmemfs ram0 "$MNT" -o size=8M
	umount "$MNT"
}

@test "a failed mount exits 32 with the daemon's sentence" {
	exits_with 32 colour mount -t devmemfs ram0 "$MNT" -o colour=red
	refute is_mounted "$MNT"
}

@test "a sloppy mount ignores unknown options" {
	mount8 -s -t devmemfs ram0 "$MNT" -o colour=red,size=8M
	assert_stat capacity = $((8 * M))
	umount "$MNT"
}

@test "a fake mount checks the options and mounts nothing" {
	mount -f -t devmemfs ram0 "$MNT" -o size=8M
	exits_with 32 size mount -f -t devmemfs ram0 "$MNT" -o size=plenty
	refute is_mounted "$MNT"
}

@test "a remount is refused, and does not stack a second mount" {
	mount8_store
	exits_with 32 'cannot be reconfigured' mount -o remount,size=1G "$MNT"
	assert "$(info_of pid)" = "$DAEMON"
	umount "$MNT"
}

@test "mount and umount work in another namespace" {
	spawn unshare --mount sleep "$TEST_TIMEOUT"
	other=$!
	eventually grep -qx sleep "/proc/$other/comm"
	DEV=/proc/$other/root$DEV mount8 -N "$other" -t devmemfs ram0 "$MNT" -o size=8M
	refute is_mounted "$MNT"
	umount -N "$other" "$MNT"
	is_gone "$DAEMON"
}

@test "bad usage of a helper exits 1" {
	exits_with 1 usage: /sbin/mount.devmemfs ram0
	exits_with 1 usage: /sbin/mount.devmemfs ram0 "$MNT" -z
	exits_with 1 usage: /sbin/mount.devmemfs ram0 "$MNT" -o
	exits_with 1 usage: /sbin/umount.devmemfs
	exits_with 1 usage: /sbin/umount.devmemfs "$MNT" "$MNT"
}
