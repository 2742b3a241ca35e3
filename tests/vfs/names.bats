#!/usr/bin/env bats
# variants: ACCESS=direct,copy,cached STORED=,1

load posix

@test "directories nest, count their links, and go only when empty" {
	mkdir -p a/b a/c
	echo x >a/b/f
	assert "$(stat -c %h a)" -eq 4
	assert "$(find a | sort | xargs)" = 'a a/b a/b/f a/c'
	fails_with EEXIST mkdir a/b
	fails_with ENOTEMPTY rmdir a/b
	fails_with ENOTDIR mkdir a/b/f/g
	fails_with EISDIR unlink a/c
	rmdir a/c
	assert "$(stat -c %h a)" -eq 3
	rm -r a
	assert -z "$(ls -A)"
}

@test "a name is any 255 bytes" {
	py <<-'EOF'
		names = [b"a b", b"-", b"\n", b"\xff\xfe", "é".encode(), b"ctl", b"#'\"\\", b"x" * 255]
		for name in names:
		    spit(name, name)
		equal(sorted(os.listdir(b".")), sorted(names))
		equal([slurp(name) for name in names], names)
		with fails_with("ENAMETOOLONG"):
		    spit("x" * 256, b"")
	EOF
}

@test "a long listing shows each entry once, even while entries are removed" {
	py <<-'EOF'
		names = sorted(f"{i:04}" + "x" * (i % 200) for i in range(500))
		for name in names:
		    spit(name, b"")
		equal(sorted(os.listdir()), names)
		seen = []
		for entry in os.scandir():
		    equal(entry.inode(), os.lstat(entry).st_ino)
		    seen.append(entry.name)
		    os.unlink(entry)
		equal(sorted(seen), names)
		equal(os.listdir(), [])
	EOF
}

@test "rename replaces a file, whose readers keep the old one" {
	echo old >f
	echo new >g
	inode=$(stat -c %i g)
	exec {fd}<f
	mv g f
	assert "$(cat f)" = new
	assert "$(cat <&$fd)" = old
	assert "$(stat -c %i f)" = "$inode"
	assert ! -e g
	exec {fd}<&-
}

@test "rename moves a directory with open files in it, and refuses the impossible" {
	mkdir -p a/b full/x empty
	py <<-'EOF'
		fd = os.open("a/b/f", os.O_RDWR | os.O_CREAT)
		os.write(fd, b"before ")
		with fails_with("ENOTEMPTY"):
		    os.rename("a", "full")
		with fails_with("EINVAL"):
		    os.rename("a", "a/b/c")
		with fails_with("EISDIR"):
		    os.rename("a/b/f", "empty")
		os.rename("a", "empty")
		os.rename("empty/b", "full/b")
		os.write(fd, b"after")
		os.fsync(fd)
		equal(slurp("full/b/f"), b"before after")
		equal((os.stat("full").st_nlink, os.stat("empty").st_nlink), (4, 2))
	EOF
}

@test "renameat2 exchanges, or refuses to replace" {
	echo file >f
	mkdir d
	echo inner >d/g
	py <<-'EOF'
		libc = ctypes.CDLL(None, use_errno=True)
		AT_FDCWD, NOREPLACE, EXCHANGE = -100, 1, 2
		equal(libc.renameat2(AT_FDCWD, b"f", AT_FDCWD, b"d/g", NOREPLACE), -1)
		equal(ctypes.get_errno(), errno.EEXIST)
		equal(libc.renameat2(AT_FDCWD, b"f", AT_FDCWD, b"d", EXCHANGE), 0)
	EOF
	assert "$(cat d f/g | xargs)" = 'file inner'
}

@test "hard links are one file, which outlives its first name" {
	mkdir d
	echo one >f
	ln f d/g
	echo two >>d/g
	assert f -ef d/g
	assert "$(stat -c %h f)" -eq 2
	assert "$(xargs <f)" = 'one two'
	rm f
	assert "$(stat -c %h d/g)" -eq 1
	echo three >>d/g
	sync d/g
	assert "$(xargs <d/g)" = 'one two three'
}

@test "symbolic links keep their text, and may dangle or loop" {
	mkdir d
	echo data >f
	ln -s ../f d/link
	ln -s /no/such/file dangling
	ln -s loop loop
	assert "$(cat d/link)" = data
	assert "$(readlink dangling)" = /no/such/file
	assert "$(stat -c '%F %s' d/link)" = 'symbolic link 4'
	fails_with ENOENT cat dangling
	fails_with ELOOP cat loop
	rm d/link
	assert -f f
}

@test "an unlinked file works until it is closed, apart from its successor" {
	py <<-'EOF'
		data = os.urandom(6 * M)
		fd = os.open("f", os.O_RDWR | os.O_CREAT)
		os.write(fd, data[:M])
		os.unlink("f")
		equal(os.listdir(), [])
		spit("f", b"successor")
		os.write(fd, data[M:])
		os.fsync(fd)
		os.fchmod(fd, 0o600)
		os.ftruncate(fd, 5 * M)
		equal(os.fstat(fd).st_nlink, 0)
		equal(os.pread(fd, 6 * M, 0), data[:5 * M])
		equal(slurp(f"/proc/self/fd/{fd}"), data[:5 * M])
		equal(slurp("f"), b"successor")
	EOF
}

@test "named pipes and sockets work" {
	mkfifo pipe
	spawn put pipe through
	assert "$(cat pipe)" = through
	wait $!
	py <<-'EOF'
		import socket
		server = socket.socket(socket.AF_UNIX)
		server.bind("socket")
		server.listen()
		socket.socket(socket.AF_UNIX).connect("socket")
	EOF
	assert -S socket
}

@test "racing creations, renames and removals leave a sound tree" {
	py <<-'EOF'
		def churn(n):
		    os.mkdir(f"d{n}")
		    for i in range(15):
		        spit(f"d{n}/new", bytes([n]) * 5000)
		        os.rename(f"d{n}/new", "shared")
		        data = slurp("shared")
		        equal(data, data[:1] * 5000)
		    os.rmdir(f"d{n}")
		in_parallel(lambda n=n: churn(n) for n in range(4))
		equal(os.listdir(), ["shared"])
	EOF
}

@test "an offset in a listing holds in any open, while names come and go" {
	"$PYTHON" -BS "$BATS_TEST_DIRNAME/tools/listing.py" . "${SEED:-1}"
}

@test "O_TMPFILE makes a file with no name, which can be given one" {
	kernel_at_least 6 1 || skip "needs Linux 6.1"
	"$PYTHON" -BS "$TOOLS/tmpfile.py"
	assert "$(stat -c '%a %h' linked)" = '640 1'
	if [[ -n ${STORED-} ]]; then
		ctl evict buffers/linked
		cmp "$T/expected" "$T/store/linked"
		ctl verify buffers/linked
		assert -z "$(cat "$DEV/errors")"
	fi
	cmp "$T/expected" linked
	rm linked
	[[ $ACCESS == tmpfs ]] || eventually assert_stat used -eq 0
}
