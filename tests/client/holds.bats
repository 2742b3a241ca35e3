#!/usr/bin/env bats
# Holds of ranges, where one kind of memory shows it, and the limit on what a user holds.

load helpers
PY[-1]=$BATS_TEST_DIRNAME/ranges.py

@test "names opens only the shards that it needs, and refuses a name that is not there" {
	mount_stored
	py shards
}

@test "ranges that attach and sleep side by side on a full device always have the file's bytes" {
	stored f $((40 * M))
	mount_stored size=32M
	py race "$(quick_or_long 5 500)"
}

# hold_as UID PATH
hold_as() {
	PYTHON_AS=(setpriv --reuid "$1" --regid "$1" --clear-groups)
	hold "$2"
	PYTHON_AS=()
}

@test "hold_limit caps each ordinary user, but not root, and by default there is none" {
	needs_root
	for name in a b c; do
		stored $name $((4 * M))
	done
	chmod 666 "$STORE"/*
	chmod 1777 "$T"
	mount_stored
	assert "$(info_of hold_limit)" = none
	py_as "$NOBODY" hold_all
	unmount_fs
	mount_stored size=60M,hold_limit=10%
	assert "$(info_of hold_limit)" -eq $((6 * M))
	hold_as "$NOBODY" buffers/a
	py_as "$NOBODY" at_the_limit
	contains "$(<errors)" "EDQUOT attach buffers/b: user $NOBODY holds 4.0 MiB"
	py_as "$STRANGER" within_the_limit
	py hold_all
}

@test "past hold_limit, a direct open of a pinned file holds nothing" {
	needs_access direct
	stored a $((4 * M))
	stored b $((4 * M))
	export NOBODY
	for overdraft in '' 0; do
		mount_stored "access=direct,hold_limit=6M${overdraft:+,overdraft_limit=0}"
		ctl pin buffers
		py direct_opens "$([[ $overdraft ]] && echo copy || echo direct)"
		eventually assert_stat held -eq 0
		py joining_opens "$([[ $overdraft ]] || echo admitted)"
		unmount_fs
	done
}
