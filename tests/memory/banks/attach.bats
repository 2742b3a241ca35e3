#!/usr/bin/env bats
# Where banks meet attaching.

load helpers
load ../../client/helpers

@test "an attached buffer stays at its address, and moves once it is detached" {
	mount_card profile=v80
	random_file buffers/a 8192
	ctl alloc buffers/neighbour size=4K
	hold buffers/a
	fails_with ENOSPC poke 8192 x buffers/a
	contains "$(last_error)" "it is attached"
	assert_address buffers/a "$HBM"
	kill "$HOLDER"
	eventually poke 8192 x buffers/a
	assert_address buffers/a $((HBM + 12288))
}

@test "attaching takes the host memory that an emulated V80 had put off, or is refused" {
	mount_card profile=v80,size=8M
	ctl alloc buffers/small size=4M
	ctl alloc buffers/large size=1G
	py attach_takes_memory
}

@test "attaching a sparse file counts against its bank" {
	mount_card profile=pva,default_bank=l2
	truncate -s 2M buffers/large
	truncate -s 512K buffers/small
	py no_room
	assert_used l2 0
	hold buffers/small writable
	assert_used l2 $((512 * K))
}
