#!/usr/bin/env bats
# The V80's memory map: emulated, and in a sparse file that stands in for its node.

load helpers

@test "v80 has 64 HBM channels and DDR at the card's addresses" {
	mount_v80
	assert "$(info_of emulated) $(info_of type)" = "1 ram"
	diff banks <(
		for n in {0..63}; do
			printf 'hbm%d address=0x%x capacity=%d used=0\n' "$n" $((HBM + n * CHANNEL)) "$CHANNEL"
		done
		echo "ddr address=0x60000000000 capacity=$((32 * G)) used=0"
	)
}

@test "an emulated V80 takes host memory only as it is written, and no more than its size" {
	mount_v80 size=8M
	ctl alloc buffers/ddr size=32G bank=ddr
	ctl alloc buffers/hbm size=32G
	assert_used hbm63 "$CHANNEL"
	is_zero buffers/ddr $((31 * G)) "$M"
	assert_stat used -eq 0
	poke $((32 * G - 3)) end buffers/ddr
	assert_stat used -le $((2 * M))
	fails_with ENOSPC dd if=/dev/zero of=buffers/hbm bs=1M count=9 conv=fsync
	contains "$(last_error)" "the device is full"
	assert "$(peek $((32 * G - 3)) 3 buffers/ddr)" = end
}

@test "hbm without a channel gets a hint, and a channel that is not there is named" {
	mount_v80
	fails_with EINVAL ctl alloc buffers/a size=4K bank=HBM
	contains "$(last_error)" hbm0..hbm63 vnoc
	fails_with EINVAL set_bank hbm buffers
	fails_with ENOENT ctl alloc buffers/a size=4K bank=hbm64
	contains "$(last_error)" "'hbm64', only hbm0..hbm63, ddr, vnoc"
	assert ! -e buffers/a
}

@test "a buffer never leaves its channel" {
	mount_v80
	fails_with ENOSPC ctl alloc buffers/a size=$((CHANNEL + 1)) bank=hbm1
	fails_with ENOSPC ctl alloc buffers/a size=$((32 * G + 1)) bank=ddr
	touch buffers/a
	set_bank hbm1 buffers/a
	truncate -s 512M buffers/a
	fails_with ENOSPC poke "$CHANNEL" x buffers/a
	fails_with ENOSPC truncate -s 8191P buffers/a
	fails_with ENOSPC ctl alloc buffers/b size=1 bank=hbm1
	assert_used hbm2 0
}

@test "vnoc is the default: the first channel with room, else across neighbours" {
	mount_v80
	ctl alloc buffers/a size=400M
	ctl alloc buffers/b size=400M bank=vnoc
	ctl alloc buffers/c size=100M
	ctl alloc buffers/fence size=4K bank=hbm2
	ctl alloc buffers/d size=1G
	assert_attr bank buffers/a = vnoc
	assert_address buffers/a "$HBM"
	assert_address buffers/b $((HBM + CHANNEL))
	assert_address buffers/c $((HBM + 400 * M))
	assert_address buffers/d $((HBM + 2 * CHANNEL + 4096))
	assert "$(used_in hbm2) $(used_in hbm3) $(used_in hbm4)" = "$CHANNEL $CHANNEL 4096"
	fails_with ENOSPC ctl alloc buffers/e size=4K bank=hbm3
	fails_with ENOSPC ctl alloc buffers/e size=31G
	assert_used ddr 0
}

@test "a bank that has room only in pieces says so" {
	mount_v80
	ctl alloc buffers/a size=200M bank=hbm0
	ctl alloc buffers/b size=112M bank=hbm0
	rm buffers/a
	eventually assert_used hbm0 $((112 * M))
	fails_with ENOSPC ctl alloc buffers/c size=300M bank=hbm0
	contains "$(last_error)" "300.0 MiB in one piece" "400.0 MiB free" "at most 200.0 MiB"
}

@test "room set aside for a file that moved goes back when it is closed" {
	mount_v80
	echo data >buffers/a
	ctl alloc buffers/neighbour size=4K
	truncate -s 100M buffers/a
	eventually ctl alloc buffers/rest size=$((412 * M - 8192)) bank=hbm0
}

