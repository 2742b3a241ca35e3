#!/usr/bin/env bats
# The daemon is root, and does in the store only what the user who asked could have done.

load helpers

@test "whatever a user makes is that user's in the store, also once it is written back" {
	needs_root
	chmod 1777 "$STORE"
	install -d -g "$TEAM" -m 2777 "$STORE/team"
	mount_stored
	scene <<-'EOF'
		makers = {
		    "file": lambda path: spit(path, b"data"),
		    "buffer": lambda path: devmemfs.alloc(path, 1),
		    "node": os.mknod,
		    "fifo": os.mkfifo,
		    "directory": os.mkdir,
		    "link": lambda path: os.symlink("file", path),
		}
		for directory, group in (".", GUEST), ("team", TEAM):
		    for name, make in makers.items():
		        with acting(GUEST):
		            make(f"buffers/{directory}/{name}")
		        ctl("commit .")
		        status = os.lstat(f"{STORE}/{directory}/{name}")
		        equal((name, status.st_uid, status.st_gid), (name, GUEST, group))
		# The threads that lent the guest's ids have their own again.
		for number in range(32):
		    os.mkdir(f"buffers/{number}")
		    equal(os.stat(f"{STORE}/{number}")[4:6], (0, 0))
	EOF
}

@test "no file is born set-gid to a group that its maker is not in" {
	needs_root
	install -d -g "$TEAM" -m 2777 "$STORE" "$STORE/team"
	mount_stored "gid=$GUEST"
	client_as "$GUEST" <<-'EOF'
		for name in "f", "team/f":
		    os.close(os.open(f"buffers/{name}", os.O_CREAT, 0o2755))
		    os.mknod(f"buffers/{name}-node", 0o102755)
	EOF
	assert "$(identity "$STORE"/{,team/}f{,-node} | xargs -n 1 | sort -u)" = "$GUEST:$TEAM:755"
}

@test "every way for a user to change a file's bytes clears its set-id bits" {
	needs_root
	mount_stored "uid=$OWNER"
	scene <<-'EOF'
		libc = ctypes.CDLL(None)

		def punch(path):
		    fd = os.open(path, os.O_WRONLY)
		    equal(libc.fallocate(fd, 3, ctypes.c_long(0), ctypes.c_long(64 * K)), 0)
		    os.close(fd)

		def copy(path):
		    with open("buffers/plain", "rb") as source, open(path, "r+b") as target:
		        os.copy_file_range(source.fileno(), target.fileno(), 1)

		def write(path):
		    with open(path, "r+b") as file:
		        file.write(b"new")

		def attach(path):
		    with devmemfs.attach(path, True) as buffer:
		        store(buffer, 0, b"new")

		def through(verb, change):
		    def run(path):
		        if verb == "bind":
		            ctl("array regions/r dtype=uint8 extent=256x256")
		        ctl(f"{verb} regions/r from={path}" + " origin=0,0 extent=256x256" * (verb == "bind"))
		        change("regions/r")
		        os.unlink("regions/r")
		    return run

		ways = [write, punch, copy, attach, lambda path: ctl(f"unmap {path} discard")]
		ways += [through(verb, way) for verb in ("view", "map") for way in (write, punch, attach)]
		ways += [through("bind", write)]
		spit("buffers/plain", b"new")
		for number, change in enumerate(ways):
		    spit(f"{STORE}/{number}", b"x" * 64 * K)
		    os.chmod(f"{STORE}/{number}", 0o6777)
		    with acting(OWNER):
		        change(f"buffers/{number}")
		ctl("commit .")
		equal([n for n in range(len(ways)) if os.stat(f"{STORE}/{n}").st_mode != 0o100777], [])
	EOF
}

@test "what a user wrote is not written back into a file that has become set-id in the store" {
	needs_root
	install -o "$GUEST" -g "$GUEST" -m 755 <(echo program) "$STORE/f"
	mount_stored
	scene <<-'EOF'
		with acting(GUEST):
		    fd = os.open("buffers/f", os.O_WRONLY)
		    devmemfs.prefetch(fd)
		os.chown(f"{STORE}/f", 0, 0)
		os.chmod(f"{STORE}/f", 0o4755)
		with acting(GUEST):
		    os.write(fd, b"changed")
		    os.fsync(fd)
	EOF
	assert "$(cat "$STORE/f")" = program
	assert "$(identity "$STORE"/f{,.conflict-1})" = "0:0:4755 $GUEST:$GUEST:600"
}

