#!/usr/bin/env bats
# Pins on a machine with swap.

load helpers

setup() {
	common_setup
	new_cgroup GROUP
	run_daemon_with "${IN_CGROUP[@]}" "$GROUP"
}

# stays_in_ram BYTES: once the kernel has swapped out all that it can, this much of the device is left.
stays_in_ram() {
	local left
	# It fails when it has run out of pages, and may leave some that it was still writing.
	for _ in 1 2 3 4 5; do
		echo 1G 2>/dev/null >"$GROUP/memory.reclaim" || true
		left=$(value_of shmem "$GROUP/memory.stat")
		((left > $1 + 64 * K)) || break
	done
	assert "$left" -ge "$1"
	assert "$left" -le $(($1 + 64 * K))
}

# append NAME MIB: in the daemon's cgroup, which then has even what is written directly.
append() {
	"${IN_CGROUP[@]}" "$GROUP" dd if=/dev/urandom of="buffers/$1" bs=1M count="$2" oflag=append \
		conv=notrunc status=none
}

@test "a pinned range stays in RAM while the rest is swapped out, and no longer after unpin" {
	swap_on
	stored f $((8 * M))
	mount_store
	ctl prefetch buffers/f
	ctl pin buffers/f offset=2M length=4M
	assert_stat locked -eq $((4 * M))
	stays_in_ram $((4 * M))
	ctl unpin buffers/f
	stays_in_ram 0
	cmp "$T/f" buffers/f
}

# bats test_tags=soak
@test "pin brings data back from swap, and the lock keeps no hold from ending" {
	swap_on
	stored f $((8 * M))
	mount_store page_size=64K
	ctl prefetch buffers/f
	stays_in_ram 0
	ctl pin buffers/f
	stays_in_ram $((8 * M))
	contains "$(devmemctl doctor)" 'ok   swap'
	cmp "$T/f" buffers/f
	eventually assert_stat held -eq 0
	ctl unpin buffers/f
	ctl evict buffers/f
	assert "$(stat_of used) $(stat_of locked)" = '0 0'
}

# bats test_tags=soak
@test "with no store, so do a new buffer, a mirror and a pinned file's growth; holes stay holes" {
	swap_on
	mount_ram
	ctl alloc buffers/new size=4M
	ctl map regions/mirror length=2M
	truncate -s 32M buffers/sparse
	append grows 2
	ctl pin buffers
	ctl pin regions/mirror
	append grows 4
	eventually assert_stat locked -eq $((44 * M))
	assert_stat used -eq $((12 * M))
	eventually is_in_huge_pages $((12 * M))
	eventually is_mapped_by_daemon $((12 * M))
	stays_in_ram $((12 * M))
	rm buffers/* regions/mirror
	eventually assert_stat locked -eq 0
}

is_in_huge_pages() {
	(($(value_of shmem_thp "$GROUP/memory.stat") >= $1))
}

# In its locked mappings. RssShmem would count the others too, and lags on Linux 6.1.
is_mapped_by_daemon() {
	(($(awk '$1 == "Rss:" { rss = $2 } /^VmFlags:.* lo / { sum += rss } END { print sum + 0 }' \
		"/proc/$DAEMON/smaps") * K >= $1))
}

# bats test_tags=soak
@test "nothing is locked without swap, and pins are once it is turned on" {
	stored f $((4 * M))
	mount_store
	ctl pin buffers/f
	assert_stat locked -eq 0
	swap_on
	eventually assert_stat locked -eq $((4 * M))
	eventually is_mapped_by_daemon $((4 * M))
	stays_in_ram $((4 * M))
}

# bats test_tags=soak
@test "an ordinary user's pins are locked up to ulimit -Hl; past it they succeed, and doctor says so" {
	swap_on
	stored small $((128 * K))
	stored fits $((2 * M))
	stored large $((8 * M))
	DEVMEMFS=$BUILD/devmemfs
	run_daemon_as_user
	run_daemon_with "${IN_CGROUP[@]}" "$GROUP" prlimit --memlock=$((64 * K)):$((4 * M))
	mount_store allow_other
	ctl pin buffers
	assert_stat pinned -eq $((10 * M + 128 * K))
	stays_in_ram $((2 * M + 128 * K))
	contains "$(devmemctl doctor)" 'warn swap        8.0 MiB of the 10.1 MiB' 'ulimit -Hl'
	for name in small fits large; do
		cmp "$T/$name" "buffers/$name"
	done
}
