#!/usr/bin/env bats
# Real mounts of one back end.
# variants: RIG=cuda-gpu,cuda-stand-in,opencl,mapped-file,dma-loop

load ../../common/helpers

setup() {
	common_setup
	use_rig
	RIG_OPTIONS=${NODE:+address=1M}
}

@test "model: without a store" {
	mount_device size=128M
	file_model 1 400 $((5 * M))
	rm buffers/*
	eventually assert_stat used -eq 0
}

@test "model: with a store that is larger than the device" {
	mount_device "size=4M,page_size=256K,store=$STORE"
	file_model 2 400 $((4 * M)) "$STORE"
	assert_stat evictions -gt 0
	unmount_fs
	diff -r -x .devmemfs "$T/plain" "$STORE"
}

@test "the device works in a daemon that went into the background" {
	random_file "$T/file" $((9 * M + 1))
	mount_background "$DEVICE" "$MNT" -o "size=64M${NODE:+,path=$NODE,$RIG_OPTIONS}"
	assert "$(info_of type)" = "${RIG%%-*}"
	cp "$T/file" "$DEV/buffers"
	cmp "$T/file" "$DEV/buffers/file"
	unmount_background
}

@test "a full device gives ENOSPC, keeps nothing and shows no old bytes" {
	mount_device size=16M
	fails_with ENOSPC dd if=/dev/urandom of=buffers/old bs=1M count=17 conv=fsync
	rm buffers/old
	eventually assert_stat used -eq 0
	fails_with ENOSPC fallocate -l 17M buffers/new
	assert_stat used -eq 0
	fallocate -l 16M buffers/new
	is_zero buffers/new
}

@test "a pinned file stays while a larger one passes through, and evict frees both" {
	stored pinned $((5 * M + 1))
	stored large $((40 * M))
	mount_device "size=16M,store=$STORE"
	ctl pin buffers/pinned
	cmp "$T/large" buffers/large
	assert_attr resident buffers/pinned -eq $((5 * M + 1))
	cmp "$T/pinned" buffers/pinned
	ctl unpin-all
	ctl evict buffers
	assert_stat used -eq 0
}

# Drivers start threads and install signal handlers of their own.
@test "SIGTERM saves what is dirty on the device" {
	random_file "$T/file" $((3 * M))
	mount_device "size=16M,store=$STORE,commit_interval=0"
	cp "$T/file" buffers
	cd "$T"
	kill -TERM "$DAEMON"
	await_daemon
	cmp "$T/file" "$STORE/file"
}
