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
	py any_name
}

@test "a long listing shows each entry once, even while entries are removed" {
	py long_listing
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
	py rename_directory
}

@test "renameat2 exchanges, or refuses to replace" {
	echo file >f
	mkdir d
	echo inner >d/g
	py renameat2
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
	py unlinked_file
}

@test "named pipes and sockets work" {
	mkfifo pipe
	spawn put pipe through
	assert "$(cat pipe)" = through
	wait $!
	py pipes_and_sockets
	assert -S socket
}

@test "racing creations, renames and removals leave a sound tree" {
	py race
}

@test "an offset in a listing holds in any open, while names come and go" {
	tool listing . "$SEED"
}

@test "so it does in a listing that the kernel remembers" {
	[[ $ACCESS != tmpfs ]] || skip "needs metadata_ttl"
	unmount_fs
	if [[ -n ${STORED-} ]]; then mount_store metadata_ttl=600; else mount_ram metadata_ttl=600; fi
	cd buffers
	tool listing . "$SEED"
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
