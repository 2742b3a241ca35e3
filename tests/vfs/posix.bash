# shellcheck shell=bash
# These tests start in buffers/, which has a store if STORED is set. They ask only for what tmpfs
# does, and ACCESS=tmpfs checks that by running them there.

load ../common/helpers

setup() {
	common_setup
	if [[ $ACCESS == tmpfs ]]; then
		mount -t tmpfs -o size=64M,mode=755,nosuid,nodev tmpfs "$MNT"
		mkdir -p "$DEV/buffers"
	elif [[ -n ${STORED-} ]]; then
		mount_store size=4M,page_size=256K
	else
		mount_ram
	fi
	cd "$DEV/buffers" || return
}
