#!/usr/bin/env bats
# Memory cgroups of version 2.

load helpers

# charged CGROUP: its bytes of shared memory.
charged() {
	value_of shmem "$1/memory.stat"
}

# write_from CGROUP MIB
write_from() {
	"${IN_CGROUP[@]}" "$1" dd if=/dev/zero of=buffers/f bs=1M count="$2" conv=notrunc status=none
}

# bats test_tags=soak
@test "the default size fits the limit, and a larger file pages through without a kill" {
	new_cgroup LIMITED
	echo 128M >"$LIMITED/memory.max"
	run_daemon_with "${IN_CGROUP[@]}" "$LIMITED"
	mount_fs ram0 -o "store=$STORE"
	assert_stat capacity -eq $((60 * M))
	dd if=/dev/zero of="$DEV/buffers/f" bs=1M count=144 conv=fsync status=none
	assert "$(stat -c %s "$STORE/f")" -eq $((144 * M))
	assert "$(value_of oom_kill "$LIMITED/memory.events")" -eq 0
	put "$DEV/size" 120M
	contains "$(last_error)" 'memory cgroup (128.0 MiB)'
}

# bats test_tags=soak
@test "a direct write is charged to the writer, as doctor says, and any other to the daemon" {
	new_cgroup SERVER
	new_cgroup WRITER
	run_daemon_with "${IN_CGROUP[@]}" "$SERVER"
	mount_ram
	write_from "$WRITER" 16
	if [[ $(info_of access) == direct ]]; then
		assert "$(charged "$WRITER")" -ge $((14 * M))
		contains "$(devmemctl doctor)" "writer's cgroup"
	else
		assert "$(charged "$SERVER")" -ge $((14 * M))
	fi
}

# bats test_tags=soak
@test "after alloc or fallocate the daemon pays, so a writer can fill more than its own limit" {
	new_cgroup WRITER
	echo 24M >"$WRITER/memory.max"
	mount_ram size=128M
	ctl alloc buffers/f size=64M
	write_from "$WRITER" 64
	rm buffers/f
	"${IN_CGROUP[@]}" "$WRITER" fallocate -l 64M buffers/f
	write_from "$WRITER" 64
	assert "$(charged "$WRITER")" -lt "$M"
}
