#!/usr/bin/env bats
# The daemon in a memory cgroup. Each test makes a child of the cgroup that it runs in.

load ../common/helpers

setup() {
	local own
	CGROUP=''
	common_setup
	needs_root
	! is_sanitized || skip "a sanitizer's own memory does not fit"
	own=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
	if [[ -n $own ]]; then
		own=/sys/fs/cgroup/memory$own LIMIT=memory.limit_in_bytes
	else
		own=/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup) LIMIT=memory.max
	fi
	mkdir "$own/${T##*/}" 2>/dev/null || skip "needs to make a cgroup"
	CGROUP=$own/${T##*/}
	[[ -e $CGROUP/$LIMIT ]] || skip "needs the memory controller in a child cgroup"
	# The limit is the parent's, as a pod's or a slice's is.
	mkdir "$CGROUP/daemon"
	echo $((200 * M)) >"$CGROUP/$LIMIT"
	printf '#!/bin/bash\necho $$ >%q && exec %q "$@"\n' "$CGROUP/daemon/cgroup.procs" \
		"$DEVMEMFS" >confined
	chmod +x confined
	DEVMEMFS=$T/confined
	export OCL_ICD_VENDORS=$T/none
}

teardown() {
	local status=0
	common_teardown || status=$?
	! mountpoint -q /sys/block || umount /sys/block || status=1
	[[ ! -d $CGROUP/daemon ]] || eventually rmdir "$CGROUP/daemon" || status=1
	[[ -z $CGROUP ]] || rmdir "$CGROUP" || status=1
	return $status
}

@test "with the default size, a stored file of twice the limit is read and written" {
	truncate -s 400M "$STORE/large"
	mount_fs ram0 -o "store=$STORE"
	assert_stat capacity -eq $((100 * M))
	assert_stat pin_limit -eq $((50 * M))
	is_zero "$DEV/buffers/large"
	assert_stat evictions -gt 0
	[[ $(stat -f -c %T "$STORE") == tmpfs ]] ||
		dd if=/dev/zero of="$DEV/buffers/new" bs=1M count=250 conv=fsync status=none
	assert "$(<"$DEV/errors")" = ''
	contains "$("$BUILD/devmemctl" doctor "$DEV")" 'ok   cgroup'
}

@test "devices with no size share what the others leave, and are full before the cgroup is" {
	mount_fs ram0,ram1,ram2 -o ram2.size=64M
	assert "$(cat "$MNT"/*/errors)" = ''
	assert "$(<"$MNT/ram0/size")" -eq "$(<"$MNT/ram1/size")"
	assert_stat capacity -gt $((30 * M))
	for device in "$MNT"/*; do
		fails_with ENOSPC dd if=/dev/zero of="$device/buffers/f" bs=1M count=200
	done
	assert_stat used -gt $((28 * M))
}

@test "a size that does not fit is kept, with a warning in the log, errors and doctor" {
	mount_fs ram0 -o size=180M
	assert_stat capacity -eq $((180 * M))
	contains "$(<"$T/log")" 'memory cgroup (200.0 MiB)'
	contains "$(last_error)" '1 ENOMEM size: it is 180.0 MiB' 'memory cgroup (200.0 MiB)'
	exits_with 0 'warn cgroup' "$BUILD/devmemctl" doctor "$DEV"
	put "$DEV/size" "$(info_of cgroup_room)"
	exits_with 0 'ok   cgroup' "$BUILD/devmemctl" doctor "$DEV"
	assert "$(wc -l <"$DEV/errors")" -eq 1
	put "$DEV/size" 1G
	contains "$(last_error)" '2 ENOMEM size: it is 1.0 GiB'
}

@test "open files never take the daemon past the limit, even if the size is raised meanwhile" {
	needs_access direct
	truncate -s 20M "$STORE"/model{1..8}
	truncate -s 100M "$STORE/large"
	mount_fs ram0 -o "store=$STORE,size=24M,direct=resident"
	for model in "$DEV"/buffers/model*; do
		ctl prefetch "$model"
		exec {reader}<"$model"
		readers+=("$reader")
	done
	contains "$(attr access "$model")" overdraft_limit
	assert_stat overdraft -gt $((60 * M))
	put "$DEV/size" "$(info_of cgroup_room)"
	is_zero "$DEV/buffers/large"
	ctl evict buffers
	for reader in "${readers[@]}"; do
		exec {reader}<&-
	done
	eventually assert_stat overdraft -eq 0
	ctl prefetch buffers/large
}

@test "an overdraft_limit that does not fit gets a warning" {
	needs_access direct
	mount_fs ram0 -o "store=$STORE,size=64M,overdraft_limit=1G"
	contains "$(last_error)" 'ENOMEM size' 'beside overdraft_limit'
	exits_with 0 'warn cgroup' "$BUILD/devmemctl" doctor "$DEV"
}

@test "doctor sees a limit that was lowered after mounting" {
	mount_fs ram0
	# The mount shows before the daemon has fitted its size to the limit.
	assert_stat capacity -gt $((90 * M))
	echo $((120 * M)) >"$CGROUP/$LIMIT"
	exits_with 0 'warn cgroup' "$BUILD/devmemctl" doctor "$DEV"
}

# Real loop devices with stand-ins for their limits, so that the machine's own are never changed.
stand_in_for_loop_limits() {
	local name
	for name in loop{0..63}; do
		mkdir -p "$T/block/$name/bdi"
		ln -s "/sys/devices/virtual/block/$name/loop" "$T/block/$name"
		touch "$T/block/$name"/bdi/{strict_limit,max_bytes,max_ratio}
	done
	mount --bind "$T/block" /sys/block
}

# assert_limit LOOP NAME VALUE
assert_limit() {
	assert "$(<"/sys/block/${1##*/}/bdi/$2")" = "$3"
}

@test "with version 1, a loop device's dirty pages are limited for as long as it is on the mount" {
	[[ $LIMIT != memory.max ]] || skip "needs version 1"
	stand_in_for_loop_limits
	mount_fs ram0 -o "store=$STORE,size=32M"
	truncate -s 1M "$DEV/buffers/disk" "$T/other"
	LOOP=$(losetup --find --show "$T/other") || skip "needs a loop device"
	ours=$(losetup --find --show "$DEV/buffers/disk")
	exec {open}<"$ours"
	losetup --detach "$ours"
	eventually assert_limit "$ours" strict_limit 1
	assert_limit "$ours" max_bytes $((200 * M / 32))
	assert_limit "$LOOP" strict_limit ''
	exec {open}<&-
	eventually assert_limit "$ours" max_ratio 100
	assert_limit "$ours" strict_limit 0
}

@test "a filesystem on a loop device in the mount can be filled far past the limit" {
	needs_program mkfs.ext4
	stand_in_for_loop_limits
	[[ $(stat -f -c %T "$STORE") != tmpfs ]] || skip "needs a store that is not in memory"
	mount_fs ram0 -o "store=$STORE,size=32M"
	truncate -s 500M "$DEV/buffers/disk"
	mkfs.ext4 -q "$DEV/buffers/disk"
	mkdir inner
	mount -o loop "$DEV/buffers/disk" inner || skip "needs a loop device"
	(
		# Version 1 needs the real limit for this: see kernels/loops.bats.
		[[ $LIMIT != memory.max ]] || echo $BASHPID >"$CGROUP/daemon/cgroup.procs"
		exec dd if=/dev/zero of=inner/f bs=1M count=400 conv=fsync status=none
	)
	umount inner
	assert "$(<"$DEV/errors")" = ''
}
