#!/usr/bin/env bats
# Modes hold everywhere: ctl, the attributes and the library.

load helpers

@test "each verb asks a guest for its right, through the library and through the attribute" {
	needs_root
	mount_stored
	scene <<-'EOF'
		needs = {"prefetch": 4, "verify": 4, "invalidate": 4, "commit": 2}
		needs |= dict.fromkeys(["pin", "unpin", "evict", "unmap"], 0o10)
		spit("buffers/f", b"data")
		os.chown("buffers/f", 0, TEAM)
		fd = os.open("buffers/f", os.O_RDONLY)

		def is_allowed(function, *arguments):
		    try:
		        function(*arguments)
		    except PermissionError as error:
		        equal(error.errno, errno.EACCES)
		        return False
		    return True

		for bits in 0, 2, 4, 6:
		    for mode, groups, has in (bits, [], bits), (bits << 3, [TEAM], bits), (bits << 3, [], 0):
		        os.chmod("buffers/f", mode)
		        with acting(GUEST, groups):
		            for verb, right in needs.items():
		                by_library = is_allowed(getattr(devmemfs, verb), fd)
		                by_attribute = is_allowed(os.setxattr, fd, "user.devmem.ctl", verb.encode())
		                equal((verb, mode, by_library), (verb, mode, bool(has & right)))
		                equal((verb, mode, by_attribute), (verb, mode, by_library and bool(has & 2)))
	EOF
}

@test "a guest changes nothing through the control files, by any call" {
	needs_root
	stored f "$M"
	mount_stored "uid=$OWNER"
	ctl pin buffers/f
	client_as "$GUEST" <<-'EOF'
		for name in sorted(set(os.listdir(".")) - {"buffers", "regions"}) + [".", ".."]:
		    for function, *arguments in [
		        (os.chmod, 0o777),
		        (os.chown, os.getuid(), -1),
		        (os.setxattr, "user.devmem.ctl", b"unpin-all"),
		        (devmemfs.unpin_all,),
		        (devmemfs.unpin,),
		    ]:
		        assert isinstance(failure(function, name, *arguments), PermissionError), name
		    if os.path.isfile(name):
		        equal(failure(os.open, name, os.O_WRONLY).errno, errno.EACCES)
		        equal(failure(os.link, name, "buffers/alias").errno, errno.EPERM)
		equal(failure(devmemfs.batch, ".", ["alloc buffers/x size=1"]).errno, errno.EACCES)
	EOF
	assert_stat pinned -eq "$M"
}

@test "the owner of one device does not pin, evict or cancel on another" {
	needs_root
	stored f "$M"
	faulty_store
	mount_fs ram0,ram1 -o "ram0.size=4M,ram0.uid=$OWNER,ram1.size=4M,ram1.store=$STORE"
	as_user "$OWNER" ctl view regions/v from=../ram1/buffers/f
	for line in {pin,unpin,evict}\ {regions/v,../ram1/buffers/f} {pin,unpin}' ..' \
		'unmap ../ram1/buffers/f'; do
		fails_with EACCES as_user "$OWNER" ctl "$line"
	done
	fault hold-read
	put "$MNT/ram1/ctl" 'pin buffers/f async'
	as_user "$OWNER" ctl cancel ../ram1/buffers/f
	fault
	put "$MNT/ram1/ctl" wait
	assert_attr pinned "$MNT/ram1/buffers/f" -eq "$M"
}

@test "an open ctl has its opener's rights, whoever writes to it" {
	needs_root
	mount_device "uid=$OWNER"
	mkdir buffers/roots
	scene <<-'EOF'
		with acting(OWNER):
		    fd = open_ctl()
		with fails_with("EACCES"):
		    os.write(fd, b"alloc buffers/roots/f size=1\n")
		os.write(fd, b"alloc buffers/f size=1\n")
		equal(os.stat("buffers/f").st_uid, OWNER)
	EOF
}

@test "attributes are read with the right to read, and set with the right to write" {
	needs_root
	mount_device profile=pva
	scene <<-'EOF'
		spit("buffers/closed", b"data")
		os.chmod("buffers/closed", 0o602)
		spit("buffers/readable", b"")
		with acting(GUEST):
		    for name in "xxh128", "pages", "resident", "dirty", "id", "bank", "address", "dtype":
		        equal(failure(attr, name, "buffers/closed").errno, errno.EACCES)
		    for name, value in ("dtype", b"uint8"), ("bank", b"l2"), ("ctl", b"prefetch"):
		        for path in "buffers/readable", "buffers":
		            with fails_with("EACCES"):
		                os.setxattr(path, f"user.devmem.{name}", value)
	EOF
}

