#!/usr/bin/env bats
# How mappings, the device and the store come to agree.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

# Runs the Python program on stdin on a file that is pinned, and on one that is not.
pinned_and_not() {
	local program name
	program=$(cat)
	stored pinned $((4 * M))
	stored loose $((4 * M))
	mount_store
	ctl pin buffers/pinned
	for name in pinned loose; do
		py <<-EOF
			path, in_store = "buffers/$name", f"{STORE}/$name"
			fd = os.open(path, os.O_RDWR)
			mapping = mmap.mmap(fd, 0)
			$program
		EOF
	done
}

@test "commit and fsync save what a live mapping wrote, and only the blocks it changed" {
	pinned_and_not <<-'EOF'
		for save in (lambda: ctl(f"commit {path}"), lambda: os.fsync(fd),
		             lambda: os.setxattr(path, "user.devmem.ctl", b"commit"),
		             lambda: ctl("commit .")):
		    written = stat_of("store_write_bytes")
		    mapping[3 * M:3 * M + 4 * K] = os.urandom(4 * K)
		    save()
		    equal(slurp(in_store), mapping[:])
		    ctl(f"commit {path}")
		    assert 0 < stat_of("store_write_bytes") - written <= 64 * K
	EOF
}

@test "invalidate shows what the device holds, and keeps what the mapping changed" {
	pinned_and_not <<-'EOF'
		data = bytearray(mapping)
		mapping[:4] = data[:4] = b"host"
		data[M:M + 4 * K] = os.urandom(4 * K)
		os.pwrite(fd, data[M:M + 4 * K], M)
		ctl(f"invalidate {path} offset=1M length=4K")
		equal(mapping[:], data)
		ctl(f"invalidate {path}")
		equal(mapping[:], data)
		equal(os.pread(fd, 4 * M, 0), data)
	EOF
}

@test "unmounting saves what mappings wrote and never synced" {
	pinned_and_not <<-'EOF'
		mapping[M:M + 6] = b"unsync"
		os._exit(0)
	EOF
	unmount_fs
	poke "$M" unsync "$T"/{pinned,loose}
	cmp "$T/pinned" "$STORE/pinned"
	cmp "$T/loose" "$STORE/loose"
}

@test "SIGTERM saves what a live mapping wrote" {
	stored pinned $((2 * M))
	stored loose $((2 * M))
	mount_store
	ctl pin buffers/pinned
	py "$DAEMON" <<-'EOF'
		mappings = [map_and_close(f"buffers/{name}") for name in ("pinned", "loose")]
		for mapping in mappings:
		    mapping[M:M + 4] = b"live"
		daemon = int(sys.argv[1])
		os.kill(daemon, signal.SIGTERM)
		eventually(lambda: is_gone(daemon))
	EOF
	await_daemon
	assert "$(peek "$M" 4 "$STORE/pinned") $(peek "$M" 4 "$STORE/loose")" = 'live live'
}

@test "a mapping larger than the device pages in and out" {
	stored f $((16 * M))
	mount_store size=2M,page_size=256K
	py <<-'EOF'
		with open("buffers/f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
		    equal(mapping[:], slurp(f"{T}/f"))
		    mapping[:] = data = os.urandom(16 * M)
		    ctl("commit buffers/f")
		    equal(slurp(f"{STORE}/f"), data)
	EOF
	assert_stat used -le $((2 * M))
}

@test "200 readers race 200 invalidate commands" {
	stored f $((2 * M))
	mount_store
	py <<-'EOF'
		data = slurp(f"{T}/f")
		start = threading.Barrier(400)
		def read(n):
		    start.wait()
		    with open("buffers/f", "rb") as file:
		        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
		            # A system call takes the page faults, so Python's lock is not held.
		            os.pwrite(sink, memoryview(mapping)[n * 8 * K:][:64 * K], n * 64 * K)
		        equal(os.pread(file.fileno(), 64 * K, n * K), data[n * K:][:64 * K])
		    equal(os.pread(sink, 64 * K, n * 64 * K), data[n * 8 * K:][:64 * K])
		def invalidate():
		    start.wait()
		    ctl("invalidate buffers/f")
		sink = os.memfd_create("sink")
		in_parallel([lambda n=n: read(n) for n in range(200)] + [invalidate] * 200)
	EOF
}

@test "a direct mapping is the memory itself" {
	[[ $ACCESS == direct ]] || skip "needs access=direct"
	stored f $((4 * M))
	mount_store
	ctl pin buffers/f
	py <<-'EOF'
		fd = os.open("buffers/f", os.O_RDWR)
		mapping = mmap.mmap(fd, 0)
		mapping[:6] = b"mapped"
		equal(os.pread(fd, 6, 0), b"mapped")
		os.pwrite(fd, b"direct", 0)
		equal(mapping[:6], b"direct")
	EOF
}

@test "a direct mapping holds its memory past unpin and close, until it is gone" {
	[[ $ACCESS == direct ]] || skip "needs access=direct"
	stored f $((4 * M))
	stored other $((16 * M))
	mount_store size=8M
	ctl pin buffers/f
	py <<-'EOF'
		mapping = map_and_close("buffers/f")
		ctl("unpin buffers/f")
		slurp("buffers/other")
		with fails_with("EBUSY"):
		    ctl("evict buffers/f")
		equal(stat_of("held"), 4 * M)
		equal(bytes(mapping), slurp(f"{T}/f"))
		mapping[:4] = b"late"
		equal(slurp("buffers/f")[:4], b"late")
	EOF
	eventually assert_stat held -eq 0
	ctl evict buffers/f
	assert "$(peek 0 4 "$STORE/f")" = late
}

@test "the write-back timer finds what a direct mapping changed" {
	[[ $ACCESS == direct ]] || skip "needs access=direct"
	stored f $((2 * M))
	mount_store commit_interval=1
	ctl pin buffers/f
	py <<-'EOF'
		mapping = map_and_close("buffers/f")
		mapping[:5] = b"timer"
		eventually(lambda: slurp(f"{STORE}/f")[:5] == b"timer")
	EOF
}

@test "pinning and unpinning an open file disturbs no open" {
	stored f $((2 * M))
	mount_store
	py <<-'EOF'
		for first, second in ("unpin", "pin"), ("pin", "unpin"):
		    ctl(f"{first} buffers/f")
		    with open("buffers/f", "r+b", 0) as early:
		        ctl(f"{second} buffers/f")
		        with open("buffers/f", "r+b", 0) as late, mmap.mmap(late.fileno(), 0) as mapping:
		            mapping[:8] = mark = os.urandom(8)
		            mapping.flush()
		            equal(early.read(8), mark)
	EOF
}