@test "an old descriptor gives no right that the store has since taken away" {
	needs_root
	install -d -o "$GUEST" "$STORE/d"
	install -o "$GUEST" -m 644 <(echo data) "$STORE/f"
	install -m 4777 <(echo data) "$STORE/set-id"
	mount_stored
	scene <<-'EOF'
		with acting(GUEST):
		    directory, file = (os.open(f"buffers/{name}", os.O_RDONLY) for name in "df")
		    writer = os.open("buffers/set-id", os.O_WRONLY)
		for name in "d", "f", "set-id":
		    os.chown(f"{STORE}/{name}", 0, 0)
		    os.chmod(f"{STORE}/{name}", 0o700)

		def is_refused():
		    try:
		        os.close(os.open(f"/proc/self/fd/{file}", os.O_RDONLY))
		    except PermissionError:
		        return True

		with acting(GUEST):
		    os.write(writer, b"x")
		    equal(failure(devmemfs.prefetch, directory).errno, errno.EACCES)
		    eventually(is_refused)
	EOF
	assert "$(identity "$STORE"/{d,f,set-id})" = '0:0:700 0:0:700 0:0:700'
}

@test "a former owner cannot chmod or chgrp, but a capability over the owner can" {
	needs_root
	mount_stored
	scene <<-'EOF'
		changes = (os.fchmod, 0o4777), (os.fchown, -1, GUEST)
		for make in os.mkdir, os.mknod:
		    for change, *arguments in changes:
		        name = make.__name__ + change.__name__
		        make(f"{STORE}/{name}", 0o755)
		        os.chown(f"{STORE}/{name}", GUEST, GUEST)
		        fd = os.open(f"buffers/{name}", os.O_RDONLY)
		        os.chown(f"{STORE}/{name}", 0, 0)
		        with acting(GUEST):
		            equal(failure(change, fd, *arguments).errno, errno.EPERM)
	EOF
	assert "$(identity "$STORE"/mk* | xargs -n 1 | sort -u)" = 0:0:755
	setpriv --reuid "$GUEST" --inh-caps +fowner --ambient-caps +fowner chmod 700 buffers/mknodfchmod
	assert "$(identity "$STORE/mknodfchmod")" = 0:0:700
}

@test "the owner of a file has no hold on what takes its inode in the store" {
	needs_root
	install -o "$GUEST" <(echo theirs) "$STORE/f"
	mount_stored
	scene <<-'EOF'
		path = f"/proc/self/fd/{os.open('buffers/f', os.O_PATH)}"
		os.chown(f"{STORE}/f", 0, 0)
		spit(f"{STORE}/f", b"root's own")
		with acting(GUEST):
		    for change, *arguments in (os.chmod, 0o4777), (os.setxattr, "user.x", b"x"), (os.truncate, 0):
		        failure(change, path, *arguments)
	EOF
	assert "$(identity "$STORE/f") $(cat "$STORE/f")" = "0:0:755 root's own"
}

@test "a file that is moved to a new file's name in the store is not handed to the creator" {
	needs_root
	chmod 777 "$STORE"
	mount_stored
	local status=0
	scene <<-'EOF' || status=$?
		# fanotify stops the daemon between making the file and looking at it.
		CLASS_CONTENT, MARK_ADD, OPEN_PERM, ON_CHILD, ALLOW = 4, 1, 0x10000, 0x8000000, 1
		libc = ctypes.CDLL(None)

		def swap(events, name):
		    event = os.read(events, 24)
		    os.rename(f"{STORE}/{name}-closed", f"{STORE}/{name}")
		    os.write(events, event[16:20] + ALLOW.to_bytes(4, sys.byteorder))
		    os.close(events)

		makers = {"opened": lambda path: spit(path, b"x"), "allocated": lambda path: devmemfs.alloc(path, M)}
		for name, make in makers.items():
		    spit(f"{STORE}/{name}-closed", b"secret")
		    os.chmod(f"{STORE}/{name}-closed", 0o600)
		    events = libc.fanotify_init(CLASS_CONTENT, os.O_RDONLY)
		    mask = ctypes.c_uint64(OPEN_PERM | ON_CHILD)
		    if events < 0 or libc.fanotify_mark(events, MARK_ADD, mask, -1, STORE.encode()):
		        sys.exit(77)
		    threading.Thread(target=swap, args=(events, name), daemon=True).start()
		    with acting(GUEST):
		        assert failure(make, f"buffers/{name}").errno in (errno.EACCES, errno.EEXIST)
		    ctl("commit .")
		    equal(slurp(f"{STORE}/{name}"), b"secret")
	EOF
	((status != 77)) || skip "needs fanotify's permission events"
	assert "$status" -eq 0
}

