#!/usr/bin/env bats
# The rules of sleep that need only one kind of memory.

load helpers
PY[-1]=$BATS_TEST_DIRNAME/sleep.py

@test "sleep refuses a file that could not wake, and follows one that was renamed" {
	mount_stored
	py sleep_refusals
}

@test "a checkpoint's shards sleep and wake all together or not at all, also without room" {
	mount_stored size=20M
	py all_or_none
}

@test "pages that were copied on write survive sleep, a failed wake and a fork" {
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
