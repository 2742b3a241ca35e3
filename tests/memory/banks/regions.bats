#!/usr/bin/env bats
# Where banks meet regions.

load helpers

@test "a buffer stays at its address while a region refers to it" {
	mount_v80
	random_file "$T/part" 8192
	cp "$T/part" buffers/a
	ctl alloc buffers/neighbour size=4K
	ctl view regions/v from=buffers/a offset=100 length=4K
	assert_address regions/v $((HBM + 100))
	fails_with ENOSPC append buffers/a "$T/part"
	contains "$(last_error)" "a region refers to it"
	rm regions/v
	eventually append buffers/a "$T/part"
	cat "$T/part" "$T/part" | cmp - buffers/a
}

@test "a mirror lies in its bank, at its address in the node" {
	export RIG=dma-file
	mount_v80
	random_file "$T/data" 8192
	touch buffers/a
	set_bank ddr buffers/a
	cp "$T/data" buffers/a
	ctl map regions/m from=buffers/a bank=hbm7
	ctl view regions/v from=regions/m
	ctl pin regions/m
	assert_attr bank regions/m = hbm7
	assert_attr bank regions/v = hbm7
	assert_address regions/m $((HBM + 7 * CHANNEL))
	peek $((HBM + 7 * CHANNEL)) 8192 "$T/node" | cmp - "$T/data"
	fails_with EINVAL set_bank hbm8 regions/m
	rm regions/v regions/m
	eventually assert_used hbm7 0
}

@test "l2 takes mirrors of dram up to its size, and none in the operational state" {
	mount_card profile=pva
	ctl alloc buffers/a size=2M
	fails_with EINVAL ctl map regions/m from=buffers/a length=0 bank=l2
	fails_with ENOSPC ctl map regions/m from=buffers/a bank=l2 policy=manual
	ctl map regions/m from=buffers/a length=1M bank=l2 policy=manual
	assert_used l2 "$M"
	rm regions/m
	eventually assert_used l2 0
	put state operational
	fails_with EPERM ctl map regions/m length=4K bank=l2
	fails_with EPERM ctl alloc buffers/b size=4K bank=l2
}

@test "a mirror in l2 evicts the store's pages only when the device is full" {
	stored a $((4 * M))
	mount_card "profile=pva,size=4M,page_size=256K,store=$STORE"
	ctl prefetch buffers/a
	ctl map regions/m from=buffers/a length=1M bank=l2
	ctl pin regions/m
	cmp -n "$M" regions/m "$T/a"
	assert_used l2 "$M"
	local resident
	resident=$(attr resident buffers/a)
	assert "$resident" -ge $((2 * M))
	ctl map regions/n length=1M bank=l2
	fails_with ENOSPC ctl pin regions/n
	assert_attr resident buffers/a -eq "$resident"
}

@test "a host copy and its V80 buffer differ until they are synchronised" {
	mount_fs ram0,v80 -o v80.profile=v80
	cd "$MNT/ram0"
	put ../v80/ctl 'alloc buffers/a size=4K bank=hbm1'
	ctl map regions/a from=../v80/buffers/a policy=manual
	poke 0 host regions/a
	is_zero ../v80/buffers/a
	ctl flush regions/a
	poke 4 card ../v80/buffers/a
	is_zero regions/a 4 4
	ctl fill regions/a
	assert "$(peek 0 8 regions/a)" = hostcard
	fails_with ENOSPC poke 4096 x regions/a
}
