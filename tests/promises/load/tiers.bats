#!/usr/bin/env bats
# The races through a tier, and between the devices that share one.
# variants: ACCESS=direct,cuda

load helpers
load rounds

export STORED=1 TIERED=1

# Two devices over one tier.
mount_three() {
	use_rig
	needs_access "$ACCESS"
	export STAND_IN_CUDA_GPUS=2
	local other=${DEVICE%0}1 options=tier0.type=ram,tier0.store=$STORE,tier0.size=2M device
	for device in "$DEVICE" "$other"; do
		options+=,$device.backing=tier0,$device.size=2M,$device.page_size=64K
	done
	TIERED='' mount_fs "$DEVICE,$other,tier0" -o "$options,tier0.page_size=128K"
}

@test "64 clients read what they wrote through a tier, and leave no memory or descriptor in use" {
	mount_device size=6M,page_size=128K,pin_limit=90%
	rounds 1 "$(quick_or_long 1500 50000)" $((480 * K))
}

@test "writers on three devices take turns, and every reader gets the last commit or a later one" {
	mount_three
	said=$(py contend "$(quick_or_long 40 4000)")
	figures "$said"
	for device in "$MNT"/*/; do
		DEV=$device assert_stat checksum_errors -eq 0
	done
}

@test "after a race of names and data on three devices, all show the store, and nothing is left" {
	mount_three
	py brawl "$(quick_or_long 100 10000)"
	for device in "$MNT"/*/; do
		DEV=$device ctl commit .
	done
	for device in "$MNT"/*/; do
		eventually diff -r -x .devmemfs "$device/buffers" "$STORE"
		DEV=$device ctl verify .
	done
	assert -z "$(find "$STORE" -name '*.conflict-*')"
	find "$DEV/buffers" -mindepth 1 -delete
	# A device learns of a removal when the name is used.
	for device in "$MNT"/*/; do
		eventually test ! -e "$device/buffers/x" -a ! -e "$device/buffers/y"
	done
	ends_empty
}

# bats test_tags=soak
@test "random operations through a tier give what they give on plain files" {
	mount_device "size=$([[ $ACCESS == cuda ]] && echo 16M || echo 512K),page_size=64K"
	file_model "$SEED" "$(quick_or_long 1000 200000)" $((160 * K)) "$STORE"
	unmount_fs
	diff -r -x .devmemfs "$T/plain" "$STORE"
}
