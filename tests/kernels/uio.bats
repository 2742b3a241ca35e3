#!/usr/bin/env bats
# The kernel's UIO driver for PCI. It leaves out prefetchable BARs, as ivshmem's is, so the card is
# QEMU's QXL, with two BARs of RAM and one of ROM.
# qemu: -device qxl

load helpers

# bats test_tags=soak
@test "a UIO map keeps files, and is one memory with its BAR" {
	local card=/sys/class/uio/uio0/device
	modprobe uio_pci_generic
	echo '1b36 0100' >/sys/bus/pci/drivers/uio_pci_generic/new_id
	eventually test -e /dev/uio0
	mount_refused "no map '3', only 0 (64.0 MiB), 1 (64.0 MiB), 2 (8.0 KiB)" mapped0 "$MNT" -o path=/dev/uio0,map=3
	mount_refused "use type=mapped" dma0 "$MNT" -o path=/dev/uio0

	DEV=$MNT/mapped0
	mount_fs mapped0 -o path=/dev/uio0,map=1,address=1M
	assert_stat capacity -eq $((63 * M))
	random_file data 300001
	cp data "$DEV/buffers"
	cmp data "$DEV/buffers/data"
	py card_holds "$card/resource1" "$M" data
	mkdir second
	mount_refused "through another node" mapped0 second -o "path=$card/resource1"

	MNT=$T/second mount_fs mapped0 -o path=/dev/uio0
	contains "$(<second/mapped0/errors)" "choose one with map="
}
