#!/usr/bin/env bats
# The switches of the stand-in for NVIDIA's driver, on which other tests rely.

load ../common/helpers

setup() {
	common_setup
	use_stand_in
	export STAND_IN_CUDA_STATE=$T/gpu
	mkdir "$T/gpu"
}

@test "the stand-in counts every process's memory and context" {
	py memory
}

@test "the stand-in keeps to compute modes across processes" {
	py modes
}

@test "the stand-in's GPUs can differ" {
	py traits
}

@test "the stand-in's sticky error outlasts its cause" {
	py sticky
}

@test "the stand-in refuses to wait or allocate during a capture" {
	py capture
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
