#!/usr/bin/env bats
# GPUs that a mount must not take unasked: integrated ones, and those that cannot be shared.

load helpers

mounted_devices() {
	cd "$MNT" && echo *
}

@test "auto leaves out integrated, exclusive and prohibited GPUs, says why, and mounts the rest" {
	export STAND_IN_CUDA_GPUS=5 STAND_IN_CUDA_NO_VMM=0 STAND_IN_CUDA_INTEGRATED=1
	export STAND_IN_CUDA_EXCLUSIVE=2 STAND_IN_CUDA_PROHIBITED=3
	mount_fs auto
	assert "$(mounted_devices)" = 'cuda4 ram0'
	contains "$(<"$T/log")" 'cuda0: it has no virtual' "cuda1: its memory is the host's" \
		'cuda2: it is in exclusive-process' 'cuda3: it is in prohibited'
	MNT=$T/other mount_fs cuda2
}

@test "an option that names a GPU which auto leaves out brings it back" {
	export STAND_IN_CUDA_GPUS=2 STAND_IN_CUDA_INTEGRATED=0,1
	mount_fs auto -o pin_limit=50%,CUDA1.size=32M,cuda1.page_size=4M
	assert "$(mounted_devices)" = 'cuda1 ram0'
	DEV=$MNT/cuda1 assert_stat pin_limit -eq $((16 * M))
	refute grep cuda1 "$T/log"
}

@test "an integrated GPU gets a quarter of its memory, unless told" {
	export STAND_IN_CUDA_INTEGRATED=0
	mount_gpu
	assert_stat capacity -eq $((16 * M))
	unmount_fs
	mount_gpu size=75%
	assert_stat capacity -eq $((48 * M))
}

@test "a GPU in exclusive-process mode is mounted by name, with a warning everywhere" {
	export STAND_IN_CUDA_EXCLUSIVE=0
	mount_gpu
	assert "$(info_of exclusive)" = 1
	contains "$(last_error)" exclusive-process MPS
	contains "$(<"$T/log")" exclusive-process
	matches "$(devmemctl doctor "$DEV")" 'warn +sharing'
	mkdir "$T/other"
	mount_refused 'exclusive-process compute mode, and another process' cuda0 "$T/other"
}

@test "doctor says which GPUs cannot be shared, with nothing mounted" {
	export STAND_IN_CUDA_GPUS=4 STAND_IN_CUDA_INTEGRATED=1
	export STAND_IN_CUDA_EXCLUSIVE=2 STAND_IN_CUDA_PROHIBITED=3
	contains "$(devmemctl doctor --json)" 'a1 is integrated' 'a2 is in exclusive-process' \
		'error 46' 'a3 is in prohibited'
	refute grep 'a0 is' <(devmemctl doctor --json)
}

@test "under MPS, exclusive-process mode keeps nobody out" {
	export STAND_IN_CUDA_EXCLUSIVE=0 STAND_IN_CUDA_MPS=0
	mount_fs auto
	assert "$(info_of exclusive)" = 0
	assert -z "$(last_error)"
	refute grep sharing <(devmemctl doctor "$DEV")
}

@test "a GPU in prohibited mode is refused with the remedy" {
	STAND_IN_CUDA_PROHIBITED=0 mount_refused 'prohibited compute mode; nvidia-smi' cuda0 "$MNT"
}

@test "index takes a MIG instance's UUID, and info gives it as nvidia-smi does" {
	local uuid=MIG-b0b0b0b0-b0b0-b0b0-b0b0-b0b0b0b0b0b0
	STAND_IN_CUDA_MIG=0 mount_gpu "index=$uuid"
	assert "$(info_of uuid)" = $uuid
}
