#!/usr/bin/env bats
# ./quickstart DIR, on a machine that has the packages.

load helpers

setup() {
	needs_sandbox
	[[ $BUILD == "$SOURCE/build" ]] || skip "quickstart uses build/ alone"
	common_setup
}

quickstart() {
	env -u MAKEFLAGS TMPDIR="$T" "$SOURCE/quickstart" "$@" 3>&- 4>&-
}

@test "quickstart mounts, gives its tour, and leaves a live mount alone the second time" {
	said=$(quickstart 'new dir')
	export DEV="$T/new dir/ram1"
	DAEMON=$(info_of pid)
	track "$DAEMON"
	contains "$said" $'\nsaved\n' 'resident="0"' "pinned $((32 * M))" "umount $T/new\\ dir"
	contains "$(quickstart 'new dir')" 'already mounted'
	assert "$(info_of pid)" = "$DAEMON"
	umount 'new dir'
}

@test "quickstart does not hide a directory's files" {
	touch "$MNT/precious"
	exits_with 1 'not empty' quickstart "$MNT"
	refute is_mounted "$MNT"
}

@test "quickstart refuses options that it does not know" {
	exits_with 1 usage: quickstart --force
	exits_with 1 usage: quickstart one two
}
