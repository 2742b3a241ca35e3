#!/usr/bin/env bats
# Each call of each operation fails in turn, once and then for good. The operation fails or is
# whole, the daemon lives, and when the fault has gone everything can be saved.

load helpers

# sweep KIND ACCESS [--no-store]. To try some operations alone: ONLY='rename unmount'.
sweep() {
	needs_access "$2"
	# Thousands of syncs are quicker there.
	((EUID != 0)) || mount -t tmpfs -o mode=755 tmpfs "$STORE"
	setfattr -n user.test "$STORE" 2>/dev/null || ((EUID != 0)) || umount "$STORE"
	# shellcheck disable=SC2086
	tool faults "$@" --seed "$SEED $2" --every "$(quick_or_long 23 1)" ${ONLY:+--only $ONLY}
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

@test "a failed allocation loses nothing without a store" { sweep allocation auto --no-store; }
