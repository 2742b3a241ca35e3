#!/usr/bin/env bats
# load_file and save_file, with no framework. frameworks/ compares them with the stock ones.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "a checkpoint whose data starts at any multiple of 8 is used in place, stored or written" {
	mount_stored
	py any_start
}

@test "a poorly aligned tensor is copied, and is reported by name" {
	mount_device
	py poorly_aligned
}

@test "a DLPack capsule keeps the attachment until it is dropped" {
	mount_device
	py capsule
}

@test "a GPU's memory has the CUDA array interface, and the host's the buffer protocol" {
	mount_device
	py interfaces
}

@test "every shard is held, or none" {
	mount_stored size=26M
	py all_shards_or_none
}

@test "copy=True gives private tensors, which hold nothing" {
	mount_device
	py private_copies
}

@test "save_file is durable, aligns what it can, and leaves attached readers the old file" {
	mount_stored
	py save
}

@test "a save that does not fit keeps the old file, and leaves nothing else" {
	mount_device size=16M
	py save_without_room
}

@test "alloc and the attribute take every dtype that the package has, also by PyTorch's name" {
	mount_device
	py every_dtype
}

@test "F4 loads and saves as pairs, and F6 is refused" {
	mount_device
	py four_bits
}

@test "DLPack gets version 1.1, and a null pointer for an empty tensor" {
	mount_device
	py dlpack
}

@test "a probe for an array interface that a buffer lacks raises nothing, and keeps nothing" {
	mount_device
	py probes
}

@test "a shard's copies are right, aligned and separate, and outlive each other" {
	mount_device
	py copies
}

@test "a shard's copies take one allocation and one wait" {
	needs_stand_in 'count of calls'
	mount_device
	py cost_of_copies
}
