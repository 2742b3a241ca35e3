#!/usr/bin/env bats
# Each call of each operation fails in turn, once and then for good. The operation fails or is
# whole, the daemon lives, and when the fault has gone everything can be saved.

load helpers

# sweep KIND ACCESS [--no-store] [--scene NAME]. To try some operations alone: ONLY='rename unmount'.
sweep() {
	needs_access "$2"
	# Thousands of syncs are quicker there.
	((EUID != 0)) || mount -t tmpfs -o mode=755 tmpfs "$STORE"
	setfattr -n user.test "$STORE" 2>/dev/null || ((EUID != 0)) || umount "$STORE"
	[[ -z ${SOAK-} ]] || EVERY=1
	trial faults "$@" --seed "$SEED $2" --every "${EVERY:-23}" ${ONLY:+--only $ONLY}
}

@test "a failed store call loses nothing: direct" { sweep store direct; }
# bats test_tags=soak
@test "a failed store call loses nothing: copy" { sweep store copy; }
@test "a failed store call loses nothing: cached" { sweep store cached; }

@test "a failed allocation loses nothing: direct" { sweep allocation direct; }
# bats test_tags=soak
@test "a failed allocation loses nothing: copy" { sweep allocation copy; }
# bats test_tags=soak
@test "a failed allocation loses nothing: cached" { sweep allocation cached; }

@test "the kernel's pages do not keep a write that was refused for want of memory" {
	EVERY=1 ONLY='write_mapped write_synchronously' sweep allocation cached
}

@test "a failed allocation loses nothing without a store" { sweep allocation auto --no-store; }

# bats test_tags=soak
@test "a failed call to device memory loses nothing" { sweep device copy; }
@test "a failed call to device memory loses nothing without a store" {
	EVERY=3 sweep device copy --no-store
}

@test "through a tier: a failed store call" { TIERED=1 EVERY=47 sweep store direct; }
# bats test_tags=soak
@test "through a tier: a failed allocation" { TIERED=1 sweep allocation copy; }
@test "through a tier: a change of size that fails halfway" {
	TIERED=1 EVERY=1 ONLY='truncate allocate punch_to_the_end' sweep device copy
}
# bats test_tags=soak
@test "through a tier: a failed call to device memory" { TIERED=1 sweep device copy; }
@test "through a tier: regions and attaching: a failed store call" {
	TIERED=1 EVERY=47 sweep store auto --scene regions
}

@test "regions and attaching: a failed store call" { sweep store auto --scene regions; }
@test "regions and attaching: a failed allocation" { EVERY=47 sweep allocation auto --scene regions; }
# bats test_tags=soak
@test "regions and attaching: a failed allocation, cached, without a store" {
	sweep allocation cached --scene regions --no-store
}
@test "regions and attaching: a failed call to device memory" {
	EVERY=7 sweep device auto --scene regions
}
# bats test_tags=soak
@test "regions and attaching: a failed call to device memory, without a store" {
	sweep device auto --scene regions --no-store
}

@test "addresses and ports: a failed allocation" {
	sweep allocation auto --scene addressed --no-store
}
# bats test_tags=soak
@test "addresses and ports: a failed call to device memory" {
	sweep device auto --scene addressed --no-store
}
# bats test_tags=soak
@test "banks with sizes: a failed allocation" { sweep allocation auto --scene metered --no-store; }
# bats test_tags=soak
@test "banks with sizes: a failed call to device memory" {
	sweep device auto --scene metered --no-store
}
