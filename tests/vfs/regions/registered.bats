#!/usr/bin/env bats
# Registered memory.

load helpers

setup() {
	needs_ptrace
	common_setup
}

# shared FD SIZE: opens a random file on tmpfs that has no name, and leaves a copy in $T/shared.
shared() {
	local path
	path=$(mktemp -p /dev/shm)
	eval "exec $1<>$path"
	rm "$path"
	random_file "$T/shared" "$2"
	cat "$T/shared" >"/dev/fd/$1"
}

@test "registered memory is used in place, and outlives its process" {
	mount_ram
	py in_place
	assert "$(<regions/r)" = ownermount
	assert_stat used -eq 0
	fails_with EOPNOTSUPP ctl evict regions/r
	rm regions/r
	eventually refute grep -q memfd:frame "/proc/$DAEMON/maps"
}

@test "the same memory at the same offset registers once in each context" {
	mount_ram
	shared 5 8192
	exec 6</dev/fd/5
	mkdir regions/one regions/two
	ctl register regions/one/a fd=5
	fails_with EEXIST ctl register regions/one/b fd=6 length=1
	contains "$(last_error)" 'already registered'
	ctl register regions/one/b fd=5 offset=1
	ctl register regions/two/a fd=5
	fails_with ENOENT ctl register regions/none/a fd=5
	fails_with EEXIST mv regions/two/a regions/one/c
	mv regions/one/a regions/one/renamed
	mv regions/one/b regions/two/
	ctl register regions/one/b fd=5 offset=1
	fails_with EEXIST ctl register regions/two/c fd=5 offset=1
	fails_with ENOENT rm regions/one/renamed regions/one/invalid regions/one/b
	assert -z "$(ls regions/one)"
	ctl register regions/one/a fd=5
	rm -r regions/*
}

@test "an array of registrations takes effect whole, or names the one that failed" {
	mount_ram
	shared 5 8192
	fails_with EEXIST batch 'register regions/a fd=5' 'register regions/b fd=5 offset=4K' \
		'register regions/c fd=5 offset=4K'
	contains "$(last_error)" regions/c
	assert -z "$(ls regions)"
	batch 'register regions/a fd=5' 'register regions/b fd=5 offset=4K'
	cmp regions/b <(peek 4096 4096 "$T/shared")
}

@test "10,000 tensors on one descriptor cost the daemon one descriptor" {
	mount_ram
	py many_tensors "$DAEMON"
}

@test "a tensor must fit, with four-bit values packed and UBWC planes counted" {
	mount_ram
	shared 5 1
	truncate -s 9M /dev/fd/5
	while read -r size tensor; do
		refused EINVAL "register regions/t fd=5 length=$((size - 1)) $tensor" "$size"
		ctl register regions/t fd=5 "$tensor"
		assert "$(stat -c %s regions/t)" -eq "$size"
		rm regions/t
	done <<-'EOF'
		8 dtype=int4 shape=3,5
		8294400 dtype=uint8 shape=1,1080,1920,4
		233472 dtype=uint8 shape=1,224,224,4 layout=ubwc-rgba8888
		7421952 dtype=uint8 shape=2,720,1280,4 layout=ubwc-rgba8888
		8392704 dtype=uint8 shape=1,1080,1920,4 layout=DATA_FORMAT_UBWC_RGBA8888
		8671232 dtype=uint8 shape=1,1081,1921,4 layout=ubwc-rgba8888
		98304 dtype=ufixed8 shape=1,224,224,3 layout=DATA_FORMAT_UBWC_NV12
		1445888 dtype=uint8 shape=1,720,1280,1 layout=DATA_FORMAT_UBWC_NV12_Y
		3153920 dtype=uint8 shape=1,540,960,2 layout=DATA_FORMAT_UBWC_NV12_UV
	EOF
	refused EINVAL 'register regions/t fd=5 dtype=uint8 shape=1,1081,1921,3 layout=ubwc-nv12' even
	refused EINVAL 'register regions/t fd=5 dtype=uint8 shape=64,64 layout=ubwc-nv12' N,H,W,C
	refused EINVAL 'register regions/t fd=5 dtype=uint8 shape=1,0'
	refused EINVAL 'register regions/t fd=5 shape=4' dtype
}

@test "a descriptor that is no usable memory is refused with its cause" {
	mount_ram
	shared 5 100
	echo data >buffers/b
	refused EINVAL 'register regions/x' fd=
	refused EINVAL 'register regions/x fd=five'
	refused EBADF 'register regions/x fd=-1'
	refused EBADF 'register regions/x fd=77' 77
	refused ERANGE 'register regions/x fd=5 offset=50 length=51'
	refused EBADF 'register regions/x fd=6' reading 6>>/dev/fd/5
	refused EOPNOTSUPP 'register regions/x fd=6' memfd 6< <(:)
	for path in /dev/null /dev/shm /proc/version buffers/b info; do
		refused EOPNOTSUPP 'register regions/x fd=6' 6<$path
	done
	py unusable_descriptors
}

@test "a region keeps its descriptor's access mode and seals, and ignores O_APPEND" {
	mount_ram
	shared 5 100
	ctl register regions/r fd=6 6</dev/fd/5
	assert "$(stat -c %a regions/r)" = 400
	chmod 600 regions/r
	fails_with EACCES poke 0 x regions/r
	cmp regions/r "$T/shared"
	py access_mode
}

@test "an owner that shrinks its memory gives EIO, even in the middle of a write" {
	mount_ram
	py shrinking_owner
	contains "$(<errors)" shrunk
}

@test "a file on hugetlbfs is registered, and a lack of huge pages is no crash" {
	mount_ram
	grep -qw hugetlbfs /proc/filesystems || skip "needs hugetlbfs"
	py hugetlbfs
}

@test "a descriptor is taken only from the user who opened ctl" {
	needs_root
	mount_ram
	shared 5 100
	fails_with EPERM as_user "$NOBODY" eval 'echo register regions/r fd=5 >&6' 6>ctl
	contains "$(last_error)" 'who opened ctl'
}

@test "stand-in dma-buf: every access lies between a start and an end of DMA_BUF_IOCTL_SYNC" {
	LD_PRELOAD=$BUILD/tests/vfs/regions/dma-buf.so DMA_BUF_LOG=$T/syncs DMA_BUF_FAULT=$T/fault \
		ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 mount_ram
	py dma_buf_syncs
	contains "$(last_error)" DMA_BUF_IOCTL_SYNC
}

@test "a real dma-buf is read and written in place" {
	[[ -r /dev/dma_heap/system ]] || skip "needs /dev/dma_heap/system"
	mount_ram
	py real_dma_buf
}
