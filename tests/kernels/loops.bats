#!/usr/bin/env bats
# A loop device on the mount, whose writer shares the daemon's cgroup of version 1. Debian's 6.1 cannot
# limit a device's dirty pages, and its 6.12 lacks version 1, so this needs a 6.12 with CONFIG_MEMCG_V1.
# kernels: 6.12
# variants: ACCESS=copy FLUSHER=+sys_resource,-sys_resource

load helpers

# bats test_tags=soak
@test "a writer in the daemon's cgroup fills a filesystem on a loop device to twice the limit" {
	local cgroup=$T/memory/small
	mkdir "$T/memory" "$T/inner"
	mount -t cgroup -o memory none "$T/memory" || skip "needs CONFIG_MEMCG_V1"
	modprobe loop
	mkdir "$cgroup"
	echo $((200 * M)) >"$cgroup/memory.limit_in_bytes"
	printf '#!/bin/bash\necho $$ >%q && exec setpriv --bounding-set=%s "$@"\n' \
		"$cgroup/cgroup.procs" "$FLUSHER" >"$T/confine"
	printf '#!/bin/bash\nexec %q %q "$@"\n' "$T/confine" "$DEVMEMFS" >"$T/confined"
	chmod +x "$T"/confine{,d}
	DEVMEMFS=$T/confined mount_fs ram0 -o "store=$STORE,size=32M"
	truncate -s 500M "$DEV/buffers/disk"
	"$T/confine" mkfs.ext4 -q "$DEV/buffers/disk"
	mount -o loop "$DEV/buffers/disk" "$T/inner"
	assert "$(</sys/block/loop0/bdi/strict_limit)" = 1
	"$T/confine" dd if=/dev/zero of="$T/inner/f" bs=1M count=400 conv=fsync status=none
	umount "$T/inner"
	eventually grep -qx 0 /sys/block/loop0/bdi/strict_limit
	assert "$(<"$DEV/errors")" = ''
	unmount_fs
	eventually rmdir "$cgroup"
	umount "$T/memory"
}