@test "links and sticky directories protect others' files as they do in the store" {
	needs_root
	chmod 1777 "$STORE"
	install -m 600 <(echo secret) "$STORE/roots"
	mount_stored "uid=$GUEST,mode=1777"
	mkdir -m 1777 buffers/sticky
	mv buffers/roots buffers/sticky
	as_user "$GUEST" touch buffers/sticky/mine
	fails_with EPERM as_user "$GUEST" mv -f buffers/sticky/{mine,roots}
	fails_with EPERM as_user "$GUEST" mv buffers/sticky/{roots,taken}
	fails_with EEXIST as_user "$GUEST" ctl alloc buffers/sticky/roots size=1
	(($(</proc/sys/fs/protected_hardlinks) == 0)) ||
		fails_with EPERM as_user "$GUEST" ln buffers/sticky/{roots,alias}
	assert "$(cat "$STORE/sticky/roots")" = secret
}

@test "a conflict file is for the old file's owner alone, and is never made through a link" {
	needs_root
	install -o "$GUEST" -g "$TEAM" -m 6775 <(echo data) "$STORE/f"
	ln -s "$T/outside" "$STORE/f.conflict-1"
	mount_stored
	poke 0 ours buffers/f
	echo theirs >"$STORE/f"
	ctl commit buffers
	assert "$(identity "$STORE/f.conflict-2")" = "$GUEST:$TEAM:600"
	refute test -e "$T/outside"
}

@test "no link in the store, and no path, takes a command out of the mount" {
	mkdir "$T/outside" "$STORE/d"
	random_file "$T/outside/f" $((64 * K))
	cp "$T/outside/f" "$T/before"
	ln -s "$T/outside" "$STORE/absolute"
	ln -s ../outside "$STORE/beside-store"
	ln -s ../../../outside "$STORE/beside-mount"
	ln -s "/proc/self/root$T/outside" "$STORE/magic"
	ln -s "$T/outside/new" "$STORE/dangling"
	mount_stored
	ctl array regions/a dtype=uint8 extent=256x256
	for way in buffers/{absolute,beside-store,beside-mount,magic,d/../../../../outside} \
		"$T/outside" "$MNT/../outside"; do
		for line in {prefetch,verify}" $way/f" "unmap $way/f discard" "alloc $way/new size=1" \
			{view,map}" regions/r from=$way/f" \
			"bind regions/a origin=0,0 extent=256x256 from=$way/f"; do
			fails_with ENOENT ctl "$line"
		done
	done
	fails_with EEXIST ctl alloc buffers/dangling size=1
	ctl prefetch buffers
	assert_stat store_read_bytes -eq 0
	assert "$(ls "$T/outside")" = f
	cmp "$T/before" "$T/outside/f"
}

@test "a closed file that is swapped for a link to another is written back to neither" {
	echo untouched | tee "$T/outside" >"$T/linked"
	mount_stored
	echo ours | tee buffers/soft >buffers/hard
	ln -sf "$T/outside" "$STORE/soft"
	ln -f "$T/linked" "$STORE/hard"
	unmount_fs
	assert "$(cat "$T"/{outside,linked} "$STORE"/{soft,hard}.conflict-1 | xargs)" = \
		'untouched untouched ours ours'
}

@test "the checksums' directory cannot be reached, made or replaced through the mount" {
	stored f $((64 * K))
	ln -s .devmemfs "$STORE/link"
	mount_stored
	mkdir buffers/d
	fails_with EPERM mv -T buffers/d buffers/.devmemfs
	fails_with EPERM ln -s d buffers/.devmemfs
	fails_with EPERM ctl alloc buffers/.devmemfs size=1
	ctl verify buffers/f
	eventually test -d "$STORE/.devmemfs/v1"
	for way in buffers/{.devmemfs,link,d/../.devmemfs}; do
		fails_with ENOENT ls "$way/"
		fails_with ENOENT ctl prefetch "$way"
	done
}

@test "checksums are neither written through a link nor kept where another user could forge them" {
	needs_root
	stored f $((64 * K))
	mkdir "$T/outside"
	for plant in "ln -s $T/outside" "install -d -o $GUEST"; do
		$plant "$STORE/.devmemfs"
		mount_stored
		ctl verify buffers/f
		unmount_fs
		assert -z "$(ls "$STORE/.devmemfs/")"
		rm -r "$STORE/.devmemfs"
	done
	mount_stored
	ctl verify buffers/f
	unmount_fs
	chown -R "$GUEST" "$STORE/.devmemfs"
	mount_stored
	ctl verify buffers/f
	contains "$(last_error)" unchecked
}
