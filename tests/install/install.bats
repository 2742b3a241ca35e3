#!/usr/bin/env bats
# make install and make uninstall.

load helpers

@test "a system-wide install puts the helpers in /sbin, whatever the prefix" {
	for prefix in /usr /usr/local /usr/local/; do
		make_here install PREFIX=$prefix DESTDIR="$T/stage"
		for name in mount mount.fuse umount umount.fuse; do
			assert -x "$T/stage/sbin/$name.devmemfs"
		done
		assert -x "$T/stage$prefix/bin/devmemfs"
		rm -r "$T/stage"
	done
}

@test "an install to a private prefix writes nothing outside it, and says what that costs" {
	exits_with 0 HELPERDIR=/sbin make_here install PREFIX=/home/me/.local DESTDIR="$T/stage"
	assert -x "$T/stage/home/me/.local/sbin/mount.devmemfs"
	refute grep -v '^home/me/\.local/' <(files_under "$T/stage")
}

@test "HELPERDIR moves the helpers" {
	make_here install PREFIX=/opt/devmemfs HELPERDIR=/usr/sbin DESTDIR="$T/stage"
	assert -x "$T/stage/usr/sbin/umount.fuse.devmemfs"
	assert ! -e "$T/stage/opt/devmemfs/sbin"
}

@test "staged scripts and links do not name DESTDIR" {
	make_here install DESTDIR="$T/stage"
	refute grep -rIF "$T" "$T/stage"
	assert -z "$(find "$T/stage" -lname "$T/*")"
}

@test "uninstall removes all that install wrote, and nothing else" {
	mkdir -p "$T/stage/sbin"
	touch "$T/stage/sbin/mount.other"
	for prefix in /usr/local /opt/devmemfs; do
		make_here install PREFIX=$prefix DESTDIR="$T/stage"
		make_here install PREFIX=$prefix DESTDIR="$T/stage"
		make_here uninstall PREFIX=$prefix DESTDIR="$T/stage"
		assert "$(files_under "$T/stage")" = sbin/mount.other
	done
}

@test "helpers in a private prefix run that prefix's daemon" {
	make_here install PREFIX="$T/prefix"
	"$T/prefix/sbin/mount.devmemfs" ram0 "$MNT" -n -o size=8M 3>&- 4>&-
	DAEMON=$(info_of pid)
	track "$DAEMON"
	assert "$(readlink "/proc/$DAEMON/exe")" = "$T/prefix/bin/devmemfs"
	"$T/prefix/sbin/umount.devmemfs" "$MNT"
	is_gone "$DAEMON"

	rm "$T/prefix/bin/devmemfs"
	exits_with 2 'is missing' "$T/prefix/sbin/mount.devmemfs" ram0 "$MNT"
}
