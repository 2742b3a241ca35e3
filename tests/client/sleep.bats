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

@test "writable attachments, views, mirrors, copies and empty or grown files sleep and wake" {
	mount_stored
	py kinds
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
