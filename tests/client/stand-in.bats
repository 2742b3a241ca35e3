#!/usr/bin/env bats
# The switches of the stand-in for NVIDIA's driver, on which other tests rely.

load ../common/helpers

setup() {
	common_setup
	export LD_LIBRARY_PATH=$BUILD/tests/stand-in STAND_IN_CUDA_STATE=$T/gpu
	mkdir "$T/gpu"
}

check() {
	"$PYTHON" -BS "$BATS_TEST_DIRNAME/tools/stand_in.py" "$1"
}

@test "the stand-in counts every process's memory and context" {
	check memory
}

@test "the stand-in keeps to compute modes across processes" {
	check modes
}

@test "the stand-in's GPUs can differ" {
	check traits
}

@test "the stand-in's sticky error outlasts its cause" {
	check sticky
}

@test "the stand-in refuses to wait or allocate during a capture" {
	check capture
}

@test "a MIG instance is printed as one, and found with either prefix" {
	local uuid=b1b1b1b1-b1b1-b1b1-b1b1-b1b1b1b1b1b1 prefix
	export STAND_IN_CUDA_GPUS=2 STAND_IN_CUDA_MIG=1
	for prefix in MIG- mig- GPU- ''; do
		mount_fs cuda0 -o "index=$prefix$uuid"
		assert "$(DEV=$MNT/cuda0 info_of uuid)" = "MIG-$uuid"
		unmount_fs
	done
}

@test "an error for which the driver has no text is given by its number" {
	STAND_IN_CUDA_INIT_ERROR=803 mount_refused 'CUDA error 803' cuda0 "$MNT"
	STAND_IN_CUDA_INIT_ERROR=34 mount_refused "toolkit's stub" cuda0 "$MNT"
}
