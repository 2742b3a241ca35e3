#!/usr/bin/env bats
# A store on which root has no rights of its own, as on NFS with root_squash. The stand-in is a
# daemon without the capabilities that override permissions, which is how a server treats it.

load helpers

ALICE=4141 BOB=$STRANGER TEAM=4242
SQUASHED=(setpriv --bounding-set '-dac_override,-dac_read_search,-fowner,-chown')

# The store is private to Alice, and so is the directory that it is in.
setup() {
	needs_root
	common_setup
	STORE=$T/home/store
	install -d -o "$ALICE" -g "$ALICE" -m 700 "$T/home" "$STORE"
	printf '#!/bin/sh\nexec %s "%s" "$@"\n' "${SQUASHED[*]}" "$DEVMEMFS" >"$T/squashed"
	chmod +x "$T/squashed"
	DEVMEMFS=$T/squashed
	fails_with EACCES "${SQUASHED[@]}" ls "$STORE"
}

# member UID SCRIPT: runs it as that user, with TEAM as a supplementary group.
member() {
	setpriv --reuid "$1" --regid "$1" --groups "$TEAM" sh -ec "$2"
}

@test "where root is squashed, the store's owner writes, renames and removes, with checksums" {
	random_file "$T/f" $((3 * M + 5))
	mount_store
	member "$ALICE" "umask 077; mkdir buffers/d; cp $T/f buffers/d/new; touch -d @1000 buffers/d/new
		setfattr -n user.a -v b buffers/d/new; chgrp $TEAM buffers/d/new; chmod 400 buffers/d/new
		ln buffers/d/new buffers/d/gone; rm buffers/d/gone; mv buffers/d/new buffers/d/f"
	unmount_fs
	cmp "$T/f" "$STORE/d/f"
	assert "$(stat -c %u:%g:%a:%Y "$STORE"/d/*)" = "$ALICE:$TEAM:400:1000"
	is_sealed d/f
	mount_store
	assert "$(ls buffers/d) $(getfattr --only-values -n user.a buffers/d/f)" = 'f b'
	ctl verify buffers
	member "$ALICE" 'chmod 600 buffers/d/f; echo more >>buffers/d/f; sync buffers/d/f'
	member "$ALICE" 'rm -r buffers/d'
	assert -z "$(cat errors; ls "$STORE")"
}

@test "where root is squashed, rights that come from a group or the sticky bit still work" {
	chmod 755 "$STORE"
	install -d -g "$TEAM" -m 2770 "$STORE/team"
	install -d -o "$ALICE" -g "$TEAM" -m 770 "$STORE/team/hers"
	install -o "$ALICE" -g "$TEAM" -m 660 <(echo hers) "$STORE/team/hers/f"
	install -d -o 1 -m 1777 "$STORE/tmp"
	chown 1 "$STORE/team"
	mount_store
	member "$BOB" 'cd buffers; umask 077; mkdir team/hers/his; echo his >team/hers/his/f
		echo his >>team/hers/f; echo moved >tmp/g; mv tmp/g team/hers/his/g; : >tmp/h; rm tmp/h'
	unmount_fs
	assert "$(cd "$STORE/team/hers" && cat f his/* | xargs)" = 'hers his his moved'
	assert "$(stat -c %u "$STORE"/team/hers/{f,his/f} | xargs)" = "$ALICE $BOB"
}

@test "where root is squashed, no user gains a right, and root creates and gives away nothing" {
	chmod 755 "$STORE"
	install -o "$ALICE" -m 644 <(echo hers) "$STORE/f"
	mount_store
	for attempt in 'echo his >buffers/f' 'echo his >buffers/g' 'rm -f buffers/f'; do
		fails_with EACCES member "$BOB" "$attempt"
	done
	fails_with EACCES touch buffers/g
	fails_with EPERM chown "$BOB" buffers/f
	assert "$(cd "$STORE" && grep . ./* -H)" = ./f:hers
	# Every thread is itself again.
	assert "$(grep -hE '^(Uid|Gid|Groups):' "/proc/$DAEMON"/task/*/status | sort -u)" = \
		"$(grep -E '^(Uid|Gid|Groups):' /proc/self/status | sort)"
}

@test "where root is squashed, a conflict is saved" {
	install -o "$ALICE" -m 600 <(echo old) "$STORE/f"
	mount_store
	member "$ALICE" 'echo ours >>buffers/f'
	echo theirs >"$STORE/f"
	assert "$(<buffers/f)" = theirs
	assert "$(xargs <"$STORE/f.conflict-1")" = 'old ours'
}

@test "doctor says that root is squashed, and what that costs" {
	chmod 755 "$T/home" "$STORE"
	contains "$("${SQUASHED[@]}" "$BUILD/devmemctl" doctor "$STORE")" 'note root' "each file's owner"
	refute grep squashed <("$BUILD/devmemctl" doctor "$STORE")
	chown 0 "$STORE"
	chmod 555 "$STORE"
	contains "$("${SQUASHED[@]}" "$BUILD/devmemctl" doctor "$STORE")" 'warn root' 'no checksums'
}
