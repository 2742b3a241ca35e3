#!/usr/bin/env bats
# The released library on today's daemon, and today's on the released one.

load helpers

old_library() {
	stored f $((12 * M))
	mount_device "store=$STORE"
	ctl view regions/low from=buffers/f length=1M
	ctl view regions/high from=buffers/f offset=9M length=1M
	spawn py hold_low
	eventually assert_stat held -eq $((2 * M))
	released py attach_high
	touch "$T/done"
	wait $!
}

old_daemon() {
	stored f $((12 * M))
	use_rig
	released mount_device "store=$STORE"
	ctl view regions/high from=buffers/f offset=9M length=1M
	py attach_high
	py cannot_sleep
}

@test "the released library attaches a view of a file of which today's holds another part" {
	old_library
}

@test "it does so on a GPU" {
	RIG=cuda-stand-in old_library
}

@test "today's library attaches a GPU's view on the released daemon, and is told that it cannot sleep" {
	RIG=cuda-stand-in old_daemon
}
