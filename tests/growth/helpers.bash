# shellcheck shell=bash
# On top of the kit for mounts. With SOAK set, the sizes are the full ones.

[[ -z ${SOAK-} ]] || : "${TEST_TIMEOUT:=7200}" "${PATIENCE:=1200}"

load ../mount/helpers

# Runs a command as an ordinary user who may open /dev/fuse, in a mount namespace with its own node.
# Its copies of other tests' mounts go first, since they would keep those daemons from ending.
as_fuse_user() {
	mkdir "$T/nodes"
	chown -R "$NOBODY:$NOBODY" "$T"
	# shellcheck disable=SC2016
	unshare --mount --propagation private sh -ec '
		findmnt -rno TARGET | grep /devmemfs-test | grep -vF "$T/" | sort -r |
			xargs -r umount -cil || true
		mount -t tmpfs tmpfs "$T/nodes"
		mknod -m 666 "$T/nodes/fuse" c 10 229
		mount --bind "$T/nodes/fuse" /dev/fuse
		exec setpriv --reuid "$0" --regid "$0" --clear-groups "$@"' "$NOBODY" "$@"
}

# grow SCENARIO root|user [--store]: runs that scenario of tools/growth.py, and shows its figures.
grow() {
	local as=() figures
	[[ $2 == user ]] || needs_root
	if ((EUID == 0)) && [[ $2 == user ]]; then
		getent passwd "$NOBODY" >/dev/null || skip "needs an account with uid $NOBODY"
		[[ -u $(command -v fusermount3) ]] || skip "needs a set-uid fusermount3"
		as=(as_fuse_user)
	fi
	# Thousands of syncs are quicker there.
	((EUID != 0)) || mount -t tmpfs -o mode=755,nr_inodes=0 tmpfs "$STORE"
	# The user may be unable to reach this tree.
	cp "$DEVMEMFS" "$BATS_TEST_DIRNAME"/{tools/*.py,../safety/tools/rig.py} "$T"
	figures=$(BUILD=$T PATIENCE=$PATIENCE "${as[@]}" "$PYTHON" -BS "$T/growth.py" "$1" "${@:3}" \
		${SOAK:+--full} 3>&- 4>&-) || return
	[[ -z $figures ]] || echo "$figures" >&3
}
