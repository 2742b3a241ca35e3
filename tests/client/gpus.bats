#!/usr/bin/env bats
# Attaching in a program that has its own contexts, captures and GPUs.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "a process makes one context, however often it attaches" {
	needs_cuda
	mount_device
	py context_is_kept
}

@test "memory dropped during a blocking stream's capture stays until that ends, and spares it" {
	needs_cuda
	mount_device
	py capture_of_blocking_stream
}

@test "memory dropped during a non-blocking stream's capture stays until that ends" {
	needs_cuda
	mount_device
	py capture_of_other_stream
}

@test "private copies dropped during another thread's captures are freed after each" {
	needs_stand_in capture
	mount_device
	py copies_during_captures
}

@test "peer GPUs reach an attachment with its rights, and detaching waits for them" {
	needs_stand_in peers
	export STAND_IN_CUDA_GPUS=3 STAND_IN_CUDA_PEERS=0,1
	mount_device
	py peers
}

@test "a client that the GPU's compute mode keeps out is told so" {
	needs_stand_in 'compute modes'
	mkdir "$T/gpu"
	export STAND_IN_CUDA_STATE=$T/gpu STAND_IN_CUDA_EXCLUSIVE=0
	mount_device
	py compute_modes
}

@test "a child forked after CUDA started is told to be spawned" {
	needs_cuda
	mount_device
	py fork
}

@test "after a sticky error a client is told that it cannot go on, and its hold still ends" {
	needs_stand_in 'sticky errors'
	mount_device
	py sticky_error
}
