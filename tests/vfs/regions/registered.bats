#!/usr/bin/env bats
# Registered memory.

load helpers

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
	py <<-'EOF'
		fd = os.memfd_create("frame")
		os.ftruncate(fd, M)
		memory = mmap.mmap(fd, M)
		ctl(f"register regions/r fd={fd} offset=1001 length=10")
		memory[1001:1006] = b"owner"
		with open("regions/r", "r+b", buffering=0) as file:
		    equal(file.read(5), b"owner")
		    file.write(b"mount")
		equal(memory[1000:1012], b"\0ownermount\0")
		equal(attr("source", "regions/r"), f"tmpfs inode={os.fstat(fd).st_ino} offset=1001 length=10")
	EOF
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
	py "$DAEMON" <<-'EOF'
		count = lambda: len(os.listdir(f"/proc/{sys.argv[1]}/fd"))
		fd, before = os.memfd_create("weights"), count()
		os.write(fd, b"".join(b"%08d" % n for n in range(10000)))
		lines = (f"register regions/{n} fd={fd} offset={8 * n} dtype=int32 shape=2" for n in range(10000))
		ctl("\n".join(["begin", *lines, "end"]))
		equal(count(), before + 1)
		equal(slurp("regions/9876"), b"00009876")
		ctl("unmap regions")
		eventually(lambda: count() == before)
	EOF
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
	py <<-'EOF'
		import socket
		pair = socket.socketpair()
		for fd, name in (
		    (pair[0].fileno(), "EOPNOTSUPP"),
		    (os.open("/dev/fd/5", os.O_PATH), "EBADF"),
		    (os.memfd_create("empty"), "EINVAL"),
		):
		    with fails_with(name):
		        ctl(f"register regions/x fd={fd}")
	EOF
}

@test "a region keeps its descriptor's access mode and seals, and ignores O_APPEND" {
	mount_ram
	shared 5 100
	ctl register regions/r fd=6 6</dev/fd/5
	assert "$(stat -c %a regions/r)" = 400
	chmod 600 regions/r
	fails_with EACCES poke 0 x regions/r
	cmp regions/r "$T/shared"
	py <<-'EOF'
		sealed = os.memfd_create("sealed", os.MFD_ALLOW_SEALING)
		os.write(sealed, b"sealed")
		fcntl.fcntl(sealed, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
		ctl(f"register regions/sealed fd={sealed}")
		equal(slurp("regions/sealed"), b"sealed")
		with fails_with("EACCES"):
		    spit("regions/sealed", b"x")

		appending = os.open("/dev/fd/5", os.O_RDWR | os.O_APPEND)
		ctl(f"register regions/appending fd={appending} offset=1")
		spit("regions/appending", b"xy")
		equal((os.pread(5, 2, 1), os.fstat(5).st_size), (b"xy", 100))
	EOF
}

@test "an owner that shrinks its memory gives EIO, even in the middle of a write" {
	mount_ram
	py <<-'EOF'
		fd = os.memfd_create("shrinks")
		os.ftruncate(fd, 4 * M)
		ctl(f"register regions/r fd={fd}")
		region = os.open("regions/r", os.O_RDWR)
		os.ftruncate(fd, 10)
		for call in (lambda: os.pread(region, 11, 0), lambda: os.pwrite(region, b"x", 10)):
		    with fails_with("EIO"):
		        call()
		equal(os.fstat(fd).st_size, 10)

		def resize():
		    for _ in range(300):
		        os.ftruncate(fd, 0)
		        os.ftruncate(fd, 4 * M)
		        time.sleep(0.0003)

		def write():
		    for _ in range(100):
		        try:
		            os.pwrite(region, bytes(4 * M), 0)
		        except OSError as error:
		            equal(error.errno, errno.EIO)

		in_parallel([resize, write])
		os.pwrite(region, b"alive", M)
		equal(os.pread(fd, 5, M), b"alive")
	EOF
	contains "$(<errors)" shrunk
}

@test "a file on hugetlbfs is registered, and a lack of huge pages is no crash" {
	mount_ram
	grep -qw hugetlbfs /proc/filesystems || skip "needs hugetlbfs"
	py <<-'EOF'
		fd = os.memfd_create("huge", os.MFD_HUGETLB)
		os.ftruncate(fd, os.fstat(fd).st_blksize)
		ctl(f"register regions/r fd={fd} length=4")
		equal((attr("source", "regions/r").split()[0], slurp("regions/r")), ("hugetlbfs", bytes(4)))
		for _ in range(50):
		    try:
		        spit("regions/r", b"huge")
		    except OSError as error:
		        equal((error.errno, os.pread(fd, 4, 0)), (errno.EIO, bytes(4)))
		    else:
		        equal(os.pread(fd, 4, 0), b"huge")
	EOF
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
	py <<-'EOF'
		fd = os.memfd_create("dma-buf")
		os.write(fd, b"a" * 4096)
		ctl(f"register regions/r fd={fd}")
		equal(attr("source", "regions/r").split()[0], "dma-buf")
		region = os.open("regions/r", os.O_RDWR)
		equal(os.pread(region, 2, 0), b"aa")
		os.pwrite(region, b"b", 0)
		equal(slurp(f"{T}/syncs"), b"start r a\nend r a\nstart rw a\nend rw b\n")
		spit(f"{T}/fault", b"")
		with fails_with("EIO"):
		    os.pwrite(region, b"c", 0)
		equal(os.pread(fd, 1, 0), b"b")
	EOF
	contains "$(last_error)" DMA_BUF_IOCTL_SYNC
}

@test "a real dma-buf is read and written in place" {
	[[ -r /dev/dma_heap/system ]] || skip "needs /dev/dma_heap/system"
	mount_ram
	py <<-'EOF'
		import struct
		DMA_HEAP_IOCTL_ALLOC = 0xC0184800
		request = bytearray(struct.pack("QIIQ", M, 0, os.O_RDWR, 0))
		fcntl.ioctl(os.open("/dev/dma_heap/system", os.O_RDONLY), DMA_HEAP_IOCTL_ALLOC, request)
		fd = struct.unpack("QIIQ", request)[1]
		ctl(f"register regions/r fd={fd} offset=5 length=4")
		spit("regions/r", b"heap")
		equal((slurp("regions/r"), mmap.mmap(fd, M)[5:9]), (b"heap", b"heap"))
	EOF
}
