#!/usr/bin/env bats
# What other machines have, from stand-ins. tests/kernels has the real thing where Debian does.

load ../common/helpers

# as_if_linux_6_8 COMMAND...
as_if_linux_6_8() {
	needs_access copy
	LD_PRELOAD=$BUILD/tests/daemon/old-kernel.so \
		ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 "$@"
}

@test "stand-in Linux 6.8: copy is not chosen, and asking for it gets a warning" {
	as_if_linux_6_8 mount_ram access=auto
	assert "$(info_of access)" = cached
	assert -z "$(<errors)"
	unmount_fs
	as_if_linux_6_8 mount_ram access=copy
	assert "$(info_of access)" = copy
	contains "$(last_error)" 'Linux 6.6 to 6.8' mapping
}

@test "a caller's capabilities are found behind thousands of groups" {
	needs_root
	mount_store
	put buffers/f text
	setpriv --reuid "$STRANGER" --groups "$(seq -s , 4000000000 4000005000)" \
		--inh-caps +fowner --ambient-caps +fowner chmod 600 buffers/f
	assert "$(stat -c %a "$STORE/f")" = 600
}

@test "where AppArmor confines fusermount3, a refused mount and doctor say so" {
	needs_fuse_user
	cp -a "$DEVMEMFS" "$BUILD"/{devmemctl,libdevmemfs.so.0} .
	mkdir -p etc/apparmor.d
	touch etc/apparmor.d/fusermount3
	cp /etc/passwd etc
	# fusermount3 refuses this directory by itself: it is sticky, and somebody else's.
	chmod 1777 "$MNT"
	confined() {
		# shellcheck disable=SC2016
		unshare --mount sh -c 'mount --bind etc /etc && exec "$@"' sh \
			"$TOOLS/as-fuse-user" "$NOBODY" "$@"
	}
	exits_with 1 'only where /etc/apparmor.d/fusermount3 says' confined ./devmemfs ram0 "$MNT"
	contains "$(confined ./devmemctl doctor)" 'note AppArmor'
}

@test "stand-in arm64: huge pages are used where page_size holds them, and never of 512 MiB" {
	local told=/sys/kernel/mm/transparent_hugepage/hpage_pmd_size
	needs_root
	[[ -e $told ]] || skip "needs transparent huge pages"
	# facts_with HUGE_PAGE OPTIONS
	facts_with() {
		echo "$1" >huge
		unshare --mount bash -ec "mount --bind huge $told
			\"\$0\" ram0 mnt -o size=64M,$2
			trap 'umount mnt' EXIT
			grep ^host_file mnt/ram0/info
			\"\$BUILD/devmemctl\" doctor mnt/ram0" "$DEVMEMFS" 3>&- 4>&-
	}
	contains "$(facts_with $((32 * M)) store=store,page_size=32M)" 'host_file huge-tmpfs'
	contains "$(facts_with $((32 * M)) store=store)" 'host_file tmpfs' 'a page_size of 32M'
	contains "$(facts_with $((512 * M)))" 'host_file tmpfs' '512.0 MiB, which is too large'
}

@test "numa_node takes a node that exists, for host RAM" {
	[[ -d /sys/devices/system/node/node0 ]] || skip "needs a kernel with NUMA"
	truncate -s 1M node
	mount_refused 'there is no NUMA node 1000' ram0 "$MNT" -o numa_node=1000
	mount_refused numa_node ram0 "$MNT" -o numa_node=-1
	mount_refused 'numa_node is for host RAM' mapped0 "$MNT" -o path=node,numa_node=0
	mount_ram numa_node=0
	assert "$(info_of numa_node)" = 0
	put buffers/f text
	assert "$(<buffers/f)" = text
}
