#!/usr/bin/env bats
# The GPU kit's --stand-in passes, in a root that has none of the build's packages.

load helpers

STAND_IN='the stand-in |PyTorch cannot use the stand-in'
NO_FRAMEWORK='needs (torch|cupy|jax|pytest)'

@test "the kit is one small directory, and names its glibc" {
	assert "$(stat -c %s "$ARCHIVE")" -lt 40000000
	assert "$(ls -A)" = devmemfs-gpu-kit
	glibc=$(jq -r .kit.glibc "$KIT/manifest.json")
	contains "$(cat "$KIT/README.md")" "glibc $glibc or later"
	own=$(getconf GNU_LIBC_VERSION)
	((${glibc#2.} <= 36 || ${own#* 2.} > 36))
}

@test "the kit has every bats suite that knows of a real GPU" {
	cd "$SOURCE"
	while read -r file; do
		jq -e --arg file "$file" '.suites[$file] | length > 0' "$KIT/manifest.json" ||
			fail "the kit lacks $file"
	done < <(grep -rl --include='*.bats' 'cuda-[g]pu' tests)
}

@test "a bare root has none of the build's packages" {
	needs_root
	unshare --mount true || skip "needs mount namespaces"
	# shellcheck disable=SC2016
	run "$SOURCE/tests/gpu/tools/bare-root" "$T" -- bash -c 'type -P cc make bats grep mount
		ls -d "$1" /dev/fuse /usr/lib*/{,*/}lib{fuse,mount,xxhash}* 2>/dev/null; echo end' - "$SOURCE"
	assert "$output" = end
}

@test "every stage runs in a bare root, and the report says that it is not a GPU's" {
	needs_fuse
	bare_kit 0 --fuse -- --stand-in
	assert_passed '^(machine|conformance|sharing|mounts|benchmarks|probes):'
	assert_unrun_only "$STAND_IN|$NO_FRAMEWORK|access=copy needs|/.* is a tmpfs"
	contains "$output" "not a GPU's"
	contains "$(head -n 3 report.md)" "not a GPU's"
	assert "$(report '[.emulated, .stages[].figures[].emulated] | all')" = true
	assert "$(report '.stages[] | select(.name == "benchmarks") | [.figures[].baseline > 0] | all')" = true
}

@test "with no /dev/fuse, an ordinary user's processes share memory" {
	bare_kit 0 --user "$NOBODY" -- --stand-in sharing mounts
	assert "$(stages)" = 'sharing=passed, mounts=not run'
	assert_passed '^sharing:'
	assert_unrun_only "$STAND_IN|needs /dev/fuse"
}

@test "with no /dev/fuse, the frameworks take tensors and a model gives the stock logits" {
	needs_frameworks
	bare_kit 0 --share "$FRAMEWORKS" -- --stand-in frameworks
	assert_passed '^frameworks:'
}

# bats test_tags=soak
@test "every stage runs for an ordinary user who has fusermount3, with the frameworks" {
	needs_fuse
	needs_fuse_user
	needs_frameworks
	bare_kit 0 --fuse --user "$NOBODY" --share "$FRAMEWORKS" -- --stand-in --minutes 15
	assert_passed .
	contains "$(checks passed)" 'frameworks: the example gets the stock logits'
}

# bats test_tags=soak
@test "every stage but the mounts' runs for root with no /dev/fuse" {
	bare_kit 0 -- --stand-in
	assert_passed '^(machine|conformance|sharing|probes):|unmounted/'
	assert_unrun_only "$STAND_IN|$NO_FRAMEWORK|needs /dev/fuse"
}
