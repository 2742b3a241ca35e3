#!/usr/bin/env bats
# Banks that have a capacity and no addresses, as the pva profile's.

load helpers

@test "a device with no banks listed has mem, no addresses and no ports" {
	mount_ram
	ctl alloc buffers/a size=4K bank=MEM
	set_bank mem buffers/a
	fails_with ENODATA attr address buffers/a
	fails_with ENOENT set_bank l2 buffers
	fails_with EOPNOTSUPP load_ports "$SAMPLES/config.cfg"
	fails_with ENOENT ctl alloc buffers/b size=4K port=k.p
	assert -z "$(cat ports)"
}

@test "pva has dram and a 1 MiB l2, and each counts its own buffers" {
	mount_card profile=pva,size=16M
	ctl alloc buffers/a size=100K
	ctl alloc buffers/b size=5000 bank=L2
	assert "$(cat banks)" = "dram capacity=$((16 * M)) used=$((100 * K))
l2 capacity=$M used=8192"
	assert_stat used -eq $((108 * K))
	assert_attr bank buffers/a = dram
	assert_attr bank buffers/b = l2
	fails_with ENODATA attr address buffers/b
	fails_with ENOENT ctl alloc buffers/c size=4K bank=l3
	contains "$(last_error)" "no bank 'l3', only dram, l2"
	assert ! -e buffers/c
}

@test "a bank's capacity binds every way of writing, with every access" {
	local access
	for access in cached copy direct; do
		needs_access $access
		mount_card profile=pva,size=16M,access=$access
		mkdir buffers/l2
		set_bank l2 buffers/l2
		fails_with ENOSPC ctl alloc buffers/l2/a size=$((M + 1))
		contains "$(last_error)" "bank l2"
		fails_with ENOSPC fallocate -l 2M buffers/l2/a
		assert_used l2 0
		head -c 4K /dev/urandom >buffers/l2/a
		fails_with ENOSPC dd if=/dev/urandom of=buffers/l2/a bs=64K count=17 conv=notrunc,fsync
		assert_used l2 "$M"
		py every_way_of_writing
		assert_used l2 "$M"
		head -c 2M /dev/urandom >buffers/elsewhere
		rm buffers/l2/*
		eventually assert_used l2 0
		unmount_fs
	done
}

@test "holes cost a bank nothing, and punching and shrinking give its room back" {
	mount_card profile=pva,default_bank=l2
	truncate -s 1G buffers/a
	assert_used l2 0
	poke $((500 * M - 1)) xy buffers/a
	fallocate -l 64K buffers/a
	assert_used l2 $((72 * K))
	fallocate -p -o 1 -l 16K buffers/a
	assert_used l2 $((60 * K))
	truncate -s 20001 buffers/a
	assert_used l2 8192
	ctl unmap buffers/a discard
	assert "$(used_in l2)" -le 4096
}

@test "the device's size binds its banks together" {
	mount_card profile=pva,size=1M
	ctl alloc buffers/a size=768K
	fails_with ENOSPC ctl alloc buffers/b size=512K bank=l2
	contains "$(last_error)" "the device is full"
	assert_used l2 0
	ctl alloc buffers/b size=256K bank=l2
}

@test "writers that race for a bank never pass its capacity" {
	mount_card profile=pva,default_bank=l2
	py racing_writers
	assert_used l2 "$M"
}

@test "new files and subdirectories inherit a directory's bank, and old ones keep theirs" {
	mount_card profile=pva
	mkdir buffers/d
	echo old >buffers/d/old
	set_bank l2 buffers/d
	mkdir buffers/d/e
	echo new >buffers/d/e/new
	ctl alloc buffers/d/e/made size=4K
	ctl alloc buffers/d/e/told size=4K bank=dram
	mv buffers/d/e/new buffers/moved
	cp -a buffers/moved buffers/copied
	assert_attr bank buffers/d/old = dram
	assert_attr bank buffers/d/e = l2
	assert_attr bank buffers/d/e/made = l2
	assert_attr bank buffers/d/e/told = dram
	assert_attr bank buffers/moved = l2
	assert_attr bank buffers/copied = dram
	assert_used l2 8192
}

@test "only an empty file changes its bank, even while it is open" {
	mount_card profile=pva
	echo data >buffers/a
	fails_with EBUSY set_bank l2 buffers/a
	contains "$(last_error)" "only an empty file"
	assert "$(cat buffers/a)" = data
	: >buffers/a
	set_bank l2 buffers/a
	fails_with ENOSPC dd if=/dev/zero of=buffers/a bs=2M count=1 conv=fsync
	py change_bank
	assert_used l2 "$M"
}

@test "a file that is open for direct access cannot slip into a bank" {
	needs_access direct
	mount_card profile=pva,access=direct
	ctl alloc buffers/a size=4K
	py open_direct
	contains "$(last_error)" "direct access"
	set_bank l2 buffers/a
}

@test "a failed batch gives back what it took in every bank" {
	mount_card profile=pva
	fails_with ENOSPC ctl_write '%s\n' begin 'alloc buffers/a size=1M' \
		'alloc buffers/b size=600K bank=l2' 'alloc buffers/c size=600K bank=l2' end
	eventually assert_used l2 0
	eventually assert_used dram 0
}

@test "with a store, buffers lie in the default bank" {
	stored a $((3 * M))
	mount_card "profile=pva,size=16M,store=$STORE"
	cmp buffers/a "$T/a"
	assert_attr bank buffers/a = dram
	ctl alloc buffers/b size=4K bank=dram
	fails_with EOPNOTSUPP ctl alloc buffers/c size=4K bank=l2
	fails_with EOPNOTSUPP set_bank l2 buffers
	assert ! -e "$STORE/c"
}

@test "model: in a bank with a capacity" {
	mount_card profile=pva,size=64M,bank=l2:size=32M,default_bank=l2
	file_model 1 300 "$M"
	rm buffers/*
	eventually assert_used l2 0
}
