#!/usr/bin/env bats
# `mapped` on stand-ins for a PCI BAR and for UIO.

load helpers

# Registers, the BAR, and memory that starts within a page.
add_uio() {
	(($(getconf PAGESIZE) == 4096)) || skip "needs pages of 4 KiB"
	add_nodes uio0
	add_map 0 $((0xfe000000)) 0 4096
	add_map 1 "$BAR_ADDRESS" 0 $((16 * M))
	add_map 2 $((0xc0000000)) $((0x104)) $((M + 4096))
}

@test "bar: a new buffer shows no old bytes, though SEEK_DATA calls the BAR a hole" {
	mount_card "type=mapped,path=$BOARD/pci/resource2,bank=b:size=8M:address=0"
	assert "$(info_of node)" = bar
	put buffers/old secret
	rm buffers/old
	eventually assert_stat used -eq 0
	ctl alloc buffers/new size=1M
	assert_attr address buffers/new = 0x0
	is_zero buffers/new
}

@test "bar: any transfer moves exactly its bytes, without the C library's copies" {
	transfers_work mapped "$BOARD/pci/resource2"
}

@test "every access to I/O memory is naturally aligned" {
	! grep -q __tsan_init "$BUILD/devmemfs" || skip "TSan defers the signals that trace it"
	run "$BOARD_TOOLS/accesses"
	((status != 77)) || skip "needs x86-64, to single-step"
	assert "$status" -eq 0 || fail "$output"
}

@test "bar: one that does not answer, or a kernel in lockdown, is refused" {
	: >"$BOARD/dead"
	card_refused "bus error near address 0x0" "type=mapped,path=$BOARD/pci/resource2"
	: >"$BOARD/lockdown"
	card_refused "Secure Boot" "type=mapped,path=$BOARD/pci/resource2"
}

@test "doctor reports a kernel in lockdown" {
	needs_root
	doctor_under() {
		# shellcheck disable=SC2016
		unshare -m sh -c 'mount -t tmpfs none /sys/kernel && mkdir /sys/kernel/security &&
			echo "$1" >/sys/kernel/security/lockdown && "$2" doctor --json "$3"' \
			sh "$1" "$BUILD/devmemctl" "$STORE"
	}
	contains "$(doctor_under 'none [integrity] confidentiality')" 'BAR cannot be mapped'
	doctor_under '[none] integrity confidentiality' >report
	refute grep lockdown report
}

@test "a BAR, its write-combining file and its UIO map are one memory" {
	add_uio
	mount_card "type=mapped,path=$BOARD/pci/resource2_wc,address=4M,size=4M"
	mkdir "$T/second"
	spawn card_refused "through another node" "type=mapped,path=$BOARD/pci/resource2"
	card_refused "through another node" "type=mapped,path=$NODES/uio0,map=1,address=7M"
	wait $!
	MNT=$T/second mount_fs mapped0,mapped1 \
		-o "mapped0.path=$NODES/uio0,mapped0.map=1,mapped0.size=4M,mapped1.path=$NODES/uio0,mapped1.map=2"
}

@test "uio: any map can be chosen, and its memory starts at its offset" {
	add_uio
	mount_card "type=mapped,path=$NODES/uio0,map=2"
	assert_stat capacity -eq "$M"
	files_work
	assert "$(peek $((32 * M + 0x104)) 5 "$BOARD/memory")" = hello
	is_zero "$BOARD/memory" 0 $((32 * M + 0x104))
	assert -z "$(<errors)"
	unmount_fs
	mount_card "type=mapped,path=$NODES/uio0,map=1,address=1M"
	put buffers/a there
	assert "$(peek $((17 * M)) 5 "$BOARD/memory")" = there
}

@test "uio: the first of several maps comes with a warning, and a wrong one is refused" {
	add_uio
	card_refused "choose one with map=" "type=mapped,path=$NODES/uio0"
	card_refused "no map '3', only 0 (4.0 KiB), 1 (16.0 MiB), 2 (1.0 MiB)" "type=mapped,path=$NODES/uio0,map=3"
	card_refused "not a UIO device" "type=mapped,path=$BOARD/memory,map=0"
	add_map 0 $((0xfe000000)) 0 "$M"
	mount_card "type=mapped,path=$NODES/uio0"
	doctor_says "often the registers"
}
