#!/usr/bin/env bats
# GPUs over a tier of host RAM.
# variants: RIG=cuda-stand-in,cuda-gpu

load helpers

# mount_over_ram DEVICE...
mount_over_ram() {
	local source=ram0 options=ram0.store=$STORE,ram0.size=64M device
	for device; do
		source+=,$device
		options+=,$device.backing=ram0,$device.size=16M,$device.commit_interval=0
	done
	mount_fs "$source" -o "$options" && cd "$DEV" || return
}

@test "models that take turns on a GPU return from RAM, and read no disk" {
	stored first $((12 * M + 5))
	stored second $((12 * M))
	mount_over_ram cuda0
	py take_turns first second first second
	assert_stat store_read_bytes -ge $((40 * M))
	DEV=$MNT/ram0 assert_stat store_read_bytes -eq $((24 * M + 5))
}

@test "what a GPU writes through an attachment is committed through the tier" {
	stored f $((5 * M))
	mount_over_ram cuda0
	py write_attached cuda0 ram0
	DEV=$MNT/ram0 assert_stat dirty -eq 0
}

@test "two GPUs share a tier: one writes at a time, and the other attaches what it commits" {
	needs_stand_in 'second GPU'
	export STAND_IN_CUDA_GPUS=2
	stored f $((5 * M))
	mount_over_ram cuda0 cuda1
	py write_attached cuda0 cuda1
	py write_attached cuda1 cuda0
	DEV=$MNT/ram0 assert_stat store_read_bytes -eq $((5 * M))
}
