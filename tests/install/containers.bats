#!/usr/bin/env bats
# The recipes of docs/deploying.md, with namespaces in place of a container engine.

load helpers

# What Docker leaves a container, and what the recipe adds for the daemon.
USUAL=-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service
USUAL+=,+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap

setup() {
	needs_sandbox
	common_setup
	export PYTHONPATH=$SOURCE/client/python DEVMEMFS_LIBRARY=$BUILD/libdevmemfs.so.0
	export PYTHONDONTWRITEBYTECODE=1
	# As on a host that runs systemd.
	mkdir host volume
	mount --bind --make-shared host host
	MNT=$T/host/devmem DEV=$T/host/devmem/ram0
	mkdir "$MNT"
	stored model $((3 * M))
}

# start_container VOLUME...: `mount VOLUME...` is all that it sees of the host's devmemfs.
start_container() {
	# shellcheck disable=SC2016 # The inner shell expands them.
	spawn unshare --mount --propagation slave --pid --fork --kill-child --mount-proc --net --ipc \
		sh -ec 'mount "$@" volume; umount -il host; touch started; exec sleep infinity' - "$@"
	eventually test -e started
	CONTAINER=$(ps -o pid= --ppid $! | xargs)
}

inside() {
	nsenter --target "$CONTAINER" --mount --pid --net --ipc --wd setpriv --bounding-set "$USUAL" "$@"
}

# start_daemon UNSHARE_FLAG...: with the recipe's capabilities. $DAEMON is its pid on the host.
start_daemon() {
	spawn unshare --mount --fork --net --ipc "$@" \
		setpriv --bounding-set "$USUAL,+sys_admin,+sys_ptrace" \
		devmemfs -f ram0 "$MNT" -o "size=64M,store=$STORE,commit_interval=0" &>>log
	ENGINE=$!
	eventually ps --ppid "$ENGINE"
	DAEMON=$(ps -o pid= --ppid "$ENGINE" | xargs)
	track "$DAEMON"
	eventually test -e "/proc/$DAEMON/root$DEV/ctl"
}

stop_daemon() {
	kill -TERM "$DAEMON"
	wait "$ENGINE"
}

@test "a container attaches and pins in a read-only subtree, which a restart leaves dead" {
	mount8_store
	start_container --bind -o ro "$DEV/buffers"
	inside "${PY[@]}" print_attached volume/model | cmp - model
	inside "$PYTHON" -Sc 'import devmemfs; devmemfs.pin("volume/model")'
	assert_stat pinned = $((3 * M))
	fails_with EROFS inside touch volume/new
	kill -TERM "$DAEMON"
	eventually is_gone "$DAEMON"
	mount8_store
	fails_with ENOTCONN inside cat volume/model
	umount "$MNT"
}

@test "a container that has the parent directory as a slave follows each new mount" {
	start_container --rbind --make-rslave host
	for _ in first second; do
		mount8_store
		inside "${PY[@]}" print_attached volume/devmem/ram0/buffers/model | cmp - model
		umount "$MNT"
		is_gone "$DAEMON"
	done
}

@test "a daemon that is a container's first process serves it, and saves when it is stopped" {
	start_daemon --pid --mount-proc
	CONTAINER=$DAEMON
	refute is_mounted "$MNT"
	inside "${PY[@]}" print_attached "$DEV/buffers/model" | cmp - model
	inside cp "$T/model" "$DEV/buffers/new"
	stop_daemon
	cmp model "$STORE/new"
}

@test "a daemon's container shares its mount, and with the host's pids, lets others attach" {
	start_container --rbind --make-rslave host
	start_daemon --propagation unchanged
	inside "${PY[@]}" print_attached volume/devmem/ram0/buffers/model | cmp - model
	cp model "$DEV/buffers/new"
	stop_daemon
	refute is_mounted "$MNT"
	cmp model "$STORE/new"
}

@test "with pids of its own, a daemon's container shares files, but attaching says why it cannot" {
	start_daemon --propagation unchanged --pid --mount-proc
	cmp model "$DEV/buffers/model"
	exits_with 1 namespace "${PY[@]}" print_attached "$DEV/buffers/model"
	stop_daemon
}

@test "a daemon in a user namespace works, with host copies" {
	unshare --user --map-root-user true || skip "needs user namespaces"
	needs_access copy
	# shellcheck disable=SC2016 # The inner shell expands them.
	unshare --user --map-root-user --mount --pid --fork --mount-proc sh -ec '
		devmemfs ram0 "$MNT" -o "size=64M,store=$STORE"
		grep -x "access copy" "$DEV/info"
		"$@" print_attached "$DEV/buffers/model" | cmp - model
		cp model "$DEV/buffers/new"
		umount "$MNT"' - "${PY[@]}" 3>&- 4>&-
	cmp model "$STORE/new"
}