@test "what alloc makes has a fixed size, checks its bounds, and keeps its address when renamed" {
	mount_v80
	ctl alloc buffers/a dtype=uint32 shape=1024 bank=hbm1
	echo data >buffers/a
	assert "$(stat -c %s buffers/a)" -eq 4096
	poke 4095 x buffers/a
	fails_with ENOSPC poke 4096 x buffers/a
	fails_with EINVAL truncate -s 8K buffers/a
	fails_with EINVAL truncate -s 1 buffers/a
	fails_with ERANGE ctl pin buffers/a offset=4K length=4
	mv buffers/a buffers/b
	assert_address buffers/b $((HBM + CHANNEL))
	assert "$(peek 0 4 buffers/b)" = data
}

@test "in a node, a buffer's bytes lie at its address, both ways" {
	local RIG name
	random_file "$T/data" $((M + 3))
	for RIG in dma-file mapped-file; do
		mount_v80
		assert "$(info_of emulated) $(stat_of capacity)" = "0 $((64 * G))"
		ctl alloc buffers/most size=511M bank=hbm62
		ctl alloc buffers/ddr size=20G bank=ddr
		ctl alloc buffers/hbm size=2M bank=hbm63
		echo short >buffers/moved
		ctl alloc buffers/neighbour size=4K
		for name in ddr hbm moved; do
			dd if="$T/data" of=buffers/$name bs=1M conv=notrunc status=none
			peek "$(address_of buffers/$name)" $((M + 3)) "$T/node" | cmp - "$T/data"
			poke $(($(address_of buffers/$name) + 7)) device "$T/node"
			assert "$(peek 7 6 buffers/$name)" = device
		done
		assert "$(du -k "$T/node" | cut -f1)" -lt $((64 * K))
		unmount_fs
		rm "$T/node"
	done
}

@test "new memory is zeroed in the node itself, and nothing around it is touched" {
	export RIG=dma-file
	make_node
	random_file "$T/garbage" $((3 * M))
	dd if="$T/garbage" of="$T/node" bs=1M seek=$((DDR / M - 1)) conv=notrunc status=none
	mount_v80
	ctl alloc buffers/a size=1M bank=ddr
	is_zero "$T/node" "$DDR" "$M"
	peek $((DDR - M)) "$M" "$T/node" | cmp - <(peek 0 "$M" "$T/garbage")
	peek $((DDR + M)) "$M" "$T/node" | cmp - <(peek $((2 * M)) "$M" "$T/garbage")
}

@test "size binds the banks of a node together" {
	export RIG=dma-file
	mount_v80 size=1M
	ctl alloc buffers/a size=1M bank=ddr
	fails_with ENOSPC ctl alloc buffers/b size=4K
	contains "$(last_error)" "the device is full"
	put size 100%
	assert_stat capacity -eq $((64 * G))
	ctl alloc buffers/b size=4K
}

@test "a node that fails during a move gives EIO, and the buffer stays where it was" {
	truncate -s 1M "$T/node"
	mount_card "type=mapped,path=$T/node,bank=main:address=0:size=1M"
	random_file "$T/data" 4096
	cp "$T/data" buffers/a
	ctl alloc buffers/neighbour size=4K
	truncate -s 8K "$T/node"
	fails_with EIO append buffers/a "$T/data"
	assert_address buffers/a 0
	assert_used main 8192
	cmp "$T/data" buffers/a
	truncate -s 1M "$T/node"
	ctl alloc buffers/rest size=$((M - 8192))
}

@test "a node that does not reach the last bank, or has no type, is refused" {
	truncate -s 1T "$T/node"
	mount_refused "to 0x60800000000" card "$MNT" -o "profile=v80,type=dma,path=$T/node"
	make_node
	mount_refused "leave out address=" card "$MNT" -o "profile=v80,type=dma,path=$T/node,address=4K"
	mount_refused "add type=dma" card "$MNT" -o "profile=v80,path=$T/node"
}
