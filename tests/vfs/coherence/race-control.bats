#!/usr/bin/env bats
# The race of race.bats asks for no more than the kernel's own filesystems give.

load ../../promises/load/helpers

race_in_store() {
	"$BUILD/tests/vfs/coherence/race" --seed="$SEED" --rounds="$(quick_or_long 8 1000)" "$STORE" "$T"
}

@test "tmpfs passes the race" {
	kernel_at_least 6 6 || skip "O_DIRECT on tmpfs needs Linux 6.6"
	small_store 16M
	race_in_store
}

@test "ext4 passes the race" {
	# ext4 gives EIO if a direct read meets a block whose allocation a mapping has just delayed.
	DISK_OPTIONS=nodelalloc disk_store ext4
	race_in_store
}
