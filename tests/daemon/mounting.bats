#!/usr/bin/env bats
# Starting and stopping the daemon.

load ../common/helpers

@test "--help and --version answer, and bad usage fails" {
	contains "$("$DEVMEMFS" --help)" MOUNTPOINT store size
	matches "$("$DEVMEMFS" --version)" '[0-9]+\.[0-9]+'
	run "$DEVMEMFS"
	assert "$status" -eq 1
	mount_refused frobnicate ram0 "$MNT" --frobnicate
	mount_refused '' ram0 "$MNT" extra
}

@test "the command returns when the mount works, and the daemon ends with the mount" {
	mount_background ram0 "$MNT" -o size=8M
	echo data >"$DEV/buffers/f"
	mounted=$(grep " $MNT " /proc/self/mounts)
	contains "$mounted" "ram0 $MNT fuse.devmemfs " nosuid nodev default_permissions
	unmount_background
}

@test "the daemon keeps neither the caller's pipes nor its directory" {
	said=$("$DEVMEMFS" ram0 "$MNT" 2>&1 3>&- 4>&-)
	DAEMON=$(info_of pid)
	track "$DAEMON"
	assert -z "$said"
	assert "$(readlink "/proc/$DAEMON/cwd")" = /
	unmount_background
}

@test "a store is kept and saved, whichever standard descriptors are closed at the start" {
	for closed in '<&-' '>&-' '2>&-' '<&- >&- 2>&-'; do
		eval "\"\$DEVMEMFS\" ram0 mnt -o store=store $closed 3>&- 4>&-"
		DAEMON=$(info_of pid)
		track "$DAEMON"
		echo "$closed" >"$DEV/buffers/f"
		unmount_background
		assert "$(cat "$STORE/f")" = "$closed"
	done
}

@test "the INI file may be a descriptor, also in the background" {
	mount_background <(printf '[ram0]\nsize = 8M\n') "$MNT"
	assert_stat capacity -eq $((8 * M))
	unmount_background
	mount_refused 'line 2' <(printf '[ram0]\nsize = much\n') "$MNT"
}

@test "--check and --stores take an INI file without a mount point" {
	printf '[ram0]\nsize = much\n' >bad.ini
	mount_refused 'bad.ini, line 2' --check bad.ini
	mount_refused 'cannot open missing.ini' --check missing.ini
	assert "$("$DEVMEMFS" --stores <(printf '[ram0]\nstore = /srv\n') | tr -d '\0')" = /srv
	"$DEVMEMFS" --check "$MNT"
	"$DEVMEMFS" --check "$T/not-yet"
}

@test "relative paths, and paths with spaces, work in the background" {
	MNT="$T/my mount" DEV="$T/my mount/ram0"
	mkdir "$MNT" 'my store'
	mount_background ram0 'my mount' -o 'store=my store'
	echo data >"$DEV/buffers/f"
	ctl "commit '$DEV/buffers/f'"
	assert "$(cat 'my store/f')" = data
	unmount_background
}

@test "a bad mount point is refused, and named" {
	touch file
	mount_refused "$T/missing" ram0 "$T/missing"
	mount_refused "$T/file" ram0 "$T/file"
}

@test "a store inside its own mount, or the reverse, is refused" {
	mkdir "$MNT/inner" "$STORE/inner"
	ln -s "$MNT/inner" link
	mount_refused store ram0 "$MNT" -o "store=$MNT/inner"
	mount_refused store ram0 "$MNT" -o "store=$T/link"
	mount_refused store ram0 "$MNT" -o "store=$MNT"
	mount_refused store ram0 "$STORE/inner" -o "store=$STORE"
}

@test "a neighbour whose name only starts like the store's is accepted" {
	MNT=$STORE-mount mount_store
	assert -d buffers
}

@test "after SIGKILL a new mount clears the stale one, and has all that was committed" {
	mount_store
	random_file "$T/f" $((3 * M))
	cp "$T/f" buffers/f
	ctl commit buffers/f
	random_file buffers/uncommitted "$M"
	kill_daemon
	fails_with ENOTCONN ls "$MNT"
	mount_background ram0 "$MNT" -o "store=$STORE"
	cmp "$T/f" "$DEV/buffers/f"
	assert "$(grep -c " $MNT " /proc/self/mounts)" -eq 1
	unmount_background
}

@test "SIGTERM and SIGINT save dirty data, unmount and exit cleanly" {
	for signal in TERM INT; do
		set -m # or the shell would have the daemon ignore SIGINT
		mount_store
		set +m
		echo "$signal" >buffers/f
		kill "-$signal" "$DAEMON"
		await_daemon
		refute is_mounted "$MNT"
		assert "$(cat "$STORE/f")" = "$signal"
	done
}

@test "one device writes a store at a time, and any number read it" {
	stored f "$M"
	mount_store
	mkdir "$T/second"
	mount_refused "$STORE" ram0 "$T/second" -o "store=$STORE"
	MNT=$T/reader1 mount_store readonly
	MNT=$T/reader2 mount_store readonly
	cmp "$T"/reader{1,2}/ram0/buffers/f
}

@test "two devices of one mount cannot both write a store" {
	mount_refused "$STORE" ram0,ram1 "$MNT" -o "ram0.store=$STORE,ram1.store=$STORE"
}

@test "a new mount waits for the daemon that is still saving" {
	faulty_store
	mount_store
	random_file "$T/f" "$M"
	cp "$T/f" buffers/f
	fault hold-write
	cd "$T"
	fusermount3 -u "$MNT"
	eventually store_is_waiting
	# Longer than a mount waits for a live writer.
	spawn sh -c 'sleep 2.5; rm faults/hold-write'
	MNT=$T/second mount_store
	cmp "$T/f" buffers/f
	await_daemon "$T/mnt"
}

@test "a daemon that cannot save its data says so and exits 1" {
	faulty_store
	mount_store
	echo data >buffers/precious
	fault fail-write
	cd "$T"
	fusermount3 -u "$MNT"
	status=0
	await_daemon || status=$?
	assert "$status" -eq 1
	contains "$(cat "$T/log")" 'devmemfs: ' precious
}

@test "without a store, contents last until unmount" {
	mount_ram
	echo data >buffers/f
	unmount_fs
	mount_ram
	assert -z "$(ls -A buffers)"
}

@test "the guard process has none of the daemon's files or memory, and ends with it" {
	needs_root
	stored f $((8 * M))
	mount_store pin=buffers/f
	ctl wait
	guard=$(pgrep -P "$DAEMON" -x devmemfs-guard)
	eventually test "/proc/$guard/cwd" -ef /
	assert "$(ls "/proc/$guard/fd")" = 0
	refute grep ' rw-s ' "/proc/$guard/maps"
	unmount_fs
	is_gone "$guard"
}
