#!/usr/bin/env bats
# After a crash, all that was acknowledged is there, a renamed file is whole, and checksums agree.

load helpers

# kills ACCESS
kills() {
	needs_access "$1"
	trial crash kill "$1" "$(quick_or_long 5 70)" --seed "$SEED" ${SOAK:+--lulls 0.1}
}

# power_cuts FILESYSTEM ACCESS
power_cuts() {
	needs_access "$2"
	disk_store "$1"
	trial crash power "$2" "$(quick_or_long 4 35)" --seed "$SEED" ${SOAK:+--lulls 0.1}
}

# loses_data_with FAULT: the run ends at the first loss, which is usually in its first rounds.
loses_data_with() {
	disk_store ext4
	run trial crash power cached 200 --seed "$SEED" --inject "$1"
	assert "$status" -ne 0
	contains "$output" 'Broken: LOST: '
	echo "# caught at $(grep -o 'round [0-9]*' <<<"$output")" >&3
}

@test "SIGKILL loses nothing acknowledged: direct" { kills direct; }
@test "SIGKILL loses nothing acknowledged: copy" { kills copy; }
@test "SIGKILL loses nothing acknowledged: cached" { kills cached; }

@test "power loss on ext4 loses nothing acknowledged: direct" { power_cuts ext4 direct; }
@test "power loss on ext4 loses nothing acknowledged: copy" { power_cuts ext4 copy; }
@test "power loss on ext4 loses nothing acknowledged: cached" { power_cuts ext4 cached; }

@test "SIGKILL loses nothing acknowledged through a tier" { TIERED=1 kills direct; }
@test "power loss on ext4 loses nothing acknowledged through a tier" {
	TIERED=1 power_cuts ext4 copy
}
# bats test_tags=soak
@test "power loss on XFS loses nothing acknowledged through a tier" {
	TIERED=1 power_cuts xfs cached
}

# bats test_tags=soak
@test "power loss on XFS loses nothing acknowledged: direct" { power_cuts xfs direct; }
# bats test_tags=soak
@test "power loss on XFS loses nothing acknowledged: copy" { power_cuts xfs copy; }
# bats test_tags=soak
@test "power loss on XFS loses nothing acknowledged: cached" { power_cuts xfs cached; }

@test "the power-loss test fails when files are not synced" { loses_data_with no-file-sync; }

# bats test_tags=soak
@test "the power-loss test fails when directories are not synced" {
	loses_data_with no-directory-sync
}
