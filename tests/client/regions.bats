#!/usr/bin/env bats
# Attaching views and mirrors.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "an attached view is its source's memory, from the very byte, and is typed" {
	stored f $((5 * M))
	mount_stored
	client <<-'EOF'
		devmemfs.view("regions/outer", "buffers/f", offset=3 * M + 1)
		devmemfs.view("regions/inner", "regions/outer", offset=3, dtype="int16", shape=(2, 3))
		with devmemfs.attach("regions/inner", writable=True) as buffer:
		    equal((buffer.dtype, buffer.shape), ("int16", (2, 3)))
		    equal(buffer.tobytes(), slurp(f"{T}/f")[3 * M + 4 :][:12])
		    store(buffer, 0, b"viewed")
		    equal(failure(devmemfs.evict, "buffers/f").errno, errno.EBUSY)
		    devmemfs.commit("regions/inner")
		    equal(slurp(f"{STORE}/f")[3 * M + 4 :][:6], b"viewed")
		equal(stat_of("held"), 0)
	EOF
}

@test "a view gives nobody the rest of a source that they may not read" {
	needs_root
	mount_device trust_readers
	echo 'public secret' >buffers/f
	chmod 600 buffers/f
	ctl view regions/v from=buffers/f length=6
	chmod 644 regions/v
	client_as "$NOBODY" <<-'EOF'
		equal(slurp("regions/v"), b"public")
		equal(failure(devmemfs.attach, "regions/v").errno, errno.EACCES)
	EOF
}

@test "a removed view whose source has shrunk cannot be attached" {
	mount_device
	client <<-'EOF'
		devmemfs.alloc("buffers/f", M)
		devmemfs.view("regions/v", "buffers/f", offset=4 * K)
		fd = os.open("regions/v", os.O_RDONLY)
		os.unlink("regions/v")
		os.truncate("buffers/f", 1)
		equal((failure(devmemfs.attach, fd).errno, stat_of("held")), (errno.ERANGE, 0))
	EOF
}

@test "attaching fills a mirror of another device, and what the client wrote is flushed" {
	mount_fs "$DEVICE,ram1" -o "$DEVICE.size=64M,ram1.size=64M"
	cd "$DEV"
	client <<-'EOF'
		spit(source := "../ram1/buffers/f", data := os.urandom(3 * M))
		devmemfs.map("regions/m", source, offset=5)
		with devmemfs.attach("regions/m", writable=True) as buffer:
		    equal((buffer.gpu is not None, buffer.tobytes()), (ON_GPU, data[5:]))
		    equal(failure(devmemfs.evict, "regions/m").errno, errno.EBUSY)
		    store(buffer, 0, b"first")
		    equal(slurp(source), data)
		    devmemfs.flush("regions/m")
		    equal(slurp(source)[5:10], b"first")
		    store(buffer, 0, b"later")
		devmemfs.evict("regions/m")
		equal((slurp(source), stat_of("used")), (data[:5] + b"later" + data[10:], 0))
	EOF
}

@test "only one name of a mirror is attached at a time" {
	mount_device
	client <<-'EOF'
		spit("buffers/f", b"shared")
		for name in "ab":
		    devmemfs.map(f"regions/{name}", "buffers/f", policy="fill")
		with devmemfs.attach("regions/a"), devmemfs.attach("regions/a"):
		    equal(failure(devmemfs.attach, "regions/b").errno, errno.EBUSY)
		equal(devmemfs.attach("regions/b").tobytes(), b"shared")
	EOF
}

@test "buffers and mirrors in a bank of its own attach" {
	mount_device bank=large:size=32M,bank=small:size=8M
	client <<-'EOF'
		devmemfs.alloc("buffers/f", M, bank="small")
		store(buffer := devmemfs.attach("buffers/f", writable=True), 7, b"banked")
		devmemfs.map("regions/m", "buffers/f", bank="large")
		equal(devmemfs.attach("regions/m").tobytes()[7:13], b"banked")
	EOF
}
