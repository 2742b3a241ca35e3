#!/usr/bin/env bats
# The daemon as a service, its unit, and what systemd makes of the manual's fstab lines.

load helpers

# listen ADDRESS: stands in for the service manager, and adds each message to $T/heard as a line.
# It marks a READY=1 at which the mount works.
listen() {
	rm -f heard
	spawn "${PY[@]}" listen "$1"
	eventually test -e heard
}

has_heard() {
	eventually grep -qF -- "$1" "$T/heard"
}

needs_systemd() {
	needs_sandbox
	needs_program systemd-analyze
}

@test "the daemon is ready when its mount works, and says that it is stopping before it saves" {
	faulty_store
	for address in "$T/socket" "@$T"; do
		listen "$address"
		NOTIFY_SOCKET=$address mount_store
		has_heard READY=1
		dirty_file buffers/f
		fault hold-write
		kill -TERM "$DAEMON"
		has_heard STOPPING=1
		eventually store_is_waiting
		# Nor does a second signal cut the saving short.
		kill -TERM "$DAEMON"
		fault
		await_daemon
		has_heard Unmounted
		diff - heard <<-EOF
			STATUS=Opening ram0
			READY=1|STATUS=Serving ram0 on $MNT|works
			STOPPING=1|STATUS=Saving 3.0 MiB, and what mappings have changed
			STATUS=Unmounted and saved
		EOF
		cmp data disk/f
		rm disk/f
	done
}

@test "a mount that fails is never ready, and its status is the sentence, on one line" {
	listen "$T/socket"
	NOTIFY_SOCKET=$T/socket mount_refused 'cannot open' -f ram0 "$MNT" -o store=$'/absent\nREADY=1'
	has_heard 'STATUS=ram0: cannot open the store /absent\x0aREADY=1'
	refute grep -E '(^|\|)READY' heard
}

@test "a mount or a check that some service runs says nothing in that service's name" {
	listen "$T/socket"
	export NOTIFY_SOCKET=$T/socket
	"$DEVMEMFS" --check ram0 "$MNT"
	mount_background ram0 "$MNT"
	unmount_background
	mount_refused last -f ram0 "$MNT" -o last
	has_heard last
	assert "$(wc -l <heard)" = 1
}

@test "a socket that is absent or misnamed is logged, and the mount works" {
	for address in "$T/absent" relative "/$(printf %0200d 0)"; do
		: >log
		NOTIFY_SOCKET=$address mount_ram
		put buffers/f works
		unmount_fs
		matches "$(<log)" 'cannot notify|not the name of a Unix socket'
	done
}

@test "the guard outlasts a stop's SIGTERM to every process, and the daemon's death ends it" {
	needs_root
	mount_store
	guard=$(eventually pgrep --parent "$DAEMON" --exact devmemfs-guard)
	kill -TERM "$guard"
	kill -HUP "$guard"
	put buffers/f works
	refute is_gone "$guard"
	kill_daemon
	eventually is_gone "$guard"
}

@test "systemd accepts the unit, which needs the mount that its store is on" {
	needs_systemd
	STORE="$T/disk/a \"b\" 100%i \\c"
	mkdir -p /etc/devmemfs "$STORE"
	printf '[ram0]\nstore = %s\n[ram1]\n[ram2]\nstore = ../../srv/x\n' "$STORE" >/etc/devmemfs/a.ini
	echo '[ram0]' >/etc/devmemfs/plain.ini
	echo '[broken' >/etc/devmemfs/broken.ini
	/usr/local/lib/systemd/system-generators/devmemfs-generator units 2>said
	contains "$(<said)" broken.ini
	assert "$(ls units)" = devmemfs@a.service.d
	rm /etc/devmemfs/*

	export SYSTEMD_UNIT_PATH=$T/units:
	systemd-analyze verify devmemfs@a.service 2>said
	refute grep devmemfs said
	SYSTEMD_LOG_LEVEL=debug systemd-analyze verify --man=no devmemfs@a.service >dump 2>/dev/null
	contains "$(<dump)" "RequiresMountsFor: $STORE " 'RequiresMountsFor: /srv/x ' 'Type: notify' \
		'TimeoutStopSec: infinity' 'KillMode: mixed'
}

@test "the unit's command mounts the manual's INI file, which warms itself" {
	needs_sandbox
	mkdir -p /etc/devmemfs "$STORE/llama"
	random_file "$STORE/llama/weights" "$M"
	deploying ini | sed '/^\[Service/,$d' >/etc/devmemfs/devmem.ini
	command=$(sed -n 's/%i/devmem/g; s/^ExecStart=//p' /usr/local/lib/systemd/system/devmemfs@.service)
	listen "$T/socket"
	spawn env MOUNTPOINT="$MNT" NOTIFY_SOCKET="$T/socket" bash -c "exec $command"
	DAEMON=$!
	has_heard '|works'
	devmemctl wait "$DEV/buffers"
	assert_attr resident "$DEV/buffers" = "$M"
	assert_stat pinned = "$M"
	kill -TERM "$DAEMON"
	wait "$DAEMON"
	rm /etc/devmemfs/devmem.ini
}

@test "the manual's fstab line mounts, and systemd orders it and gives it time" {
	needs_systemd
	mkdir units "$STORE/llama"
	random_file "$STORE/llama/weights" "$M"
	deploying fstab >/etc/fstab
	mount8 -a
	eventually assert_stat pinned = "$M"
	umount "$MNT"

	# Nothing of the machine's own boot may get in.
	SYSTEMD_PROC_CMDLINE='' /lib/systemd/system-generators/systemd-fstab-generator "$T"/units{,,}
	unit=units/$(systemd-escape --path --suffix=mount "$MNT")
	contains "$(<"$unit")" Type=devmemfs TimeoutSec=infinity "RequiresMountsFor=$STORE"
	systemd-analyze verify --man=no "$unit"
}
