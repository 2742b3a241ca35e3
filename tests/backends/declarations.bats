#!/usr/bin/env bats
# Our declarations of the drivers' APIs, against the vendors' headers where those are installed.

setup() {
	cd "$BATS_TEST_DIRNAME" || return
}

# declarations FLAG...
declarations() {
	local constants program=$BATS_TEST_TMPDIR/declarations
	constants=$(sed -nE 's/^(\t|#define )((CU|CUDA|CL)_[A-Z_]+) .*/VALUE(\2);/p' \
		../../engine/backends/{cuda/types.h,opencl/libopencl.h} | tr -d '\n')
	[[ $constants == *CUDA_SUCCESS*CL_TRUE* ]] || return
	"${CC:-cc}" "-DCONSTANTS=$constants" "$@" tools/declarations.c -o "$program" && "$program"
}

same_with() {
	declarations >"$BATS_TEST_TMPDIR/ours"
	declarations "$@" >"$BATS_TEST_TMPDIR/theirs"
	diff "$BATS_TEST_TMPDIR/ours" "$BATS_TEST_TMPDIR/theirs"
}

# needs_header NAME FLAG...
needs_header() {
	"${CC:-cc}" -E -include "$@" -x c /dev/null &>/dev/null || skip "needs $1"
}

@test "our CUDA declarations match cuda.h" {
	local include=${CUDA_HOME:-/usr/local/cuda}/include
	needs_header cuda.h -isystem "$include"
	same_with -DVENDOR_CUDA -isystem "$include"
}

@test "our OpenCL declarations match CL/cl.h" {
	needs_header CL/cl_ext.h
	same_with -DVENDOR_OPENCL
}
