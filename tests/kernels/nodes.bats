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
