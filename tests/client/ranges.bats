#!/usr/bin/env bats
# Attachments that hold only some of a file.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "names loads and holds its own layers of a checkpoint that is larger than the device" {
	mount_stored size=24M
	py own_layers
}

@test "the rest of a resident file can be evicted, and its memory comes back" {
	mount_stored size=512M
	py rest_is_freed
}

@test "an attached view holds only its range" {
	mount_stored
	py view
}

@test "random ranges keep their bytes through evictions, writes and sleep" {
	mount_stored size=512M,page_size=512K
	py random_ranges "$(quick_or_long 25 1000)"
}
