# shellcheck shell=bash
# The kit for clients, and a cast: the device's OWNER, a GUEST, and a group that either may join.

# shellcheck source=../../client/helpers.bash
source "${BASH_SOURCE[0]%/*}/../../client/helpers.bash"

OWNER=$NOBODY GUEST=$STRANGER TEAM=4242
export OWNER GUEST TEAM
EXTRA_MODULES+=("$BATS_TEST_DIRNAME/tools/acting.py")

# as_member UID COMMAND...: like as_user, with TEAM as a supplementary group.
as_member() {
	setpriv --reuid "$1" --regid "$1" --groups "$TEAM" \
		bash -c "$(declare -f ctl xctl attr); \"\$@\"" bash "${@:2}"
}

# lacks TEXT PIECE
lacks() {
	[[ $1 != *"$2"* ]] || fail "'$2' is in: $1"
}

# identity PATH...: "UID:GID:MODE" of each, on one line.
identity() {
	stat -c %u:%g:%a "$@" | xargs
}
