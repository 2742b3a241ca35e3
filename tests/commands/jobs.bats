#!/usr/bin/env bats
# Slow commands: async, wait, cancel and interruption, over a store that stalls on demand.

load ../common/helpers

# buffers/big takes half a minute to load under the fault slow-read, so no test lets it finish.
setup() {
	common_setup
	stored f $((4 * M))
	stored g $((4 * M))
	faulty_store
}

mount_with_big_file() {
	fallocate -l 1G "$T/disk/big"
	mount_store size=2G
	fault slow-read
}

has_job() {
	grep -q "$1" "$DEV/jobs"
}

@test "async returns at once, jobs shows the work, and wait waits for it" {
	mount_store
	fault hold-read
	ctl prefetch buffers/f async
	xctl buffers/g pin async
	eventually has_job "^prefetch id=[0-9]* done=0 total=$((4 * M)) path=buffers/f$"
	eventually has_job '^pin .* path=buffers/g$'
	spawn ctl wait
	waiter=$!
	eventually store_is_waiting
	refute is_gone $waiter
	fault
	wait $waiter
	assert_attr resident buffers -eq $((8 * M))
	assert_attr pinned buffers/g -eq $((4 * M))
	assert -z "$(cat jobs)"
}

@test "wait with a path waits only for the jobs under it" {
	mount_store
	poke 0 changed buffers/f
	fault hold-write
	ctl commit buffers/f async
	eventually store_is_waiting
	ctl_write 'prefetch buffers/g async\nwait buffers/g\n'
	assert_attr resident buffers/g -eq $((4 * M))
	fault
	xctl buffers wait
	assert "$(peek 0 7 "$STORE/f")" = changed
}

@test "jobs raises POLLPRI when it changes" {
	mount_store
	py poll_jobs
}

@test "with async, only syntax, path and range errors fail the write" {
	mount_store pin_limit=6M
	fails_with EINVAL ctl pin buffers/f length=x async
	fails_with ENOENT ctl pin buffers/missing async
	fails_with ERANGE ctl pin buffers/f length=5M async
	ctl wait
	ctl pin buffers async
	fails_with EDQUOT ctl wait
	matches "$(grep 'EDQUOT pin buffers' errors)" 'pin_limit'
	assert_stat pinned -eq 0
}

@test "wait fails until the same verb succeeds on that path, or the path is removed" {
	mount_store
	fault fail-read
	ctl_write 'prefetch buffers/f async\n'
	fails_with EIO ctl wait buffers/f
	fault
	fails_with EIO ctl wait buffers/f
	fails_with EIO ctl wait buffers
	ctl wait buffers/g
	ctl commit buffers/f
	fails_with EIO ctl wait
	ctl prefetch buffers/f
	ctl wait
	fault fail-read
	ctl pin buffers/g async
	fails_with EIO ctl wait
	assert_stat pinned -eq 0
	rm buffers/g
	ctl wait
}

@test "cancel stops a job, which is no failure and leaves no pins" {
	mount_with_big_file
	ctl pin buffers/big async
	eventually has_job 'done=[1-9]'
	ctl cancel buffers/f
	has_job buffers/big
	ctl_write 'cancel buffers/big\nwait\n'
	assert_attr resident buffers/big -lt "$G"
	assert_stat pinned -eq 0
	assert -z "$(cat jobs errors)"
}

@test "unmap drops queued prefetches" {
	mount_with_big_file
	ctl prefetch buffers/big async
	eventually has_job 'done=[1-9]'
	ctl_write 'unmap buffers/big\nwait\n'
	assert_attr resident buffers/big -eq 0
}

@test "a signal interrupts a command sent either way, and leaves no pins" {
	mount_with_big_file
	py interrupt
}

@test "killing a command's process ends the command, but killing a wait spares the job" {
	mount_with_big_file
	spawn sh -c 'echo prefetch buffers/big >ctl'
	eventually has_job 'done=[1-9]'
	kill -KILL $!
	eventually refute has_job prefetch
	assert_attr resident buffers/big -lt "$G"
	ctl prefetch buffers/big async
	run timeout 0.2 sh -c 'echo wait >ctl'
	assert "$status" -eq 124
	has_job '^prefetch'
	ctl cancel
}

@test "a harmless signal does not interrupt a command" {
	mount_store
	fault hold-read
	py harmless_signal
	assert_attr pinned buffers/f -eq $((4 * M))
}

@test "slow commands block nobody else" {
	for i in {1..24}; do
		echo "$i" >"$T/disk/slow$i"
	done
	mount_store
	ctl prefetch buffers/g
	fault hold-read
	waiters=()
	for i in {1..24}; do
		spawn ctl prefetch "buffers/slow$i"
		waiters+=($!)
	done
	eventually has_job 'slow24$'
	eventually store_is_waiting
	cmp "$T/g" buffers/g
	ctl_write 'pin buffers/g\nalloc buffers/new size=1M\n'
	echo data >buffers/new
	ctl commit buffers/new
	ls -l buffers >/dev/null
	fault
	for waiter in "${waiters[@]}"; do
		wait "$waiter"
	done
}

@test "a read goes ahead of a long prefetch, even of its own file" {
	mount_with_big_file
	ctl prefetch buffers/big async
	eventually has_job 'done=[1-9]'
	is_zero buffers/big $((G - 4 * K)) $((4 * K))
	cmp -n 100 "$T/f" buffers/f
	has_job buffers/big
	ctl cancel
}

@test "a file can be shrunk or removed under its job" {
	mount_with_big_file
	ctl pin buffers/big async
	eventually has_job 'done=[1-9]'
	truncate -s 512M buffers/big
	rm buffers/big
	fault
	eventually refute has_job big
	ctl wait
	eventually assert_stat used -eq 0
	eventually assert_stat pinned -eq 0
}

@test "unmounting does not wait for a prefetch" {
	mount_with_big_file
	ctl prefetch buffers/big async
	eventually has_job 'done=[1-9]'
	cd "$T"
	fusermount3 -u "$MNT"
	PATIENCE=20 eventually is_gone "$DAEMON"
	await_daemon
}

@test "SIGTERM ends the commands that are waiting" {
	mount_with_big_file
	spawn ctl pin buffers/big
	waiter=$!
	eventually has_job 'done=[1-9]'
	kill "$DAEMON"
	await_daemon
	refute wait $waiter
}
