#!/usr/bin/env bats
# Putting attachments to sleep, and waking them.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "a sleeper holds nothing, and wakes at its addresses after an eviction or a new daemon" {
	mount_stored
	spawn "${PY[@]}" round_trips
	client=$!
	eventually test -e "$T/asleep"
	unmount_fs
	mount_stored
	rm "$T/asleep"
	wait "$client"
}

@test "wake refuses a file that has changed in any way, until it has its bytes again" {
	mount_stored
	py changes
	unmount_fs
	mount_device
	py changes
}

@test "sleep refuses a file that could not wake, and follows one that was renamed" {
	mount_stored
	py sleep_refusals
}

@test "a checkpoint's shards sleep and wake all together or not at all, also without room" {
	mount_stored size=20M
	py all_or_none
}

@test "writable attachments, views, mirrors, copies and empty or grown files sleep and wake" {
	mount_stored
	py kinds
}

@test "pages that were copied on write survive sleep, a failed wake and a fork" {
	[[ $RIG == ram ]] || skip "is about host memory"
	mount_stored
	py private_pages
}

@test "a sleeper wakes from a tier with no disk read, unless the file was changed there" {
	use_rig
	mount_fs "$DEVICE,ram1" -o "$DEVICE.size=32M,$DEVICE.backing=ram1,ram1.size=32M,ram1.store=$STORE"
	cd "$DEV"
	py tier
}

@test "threads that sleep and wake overlapping groups agree" {
	mount_stored
	py threads
}

@test "sleep waits for the GPU, and refuses during a capture or after a fork" {
	needs_cuda
	mount_device
	py gpu_work
}

@test "whichever driver call fails, a wake leaves nothing behind and can be tried again" {
	needs_stand_in faults
	export STAND_IN_CUDA_GPUS=2 STAND_IN_CUDA_PEERS=0,1
	mount_device
	py driver_failures
}
