# shellcheck shell=bash
# On top of the kit for mounts, for tests that run in a guest: see `run`.

# These tests change the kernel's settings, and overwrite devices.
[[ -n ${IN_GUEST-} ]] || { echo 'only tests/kernels/run may run these tests' >&2 && exit 1; }

# shellcheck source=../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../common/helpers.bash"

declare -gA SETTINGS=()

teardown() { guest_teardown; }

# Also fails the test if the kernel has had an oops or a warning.
guest_teardown() {
	local failed=0 died=128 warned=512 setting
	common_teardown || failed=1
	[[ $(</proc/swaps) != */swap* ]] || swapoff /swap
	for setting in "${!SETTINGS[@]}"; do
		echo "${SETTINGS[$setting]}" >"$setting"
	done
	if (($(</proc/sys/kernel/tainted) & (died | warned))); then
		dmesg | tail -n 60
		failed=1
	fi
	return $failed
}

# set_sysctl NAME VALUE: until the test ends.
set_sysctl() {
	local file=/proc/sys/${1//.//}
	: "${SETTINGS[$file]:=$(<"$file")}"
	echo "$2" >"$file"
}

# Until the test ends.
swap_on() {
	[[ -e /swap ]] || { (umask 77 && fallocate -l 256M /swap) && mkswap -q /swap; }
	swapon /swap
}

# run_daemon_with COMMAND...: from now on, that program starts the daemon.
run_daemon_with() {
	local command="${*@Q} ${DEVMEMFS@Q}"
	DEVMEMFS=$T/daemon$((++WRAPPERS))
	printf '#!/bin/sh\nexec %s "$@"\n' "$command" >"$DEVMEMFS"
	chmod +x "$DEVMEMFS"
}

# From now on the daemon is NOBODY's. For the test to use its mount, that needs allow_other.
run_daemon_as_user() {
	echo user_allow_other >/etc/fuse.conf
	chown "$NOBODY:$NOBODY" "$MNT" "$STORE"
	run_daemon_with setpriv --reuid "$NOBODY" --regid "$NOBODY" --clear-groups
}

# new_cgroup VARIABLE: makes a cgroup of version 2 with the memory controller, and leaves its
# directory there. `"${IN_CGROUP[@]}" DIRECTORY COMMAND...` runs a command in it.
new_cgroup() {
	local top=/sys/fs/cgroup
	[[ -e $top/cgroup.procs ]] || mount -t cgroup2 cgroup2 $top
	echo +memory >$top/cgroup.subtree_control
	printf -v "$1" %s "$top/$1-${T##*.}"
	mkdir "${!1}"
}
# shellcheck disable=SC2016
IN_CGROUP=(sh -c 'echo 0 >"$0/cgroup.procs" && exec "$@"')

# Makes the guest's pmem a device DAX, and leaves its node in $DAX.
use_dax() {
	local nd=/sys/bus/nd
	DAX=/dev/dax0.0
	[[ ! -e $DAX ]] || return 0
	modprobe -a nd_e820 dax_pmem device_dax
	eventually test -e $nd/devices/dax0.0/uuid
	echo "$(</proc/sys/kernel/random/uuid)" >$nd/devices/dax0.0/uuid
	echo $((2 * M)) >$nd/devices/dax0.0/align
	echo pmem >$nd/devices/dax0.0/mode
	echo namespace0.0 >$nd/devices/dax0.0/namespace
	echo dax0.0 >$nd/drivers/dax_pmem/bind
	eventually test -e $DAX
}

# Leaves the ivshmem card's directory in $CARD, and the file of its 16 MiB BAR in $BAR.
use_bar() {
	CARD=$(grep -lx 0x1110 /sys/bus/pci/devices/*/device)
	CARD=${CARD%/*} BAR=$CARD/resource2
}

# nfs_store root_squash|no_root_squash: exports $T/export through the kernel's server, and mounts
# that on $STORE with NFS 4.2. What exportfs and mountd would tell the kernel is written here.
nfs_store() {
	local rpc=/proc/net/rpc forever=2000000000 flags
	local insecure=0x2 root_squash=0x4 no_root_squash=0 no_subtree_check=0x400 has_fsid=0x2000
	flags=$((insecure | $1 | no_subtree_check | has_fsid))
	mkdir "$T/export"
	if [[ ! -e /proc/fs/nfsd/threads ]]; then
		ip link set lo up
		modprobe -a nfsd nfsv4
		mount -t nfsd nfsd /proc/fs/nfsd
	fi
	if (($(</proc/fs/nfsd/threads) == 0)); then
		mkdir -p /var/lib/nfs/v4recovery
		echo '-3 +4' >/proc/fs/nfsd/versions
		echo 10 >/proc/fs/nfsd/nfsv4gracetime
		echo 2 >/proc/fs/nfsd/threads
		echo Y >/proc/fs/nfsd/v4_end_grace
	fi
	echo "nfsd 127.0.0.1 $forever guest" >$rpc/auth.unix.ip/channel
	echo "guest $T/export $forever $flags $NOBODY $NOBODY 0" >$rpc/nfsd.export/channel
	printf '%s\n' "guest 1 \\x00000000 $forever $T/export" >$rpc/nfsd.fh/channel
	mount -it nfs4 -o vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,nosharecache 127.0.0.1:/ "$STORE"
}
