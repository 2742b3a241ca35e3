#!/usr/bin/env bats
# Our declarations of the CUDA driver's API, against cuda.h where that is installed.

setup() {
	cd "$BATS_TEST_DIRNAME" || return
}

# declarations FLAG...
declarations() {
	local constants program=$BATS_TEST_TMPDIR/declarations
	constants=$(sed -nE 's/^(\t|#define )((CU|CUDA)_[A-Z_]+) .*/VALUE(\2);/p' \
		../../../engine/memory/cuda/types.h | tr -d '\n')
	[[ $constants == *CUDA_SUCCESS* ]] || return
	"${CC:-cc}" "-DCONSTANTS=$constants" "$@" tools/declarations.c -o "$program" && "$program"
}

@test "our CUDA declarations match cuda.h" {
	local include=${CUDA_HOME:-/usr/local/cuda}/include
	"${CC:-cc}" -E -include cuda.h -isystem "$include" -x c /dev/null &>/dev/null ||
		skip "needs cuda.h"
	declarations >"$BATS_TEST_TMPDIR/ours"
	declarations -DVENDOR_CUDA -isystem "$include" >"$BATS_TEST_TMPDIR/theirs"
	diff "$BATS_TEST_TMPDIR/ours" "$BATS_TEST_TMPDIR/theirs"
}
