#!/usr/bin/env bats
# type=mapped on the kernel's own drivers, over emulated hardware.

load helpers

# keeps_files OPTIONS: a short file and a ragged one come back as they were written.
keeps_files() {
	DEV=$MNT/mapped0
	mount_fs mapped0 -o "$1"
	random_file data 3000001
	put "$DEV/buffers/short" hello
	cp data "$DEV/buffers/ragged"
	cmp data "$DEV/buffers/ragged"
	assert "$(<"$DEV/buffers/short")" = hello
	assert -z "$(<"$DEV/errors")"
}

@test "device DAX keeps files, and its size is found" {
	use_dax
	keeps_files "path=$DAX"
	assert_stat capacity -eq "$(</sys/bus/dax/devices/dax0.0/size)"
}

# bats test_tags=soak
@test "so does a part of it that is not aligned to its huge pages" {
	use_dax
	keeps_files "path=$DAX,address=4K,size=7M"
}

# bats test_tags=soak
@test "device DAX is the cache of a store that is larger" {
	use_dax
	keeps_files "path=$DAX,size=1M,page_size=64K,store=$STORE"
	unmount_fs
	cmp data "$STORE/ragged"
}

# bats test_tags=soak
@test "a PCI BAR keeps files, and its size is found" {
	use_bar
	keeps_files "path=$BAR"
	assert_stat capacity -eq $((16 * M))
}

# bats test_tags=soak
@test "so does a part of it with write combining" {
	use_bar
	keeps_files "path=${BAR}_wc,address=1M,size=8M"
}

# bats test_tags=soak
@test "a disk and its partition are one memory" {
	truncate -s 16M image
	modprobe loop
	LOOP=$(losetup --find --show --partscan image)
	addpart "$LOOP" 1 $((8 * M / 512)) $((8 * M / 512))
	mount_fs mapped0 -o "path=${LOOP}p1"
	mkdir second
	mount_refused "through another node" mapped0 second -o "path=$LOOP,size=9M"
	MNT=$T/second mount_fs mapped0 -o "path=$LOOP,size=8M"
}

@test "a new buffer on a BAR shows nothing of a removed one, though sysfs calls it all a hole" {
	use_bar
	DEV=$MNT/mapped0
	mount_fs mapped0 -o "path=$BAR,bank=b:size=8M:address=0"
	put "$DEV/buffers/old" secret
	address=$(attr address "$DEV/buffers/old")
	rm "$DEV/buffers/old"
	eventually assert_stat used -eq 0
	ctl alloc buffers/new size=64K
	assert_attr address "$DEV/buffers/new" = "$address"
	is_zero "$DEV/buffers/new"
}

# bats test_tags=soak
@test "a BAR is one memory, with and without write combining" {
	use_bar
	keeps_files "path=$BAR,size=8M"
	mv data first
	mkdir other
	mount_refused 'through another node' mapped0 other -o "path=${BAR}_wc,address=4M"
	MNT=$T/other keeps_files "path=${BAR}_wc,address=8M"
	cmp first mnt/mapped0/buffers/ragged
}

# bats test_tags=soak
@test "type=dma is refused on a BAR and on device DAX, which cannot be read" {
	use_bar
	use_dax
	mount_refused read dma0 "$MNT" -o "path=$BAR"
	mount_refused read dma0 "$MNT" -o "path=$DAX,size=8M"
}
