#!/usr/bin/env bats
# A short run of vfs/coherence's race. `make soak-guest-suites` has that directory's scenes.
# variants: ACCESS=direct,copy,cached STORED=,1

load helpers

setup() {
	needs_access "$ACCESS"
	common_setup
	# Pins are then locked and unlocked in the race too.
	swap_on
}

# bats test_tags=soak
@test "a finished write is seen by everyone, is never undone, and is in the store after a sync" {
	mount_device size=16M,page_size=64K,unmap_align=4K
	said=$("$BUILD/tests/vfs/coherence/race" --seed="$SEED" --rounds=4 --steps=40 --clients=3 \
		--size=200000 --device --behind ${STORED:+--store="$STORE"} "$DEV" "$T" 3>&-)
	figures "$said"
	[[ -z ${STORED-} ]] || ctl verify buffers
}