@test "regions are made, changed and removed only as their modes and directories allow" {
	needs_root
	mount_device "uid=$OWNER"
	random_file buffers/f $((64 * K))
	mkdir -m 1777 regions/sticky
	mkdir regions/roots
	ctl map regions/sticky/mirror from=buffers/f
	ctl array regions/sticky/array dtype=uint8 extent=256x256
	ctl view regions/roots/view from=buffers/f
	for line in {fill,flush,invalidate,unmap}' regions/sticky/mirror' 'unmap regions/roots' \
		'bind regions/sticky/array origin=0,0 extent=256x256 from=buffers/f' \
		'unbind regions/sticky/array origin=0,0 extent=256x256' \
		'view regions/roots/new from=buffers/f' 'map regions/roots/new length=4K'; do
		fails_with EACCES as_user "$OWNER" ctl "$line"
	done
	as_user "$OWNER" ctl view regions/sticky/own from=buffers/f
	as_user "$OWNER" ctl unmap regions/sticky/own
	assert "$(find regions -type f | wc -l)" -eq 3
}

@test "registered memory is its maker's alone, and no more writable than the descriptor" {
	needs_root
	mount_device
	mkdir -m 777 regions/open
	scene <<-'EOF'
		memory = os.memfd_create("frame")
		os.write(memory, b"frame")
		readable = os.open(f"/proc/self/fd/{memory}", os.O_RDONLY)
		devmemfs.register("regions/roots", memory)
		with acting(GUEST):
		    equal(failure(slurp, "regions/roots").errno, errno.EACCES)
		    equal(failure(devmemfs.register, "regions/mine", readable).errno, errno.EACCES)
		    devmemfs.register("regions/open/mine", readable)
		    os.chmod("regions/open/mine", 0o666)
		    devmemfs.view("regions/open/view", "regions/open/mine")
		    os.chmod("regions/open/view", 0o666)
		    for path in "regions/open/mine", "regions/open/view":
		        equal(slurp(path), b"frame")
		        equal(failure(spit, path, b"other").errno, errno.EACCES)
	EOF
}

@test "a reader's attachment cannot be made writable" {
	needs_root
	mount_device
	random_file buffers/f $((64 * K))
	client_as "$GUEST" <<-'EOF'
		fd = os.open("buffers/f", os.O_RDONLY)
		equal(failure(devmemfs.attach, fd, True).errno, errno.EBADF)
		equal(failure(devmemfs.attach, "buffers/f", True).errno, errno.EACCES)
		with devmemfs.attach(fd) as buffer:
		    libc = ctypes.CDLL(None, use_errno=True)
		    access = mmap.PROT_READ | mmap.PROT_WRITE
		    equal(libc.mprotect(ctypes.c_void_p(buffer.address), ctypes.c_size_t(4 * K), access), -1)
		    equal(ctypes.get_errno(), errno.EACCES)
	EOF
}

@test "undoing a batch leaves alone a file that has taken one of its names" {
	needs_root
	stored slow $((3 * M))
	faulty_store
	mount_fs ram0,ram1 -o "ram0.size=4M,ram0.uid=$OWNER,ram1.size=1M,ram1.store=$STORE"
	cd "$DEV"
	mkdir -m 1777 buffers/sticky
	# The batch waits while this mirror is flushed to make room.
	ctl map regions/old from=../ram1/buffers/slow
	poke 0 changed regions/old
	put ../ram1/ctl 'evict buffers'
	printf '%s\n' begin 'alloc buffers/sticky/'{f,other}' size=1' \
		'map regions/new from=../ram1/buffers/slow policy=manual' 'alloc nowhere/x size=1' \
		end >"$T/batch"
	fault hold-read hold-write
	spawn as_user "$OWNER" dd if="$T/batch" of=ctl status=none
	eventually store_is_waiting
	as_user "$OWNER" rm buffers/sticky/f
	as_user "$GUEST" put buffers/sticky/f precious
	fault
	refute wait $!
	assert "$(ls buffers/sticky)" = f
}
