#!/usr/bin/env bats
# Two NUMA nodes. The processor is on node 0, so that is where memory goes unless it is told.
# qemu: -object memory-backend-ram,id=m0,size=768M -object memory-backend-ram,id=m1,size=384M -numa node,memdev=m0,cpus=0 -numa node,memdev=m1

load helpers

# node_bytes NODE FIELD: of its meminfo.
node_bytes() {
	echo $(($(awk -v field="$2:" '$3 == field { print $4 }' "/sys/devices/system/node/node$1/meminfo") * K))
}

# on_node NODE: how much of the test's cgroup's memory is there, page cache aside.
on_node() {
	awk -v node="N$1" -F '[ =]' '$1 == "shmem" || $1 == "anon" {
		for (i = 2; i < NF; i += 2) if ($i == node) sum += $(i + 1)
	} END { print sum }' "$GROUP/memory.numa_stat"
}

setup() {
	common_setup
	new_cgroup GROUP
	echo 0 >"$GROUP/cgroup.procs"
}

# Takes 16 MiB by a write, 16 MiB by alloc, and 8 MiB in files too small for a memfd.
fill() {
	dd if=/dev/zero of=buffers/written bs=1M count=16 status=none
	ctl alloc buffers/allocated size=16M
	head -c 8M /dev/zero | split -b 128K - buffers/small
}

is_on_node_1() {
	assert "$(on_node 1)" -ge "$1"
}

# bats test_tags=soak
@test "without the option, memory is taken where the writer runs" {
	mount_ram
	assert "$(info_of numa_node)" = none
	fill
	assert "$(on_node 0)" -ge $((40 * M))
	assert "$(on_node 1)" -lt $((4 * M))
}

# bats test_tags=soak
@test "numa_node puts root's device there, also after a change of size" {
	mount_ram numa_node=1
	assert "$(info_of numa_node)" = 1
	put size 128M
	fill
	eventually is_on_node_1 $((40 * M))
}

# bats test_tags=soak
@test "and an ordinary user's, in memfds and in the daemon's own pages" {
	run_daemon_as_user
	mount_ram numa_node=1,allow_other
	fill
	eventually is_on_node_1 $((40 * M))
}

# bats test_tags=soak
@test "sizes and overdraft are those of the node, and a node that cannot be had is refused" {
	total=$(node_bytes 1 MemTotal)
	mount_refused 'NUMA node 1 has only' ram0 "$MNT" -o numa_node=1,size=600M
	mount_refused 'there is no NUMA node 2' ram0 "$MNT" -o numa_node=2
	mount_fs ram0 -o "numa_node=1,store=$STORE"
	assert_stat capacity -eq $((total / 2 / 4096 * 4096))
	assert_stat overdraft_limit -lt $((total / 2))
	fails_with EINVAL put "$DEV/size" 600M
	unmount_fs
	echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
	echo 0 >"$GROUP/cpuset.mems"
	mount_refused cpuset ram0 "$MNT" -o numa_node=1
}
