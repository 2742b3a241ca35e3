#!/usr/bin/env bats
# Attaching, on each kind of memory that can be.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "an attachment has the file's bytes, at any size, and zeros in its holes" {
	mount_device
	client <<-'EOF'
		for size in 0, 1, 4097, 2 * M, 9 * M + 5:
		    data = os.urandom(size)
		    spit("buffers/f", data)
		    os.truncate("buffers/f", 2 * size)
		    with devmemfs.attach("buffers/f") as buffer:
		        equal(buffer.gpu is not None, ON_GPU)
		        equal(buffer.tobytes(), data + bytes(size))
		        equal(stat_of("held"), 2 * size)
		    equal(stat_of("held"), 0)
	EOF
}

@test "a file of more pieces than one message carries is whole and in order" {
	mount_device size=256M
	client <<-'EOF'
		fd = os.open("buffers/f", os.O_RDWR | os.O_CREAT)
		os.ftruncate(fd, 200 * M)
		# Backwards, a GPU gives each write an allocation of its own.
		for at in range(198 * M, -1, -2 * M):
		    os.pwrite(fd, bytes([at // M]) * 2 * M, at)
		buffer = devmemfs.attach(fd)
		equal(buffer.tobytes()[:: 2 * M], bytes(range(0, 200, 2)))
		if os.environ["RIG"] == "cuda-stand-in":
		    assert ctypes.CDLL("libcuda.so.1").stand_in_objects() > 66
	EOF
}

@test "two programs attach one file, both are listed, and used does not rise" {
	stored f $((9 * M))
	mount_stored
	hold buffers/f
	first=$HOLDER used=$(stat_of used)
	hold buffers/f writable
	assert_stat used -eq "$used"
	assert_stat held -eq $((9 * M))
	assert_stat store_read_bytes -eq $((9 * M))
	matches "$(cat clients)" "^$first name=python[^ ]* mode=r path=buffers/f.$HOLDER .* mode=rw "
}

@test "attach, rm, SIGKILL: the memory comes back" {
	for options in '' "store=$STORE"; do
		mount_device "$options"
		random_file buffers/f $((8 * M))
		hold buffers/f
		rm buffers/f
		assert_stat used -ge $((8 * M))
		kill -KILL "$HOLDER"
		eventually assert_stat used -eq 0
		assert -z "$(cat clients)"
		unmount_fs
	done
}

@test "an attached file cannot shrink or be evicted, and keeps the mount busy" {
	stored f $((3 * M))
	mount_stored
	hold buffers/f
	fails_with EBUSY truncate -s 1 buffers/f
	fails_with EBUSY put buffers/f text
	fails_with EBUSY ctl evict buffers/f
	contains "$(last_error)" "pid $HOLDER"
	cd "$T"
	fails_with EBUSY fusermount3 -u "$MNT"
	cmp "$T/f" "$DEV/buffers/f"
}

@test "detaching ends the hold at once, and leaves the data resident" {
	stored f $((5 * M))
	mount_stored pin_limit=0
	client <<-'EOF'
		for _ in range(20):
		    devmemfs.attach("buffers/f").close()
		    equal(slurp("clients"), b"")
		equal(int(attr("resident", "buffers/f")), 5 * M)
		os.truncate("buffers/f", 1)
	EOF
}

@test "a pinned file that is attached has one line in clients" {
	stored f $((3 * M))
	mount_stored
	ctl pin buffers/f
	hold buffers/f
	assert "$(wc -l <clients)" -eq 1
	cmp "$T/f" buffers/f
	kill "$HOLDER"
	eventually assert_stat held -eq 0
}

@test "writes pass both ways, and commit saves only the changed blocks" {
	stored f $((5 * M))
	mount_stored
	client <<-'EOF'
		fd = os.open("buffers/f", os.O_RDWR)
		buffer = devmemfs.attach(fd, writable=True)
		store(buffer, 3 * M, b"from the client")
		equal(os.pread(fd, 15, 3 * M), b"from the client")
		devmemfs.commit("buffers/f")
		equal(stat_of("store_write_bytes"), 64 * K)
		equal(slurp(f"{STORE}/f"), buffer.tobytes())
		os.pwrite(fd, b"by write", 7)
		equal(devmemfs.attach(fd).tobytes()[7:15], b"by write")
		equal(buffer.tobytes()[7:15], b"by write")
	EOF
}

@test "what a killed client wrote survives eviction, and what a live one wrote survives SIGTERM" {
	stored f $((3 * M))
	mount_stored
	run client <<-'EOF'
		store(buffer := devmemfs.attach("buffers/f", True), M, b"killed")
		os.kill(os.getpid(), signal.SIGKILL)
	EOF
	ctl evict buffers/f
	assert "$(peek "$M" 6 "$STORE/f")" = killed
	DAEMON=$DAEMON client <<-'EOF'
		store(buffer := devmemfs.attach("buffers/f", True), 0, b"living")
		os.kill(int(os.environ["DAEMON"]), signal.SIGTERM)
		eventually(lambda: is_gone(os.environ["DAEMON"]))
		equal(buffer.tobytes()[:6], b"living")
	EOF
	await_daemon
	assert "$(peek 0 6 "$STORE/f")" = living
}

@test "attaching pushes what a host mapping changed" {
	needs_access copy
	mount_device access=copy
	client <<-'EOF'
		spit("buffers/f", bytes(M))
		mapping = map_and_close("buffers/f")
		mapping[5000:5006] = b"mapped"
		equal(devmemfs.attach("buffers/f").tobytes()[5000:5006], b"mapped")
	EOF
}

@test "an attached file may grow and be punched" {
	for options in '' "store=$STORE"; do
		mount_device "$options"
		client <<-'EOF'
			import subprocess
			data = os.urandom(3 * M + 1)
			spit("buffers/f", data)
			before = devmemfs.attach("buffers/f")
			with open("buffers/f", "ab") as file:
			    file.write(data)
			subprocess.run(["fallocate", "-p", "-l", "2M", "buffers/f"], check=True)
			equal(before.tobytes(), bytes(2 * M) + data[2 * M :])
			equal(devmemfs.attach("buffers/f").tobytes(), before.tobytes() + data)
		EOF
		unmount_fs
	done
}

@test "a read-only attachment cannot be written" {
	mount_device
	random_file buffers/f "$M"
	cp buffers/f "$T/f"
	run client <<-'EOF'
		import resource
		resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
		buffer = devmemfs.attach("buffers/f")
		print("attached", flush=True)
		store(buffer, 0, b"damage")
	EOF
	contains "$output" attached
	assert "$status" -ne 0
	cmp buffers/f "$T/f"
}

@test "attaching evicts what it may, or gives ENOSPC before any eviction and names the holders" {
	for name in held pinned loose fits; do
		stored $name $((8 * M))
	done
	stored large $((18 * M))
	mount_stored size=30M
	hold buffers/held
	ctl pin buffers/pinned
	ctl prefetch buffers/loose
	HOLDER=$HOLDER client <<-'EOF'
		error = failure(devmemfs.attach, "buffers/large")
		equal(error.errno, errno.ENOSPC)
		equal(error.strerror.count(f"(pid {os.environ['HOLDER']})"), 1)
		equal(stat_of("evictions"), 0)
		equal(devmemfs.attach("buffers/fits").tobytes(), slurp(f"{T}/fits"))
		assert stat_of("evictions")
	EOF
	contains "$(last_error)" 'ENOSPC attach buffers/large: needs 18'
}

@test "a sparse file whose holes cannot fit is refused, and keeps no memory" {
	mount_device
	truncate -s 1T buffers/f
	client <<<'equal(failure(devmemfs.attach, "buffers/f").errno, errno.ENOSPC)'
	assert_stat used -eq 0
	assert_stat held -eq 0
}

@test "attaches race evictions, writes and each other, and always see the file" {
	stored f $((5 * M))
	mount_stored size=32M
	client <<-'EOF'
		data = slurp(f"{T}/f")
		def attach():
		    for _ in range(15):
		        equal(devmemfs.attach("buffers/f").tobytes(), data)
		def disturb():
		    fd = os.open("buffers/f", os.O_RDWR)
		    for _ in range(10):
		        os.pwrite(fd, data[M : 2 * M], M)
		        with contextlib.suppress(OSError):
		            devmemfs.evict(fd)
		in_parallel([attach, attach, disturb])
		devmemfs.evict("buffers/f")
		equal((stat_of("held"), stat_of("used")), (0, 0))
	EOF
}

@test "a signal interrupts a slow attach, which then holds nothing" {
	stored f $((40 * M))
	faulty_store
	mount_stored page_size=256K
	fault slow-read
	client <<-'EOF'
		def interrupt():
		    eventually(lambda: b"attach" in slurp("jobs"))
		    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
		signal.signal(signal.SIGINT, signal.default_int_handler)
		threading.Thread(target=interrupt).start()
		try:
		    devmemfs.attach("buffers/f")
		    sys.exit("not interrupted")
		except KeyboardInterrupt:
		    equal(stat_of("held"), 0)
	EOF
	contains "$(last_error)" 'EINTR attach'
	fault
}

@test "a container with nothing but a read-only bind of one directory attaches with no copy" {
	needs_root
	mount_stored
	mkdir buffers/model "$T/inside"
	random_file buffers/model/f $((5 * M))
	cp buffers/model/f "$T/f"
	hold buffers/model/f
	used=$(stat_of used)
	cd "$T"
	# shellcheck disable=SC2016
	client unshare --pid --fork --mount-proc --mount --net bash -ec '
		mount --bind -o ro "$DEV/buffers/model" "$T/inside" && umount -il "$MNT" && exec "$@"' \
		bash <<-'EOF'
		assert os.getpid() == 1 and not os.listdir(f"{T}/mnt")
		equal(devmemfs.attach("inside/f").tobytes(), slurp("f"))
		devmemfs.pin("inside")
	EOF
	assert_stat used -eq "$used"
	assert_stat pinned -eq $((5 * M))
}

@test "a daemon that may not trace its client calls it back, unless it cannot reach it" {
	needs_root
	cat >"$T/untracing" <<-EOF
		#!/bin/bash
		exec setpriv --bounding-set -sys_ptrace "$DEVMEMFS" "\$@"
	EOF
	chmod +x "$T/untracing"
	DEVMEMFS=$T/untracing mount_device
	echo bytes >buffers/f
	client <<-'EOF'
		with devmemfs.attach("buffers/f") as buffer:
		    equal((buffer.tobytes(), stat_of("held")), (b"bytes\n", 6))
		equal((stat_of("held"), slurp("errors")), (0, b""))
	EOF
	client unshare --net <<-'EOF'
		error = failure(devmemfs.attach, "buffers/f")
		assert error.errno == errno.EPERM and "network namespace" in error.strerror, error
	EOF
}

@test "the open file says whether an attachment may write" {
	mount_device
	echo bytes >buffers/f
	client <<-'EOF'
		for flags, writable in (os.O_RDONLY, True), (os.O_WRONLY, True), (os.O_WRONLY, False):
		    equal(failure(devmemfs.attach, os.open("buffers/f", flags), writable).errno, errno.EBADF)
	EOF
}

@test "a mere reader attaches host memory, but a GPU's only with trust_readers" {
	needs_root
	for TRUST in '' trust_readers; do
		mount_device "$TRUST"
		for name in readable writable owned; do
			echo bytes >buffers/$name
		done
		chmod 666 buffers/writable
		chmod 400 buffers/owned
		chown "$NOBODY" buffers/owned
		TRUST=$TRUST client_as "$NOBODY" <<-'EOF'
			for name in "writable", "owned":
			    equal(devmemfs.attach(f"buffers/{name}").tobytes(), b"bytes\n")
			if ON_GPU and not os.environ["TRUST"]:
			    error = failure(devmemfs.attach, "buffers/readable")
			    assert error.errno == errno.EACCES and "trust_readers" in error.strerror, error
			else:
			    equal(devmemfs.attach("buffers/readable").tobytes(), b"bytes\n")
		EOF
		unmount_fs
	done
}

@test "a forked child that drops its copy leaves the parent's attachment alone" {
	mount_device
	echo bytes >buffers/f
	client <<-'EOF'
		buffer = devmemfs.attach("buffers/f")
		if not os.fork():
		    buffer.close()
		    os._exit(0)
		equal(os.wait()[1], 0)
		equal((buffer.tobytes(), stat_of("held")), (b"bytes\n", 6))
	EOF
}

@test "the GPU is found by its UUID, and a client without it is told so" {
	[[ $RIG == cuda-stand-in ]] || skip "needs the stand-in's several GPUs"
	export STAND_IN_CUDA_GPUS=2
	mount_device
	echo bytes >buffers/f
	client <<-'EOF'
		buffer = devmemfs.attach("buffers/f")
		equal((buffer.gpu, buffer.__dlpack_device__(), buffer.tobytes()), (1, (2, 1), b"bytes\n"))
	EOF
	unmount_fs
	mount_device index=1
	echo bytes >buffers/f
	UUID=$(info_of uuid) client env STAND_IN_CUDA_GPUS=1 <<-'EOF'
		error = failure(devmemfs.attach, "buffers/f")
		assert error.errno == errno.ENODEV and os.environ["UUID"] in error.strerror, error
		equal(stat_of("held"), 0)
	EOF
}

@test "whichever driver call fails, the attach gives a sentence and leaves nothing behind" {
	[[ $RIG == cuda-stand-in ]] || skip "needs the stand-in's faults"
	mount_device
	random_file buffers/f $((7 * M))
	client <<-'EOF'
		import itertools
		cuda = ctypes.CDLL("libcuda.so.1")
		cuda.stand_in_fail.restype = ctypes.c_bool
		devmemfs.attach("buffers/f")
		def leftovers():
		    return cuda.stand_in_objects(), len(os.listdir("/proc/self/fd")), stat_of("held")
		before = leftovers()
		for nth in itertools.count(1):
		    cuda.stand_in_fail(nth, 2)
		    try:
		        buffer = devmemfs.attach("buffers/f")
		    except OSError as error:
		        assert "GPU" in error.strerror, error
		        equal(leftovers(), before)
		    else:
		        assert not cuda.stand_in_fail(0, 0) and nth > 5
		        break
	EOF
}
