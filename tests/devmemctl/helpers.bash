# shellcheck shell=bash
# What devmemctl's tests share. Without a path, it sees only the test's own mounts.

# shellcheck source=../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../common/helpers.bash"

cli_setup() {
	common_setup
	export PATH=$BUILD:$PATH DEVMEMCTL_ROOT=$T
	unset NO_COLOR COLUMNS
	# Starting the machine's own OpenCL drivers is slow, and none of doctor's doing.
	export OCL_ICD_VENDORS=$T/none
}

setup() { cli_setup; }

# exits STATUS PIECE ARGUMENT...: devmemctl ends with that status, and PIECE in what it prints.
exits() {
	exits_with "$1" "$2" devmemctl "${@:3}"
}

# json_is FILTER ARGUMENT...: the filter is true of what devmemctl --json prints, whatever its status.
json_is() {
	local said
	needs_program jq
	said=$(devmemctl --json "${@:2}") || true
	jq -e "$1" <<<"$said" >/dev/null || fail "not true: $1: $said"
}

# guest ARGUMENT...: devmemctl as an ordinary user, who may not be able to reach the build.
guest() {
	[[ -d $T/bin ]] || install -D -t "$T/bin" "$BUILD/devmemctl" "$BUILD/libdevmemfs.so.0"
	as_user "$NOBODY" "$T/bin/devmemctl" "$@"
}

# contained DIRECTORY COMMAND...: runs it where $T/inside is that directory, read-only, and the
# mount itself is out of reach.
contained() {
	needs_root
	mkdir -p "$T/inside"
	# shellcheck disable=SC2016
	unshare --mount sh -ec 'mount --bind -o ro "$1" "$T/inside"; cd "$T/inside"
		mount -t tmpfs tmpfs "$MNT"; shift; exec "$@"' sh "$@"
}
