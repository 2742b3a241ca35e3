# shellcheck shell=bash
# On top of the kit for mounts. With SOAK set, the sizes are the full ones.

[[ -z ${SOAK-} ]] || : "${TEST_TIMEOUT:=7200}" "${PATIENCE:=1200}"

load ../../common/helpers

# grow SCENARIO root|user [--store]: runs that scenario of tools/growth.py, and shows its figures.
grow() {
	local as=() figures
	[[ $2 == user ]] || needs_root
	# Thousands of syncs are quicker there.
	((EUID != 0)) || mount -t tmpfs -o mode=755,nr_inodes=0 tmpfs "$STORE"
	# The user may be unable to reach this tree.
	cp "$DEVMEMFS" "$BATS_TEST_DIRNAME"/{tools/*.py,../safety/tools/rig.py} "$TOOLS/prelude.py" "$T"
	if ((EUID == 0)) && [[ $2 == user ]]; then
		needs_fuse_user
		chown -R "$NOBODY:$NOBODY" "$T"
		as=(unshare --mount "$TOOLS/as-fuse-user" "$NOBODY")
	fi
	figures=$(BUILD=$T PATIENCE=$PATIENCE "${as[@]}" "$PYTHON" -BS "$T/growth.py" "$1" "${@:3}" \
		${SOAK:+--full} 3>&- 4>&-) || return
	[[ -z $figures ]] || echo "$figures" >&3
}
