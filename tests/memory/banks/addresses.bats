#!/usr/bin/env bats
# Banks with addresses, on each kind of memory.
# variants: RIG=ram,dma-file,mapped-file,cuda-stand-in

load helpers

@test "alloc takes the lowest aligned run of its bank, and a removed one is used again as zeros" {
	mount_v80
	ctl alloc buffers/a size=5000 bank=hbm3
	ctl alloc buffers/b size=1 bank=hbm3
	ctl alloc buffers/c size=4K bank=ddr
	assert_address buffers/a $((HBM + 3 * CHANNEL))
	assert_address buffers/b $((HBM + 3 * CHANNEL + 8192))
	assert_address buffers/c "$DDR"
	assert_used hbm3 12288
	random_file buffers/a 5000
	rm buffers/a
	eventually assert_used hbm3 4096
	ctl alloc buffers/d size=8K bank=hbm3
	assert_address buffers/d $((HBM + 3 * CHANNEL))
	is_zero buffers/d
}

@test "growing shows zeros, never what a removed or shrunken file held" {
	mount_v80
	random_file buffers/old "$M"
	truncate -s 5 buffers/old
	assert_used hbm0 4096
	truncate -s 512K buffers/old
	is_zero buffers/old 5 $((512 * K - 5))
	poke $((M - 1)) x buffers/old
	is_zero buffers/old 5 $((M - 6))
	random_file buffers/old "$M"
	rm buffers/old
	eventually assert_used hbm0 0
	touch buffers/new
	fails_with ENODATA attr address buffers/new
	fallocate -n -l 1M buffers/new
	truncate -s 1M buffers/new
	is_zero buffers/new
}

@test "a buffer moves as it grows, with its bytes, but not while it is pinned" {
	mount_v80
	random_file "$T/part" $((M + 1))
	cp "$T/part" buffers/a
	ctl alloc buffers/neighbour size=4K
	ctl pin buffers/a
	fails_with ENOSPC append buffers/a "$T/part"
	contains "$(last_error)" "cannot move while it is pinned"
	cp "$T/part" buffers/a
	assert_address buffers/a "$HBM"
	ctl unpin buffers/a
	append buffers/a "$T/part"
	assert_address buffers/a $((HBM + M + 8192))
	cat "$T/part" "$T/part" | cmp - buffers/a
	is_zero buffers/neighbour
	assert_used hbm0 $((2 * M + 8192))
	ctl pin buffers/a
	append buffers/a "$T/part"
	assert_address buffers/a $((HBM + M + 8192))
}

@test "files that grow side by side keep their bytes, and seldom move" {
	mount_v80
	py grow_side_by_side
	assert_used hbm0 $((6 * M))
}

@test "model: buffers keep their bytes, never overlap, and stay put while pinned" {
	mount_v80 bank=hbm:count=4:size=256K
	tool model "${MODEL_SEED:-0}" "${MODEL_OPERATIONS:-500}" "$T/node"
	rm buffers/*
	eventually assert_stat used -eq 0
	ctl alloc buffers/all size=1M
}
