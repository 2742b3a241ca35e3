#!/usr/bin/env bats
# `dma` on stand-ins for QDMA, XDMA and SLASH.

load helpers

@test "qdma: short and ragged files work, also as the cache of a store" {
	add_nodes qdma01000-MM-0
	mount_card "type=dma,path=$NODES/qdma01000-MM-0,size=8M,store=$STORE"
	assert "$(info_of node)" = qdma
	files_work
	ctl pin buffers/file
	fallocate -p -o 1001 -l 5000 buffers/file
	is_zero buffers/file 1001 5000
	refute grep refused "$BOARD/log"
	doctor_says 'not known to other programs'
}

@test "xdma: either node of a channel, or a link to one, finds the other" {
	local path
	add_nodes xdma0_{h2c,c2h}_1
	ln -s "$NODES/xdma0_h2c_1" link
	for path in "$NODES/xdma0_c2h_1" "$T/link"; do
		mount_card "type=dma,path=$path,size=8M"
		assert "$(info_of node)" = xdma
		files_work
		unmount_fs
	done
}

@test "xdma: read_path names a node of another channel" {
	add_nodes xdma0_h2c_0 xdma0_c2h_1
	card_refused "read_path=; cannot open $NODES/xdma0_c2h_0" "type=dma,path=$NODES/xdma0_h2c_0,size=8M"
	card_refused "cannot be written" "type=dma,path=$NODES/xdma0_c2h_1,read_path=$NODES/xdma0_h2c_0,size=8M"
	card_refused "cannot read" "type=dma,path=$NODES/xdma0_h2c_0,read_path=$NODES/xdma0_h2c_0,size=8M"
	: >"$BOARD/log"
	mount_card "type=dma,path=$NODES/xdma0_h2c_0,read_path=$NODES/xdma0_c2h_1,size=8M"
	files_work
}

@test "slash: a V80 gets a queue pair, which is deleted at unmounting" {
	truncate -s 7T "$BOARD/memory" 2>/dev/null || skip "needs a sparse file of 7 TiB"
	add_nodes slash_qdma_ctl0
	mount_card "type=dma,profile=v80,path=$NODES/slash_qdma_ctl0"
	files_work
	cmp -i "0:$(attr address buffers/file)" -n 400006 "$T/file" "$BOARD/memory"
	doctor_says vrtd 'queue pair'
	unmount_fs
	assert "$(grep -v 0x "$BOARD/log" | xargs)" = "add start stop delete"
}

@test "slash: a mount that fails leaves no queue pair" {
	add_nodes slash_qdma_ctl0
	: >"$BOARD/busy"
	card_refused "cannot start a queue pair" "type=dma,path=$NODES/slash_qdma_ctl0,size=8M"
	mv "$BOARD/busy" "$BOARD/dead"
	card_refused "cannot read" "type=dma,path=$NODES/slash_qdma_ctl0,size=8M"
	assert "$(grep -v refused "$BOARD/log" | xargs)" = "add delete add start stop delete"
}

@test "any transfer from read-only memory moves exactly its bytes, on each driver" {
	local name
	add_nodes qdma01000-MM-0 xdma0_{h2c,c2h}_0 slash_qdma_ctl0
	for name in qdma01000-MM-0 xdma0_h2c_0 slash_qdma_ctl0; do
		truncate -s 0 "$BOARD/memory" && truncate -s 64M "$BOARD/memory"
		transfers_work dma "$NODES/$name"
	done
	assert "$(grep refused "$BOARD/log" | sort -u)" = "refused pages that cannot be pinned"
}

@test "mounting reads one block and writes nothing" {
	add_nodes xdma0_{h2c,c2h}_0
	mount_card "type=dma,path=$NODES/xdma0_h2c_0,address=1M,size=8M"
	unmount_fs
	assert "$(<"$BOARD/log")" = "read 0x100000 4096"
}

@test "a node that cannot be read as memory is refused with the cause" {
	add_nodes qdma01000-{MM,ST}-0 xdma0_{h2c,c2h}_0
	mkfifo fifo
	card_refused "at address 0x40000000: Input/output error" "type=dma,path=$NODES/qdma01000-MM-0,address=1G,size=8M"
	card_refused "it ends there" type=dma,path=/dev/null,size=8M
	card_refused "streaming queue" "type=dma,path=$NODES/qdma01000-ST-0,size=8M"
	card_refused "use type=mapped" "type=dma,path=$BOARD/pci/resource2"
	card_refused "use type=dma" "type=mapped,path=$NODES/qdma01000-MM-0,size=8M"
	card_refused "neither a device node" "type=dma,path=$NODES/qdma01000-MM-0,read_path=fifo,size=8M"
	: >"$BOARD/fixed"
	card_refused "non-incrementing" "type=dma,path=$NODES/xdma0_h2c_0,size=8M"
}

@test "two queues of one card cannot have the same addresses, but its BAR is apart" {
	add_nodes qdma01000-MM-{0,1}
	mount_card "type=dma,path=$NODES/qdma01000-MM-0,size=8M"
	card_refused "through another node" "type=dma,path=$NODES/qdma01000-MM-1,address=7M,size=8M"
	MNT=$T/second mount_fs dma0,mapped0 \
		-o "dma0.path=$NODES/qdma01000-MM-1,dma0.address=8M,dma0.size=8M,mapped0.path=$BOARD/pci/resource2"
}
