#!/usr/bin/env bats
# On a terminal: the progress bar, Ctrl-C, colour and top.

load helpers

# Each file takes half a minute to load, so no test lets one finish.
mount_slow() {
	fallocate -l 1G "$STORE/big"
	fallocate -l 2G "$STORE/bigger"
	faulty_store
	mount_store size=4G,pin_limit=4G
	fault slow-read
}

@test "the bar shows its own command, and Ctrl-C stops that one and the shell's loop" {
	mount_slow
	fault hold-read
	ctl prefetch buffers/big length=4M async
	spawn devmemctl prefetch buffers/big offset=1000M length=2M
	other=$!
	eventually grep -q total=2097152 jobs
	py interrupt_bar
	wait "$other"
	ctl wait
	assert_attr resident buffers/big -ge $((6 * M))
	assert_attr resident buffers/bigger -eq 0
	assert_stat pinned -eq 0
}

@test "the bar gives rate and time left, fits as the terminal narrows, and follows a wait" {
	mount_slow
	ctl prefetch buffers/big async
	py bar_figures
}

@test "a command survives Ctrl-Z, and a slow one leaves its figures; only a capable terminal gets them" {
	stored f $((4 * M))
	# More than the daemon reads at once, so that the signal finds it unfinished.
	fallocate -l 128M "$STORE/long"
	faulty_store
	mount_store size=256M
	fault hold-read
	py suspend
	assert_stat pinned -eq $((128 * M))
}

@test "colour and Unicode are used only where they are wanted, and lines fit" {
	mount_store
	mkdir buffers/some-models
	echo x >buffers/some-models/f
	py colour_and_width
}

@test "top follows changes and resizing, and restores the terminal however it ends" {
	stored f $((2 * M))
	mount_store
	py top
}
