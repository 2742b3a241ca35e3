# shellcheck shell=bash
# Each test gets the GPU kit, unpacked at $KIT in a directory $T that is away from the checkout.

# shellcheck source=../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../common/helpers.bash"

ARCHIVE=$BUILD/devmemfs-gpu-kit.tar.gz

setup() {
	! is_sanitized || skip "the kit is for builds without sanitizers"
	T=$BATS_TEST_TMPDIR/it\'s\ here KIT=$T/devmemfs-gpu-kit
	mkdir -m 777 "$T"
	tar -C "$T" -xf "$ARCHIVE"
	cd "$T" || return
}

teardown() {
	[[ -n ${BATS_TEST_COMPLETED-} || ! -e $T/report.md ]] ||
		sed -n '/^## Failures/,/^## Figures/p' "$T/report.md"
}

# kit STATUS ARGUMENT...: runs it on this system, with no framework.
kit() {
	run env FRAMEWORK_PYTHON="$PYTHON" "$KIT/run" "${@:2}" 3>&- 4>&-
	ended_with "$1"
}

# bare_kit STATUS [OPTION]... -- ARGUMENT...: runs it under tools/bare-root, with those options.
bare_kit() {
	local expected=$1 options=()
	needs_root
	unshare --mount true || skip "needs mount namespaces"
	while shift && [[ $1 != -- ]]; do
		options+=("$1")
	done
	run "$SOURCE/tests/gpu/tools/bare-root" "$T" "${options[@]}" -- \
		${KIT_PYTHON:+"FRAMEWORK_PYTHON=$KIT_PYTHON"} devmemfs-gpu-kit/run "${@:2}" 3>&- 4>&-
	ended_with "$expected"
}

# shellcheck disable=SC2154
ended_with() {
	((status == $1)) || fail "exit status $status, not $1: $output"
}

needs_fuse() {
	[[ -c /dev/fuse ]] || skip "needs /dev/fuse"
}

# Leaves the frameworks' directory in $FRAMEWORKS, and has bare_kit use their Python.
needs_frameworks() {
	FRAMEWORKS=${FRAMEWORK_PYTHON%/bin/python}
	[[ -d $FRAMEWORKS/conda-meta ]] || skip "needs FRAMEWORK_PYTHON to be a conda environment's"
	KIT_PYTHON=$FRAMEWORK_PYTHON
}

# report FILTER: what jq makes of report.json.
report() {
	jq -r "$1" "$T/report.json"
}

# checks RESULT: "STAGE: NAME: REASON" for each check with that result.
checks() {
	jq -r --arg result "$1" '.stages[] | .name as $stage | .checks[] | select(.result == $result) |
		"\($stage): \(.name): \(.reason)"' "$T/report.json"
}

# stages: "NAME=RESULT" for each, on one line.
stages() {
	report '[.stages[] | "\(.name)=\(.result)"] | join(", ")'
}

# assert_passed PATTERN: the checks of required.txt that match it have passed.
assert_passed() {
	local passed check count=0
	passed=$'\n'$(checks passed)
	while read -r check; do
		[[ $passed == *$'\n'"$check: "* ]] || fail "has not passed: $check" || return
		count=$((count + 1))
	done < <(grep -v '^#' "$SOURCE/tests/gpu/required.txt" | grep -E "$1")
	assert "$count" -gt 0
}

# assert_unrun_only PATTERN: every check that was not run gives a reason that matches it.
assert_unrun_only() {
	refute grep -vE ": ($1)[^:]*\$" < <(checks 'not run')
}
