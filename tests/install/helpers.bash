# shellcheck shell=bash disable=SC2034
# What the tests here share, beyond those of mounts.

# shellcheck source=../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../common/helpers.bash"

needs_sandbox() {
	[[ -n ${SANDBOXED-} ]] || skip "needs root, overlayfs and tests/install/sandbox"
}

# mount8 ARGUMENT...: mount(8), which must put a mount on $MNT. Leaves its pid in $DAEMON.
mount8() {
	mount "$@" 3>&- 4>&- || return
	DAEMON=$(info_of pid)
	track "$DAEMON"
}

# mount8_store [OPTIONS]: ram0 over $STORE, with no write-back timer.
mount8_store() {
	mount8 -t devmemfs ram0 "$MNT" -o "size=64M,store=$STORE,commit_interval=0${1:+,$1}"
}

# dirty_file PATH: writes $T/data there.
dirty_file() {
	[[ -e $T/data ]] || random_file "$T/data" $((3 * M))
	cp "$T/data" "$1"
}

# make_here ARGUMENT...
make_here() {
	env -u MAKEFLAGS make -s -C "$SOURCE" BUILD="$BUILD" "$@"
}

# files_under DIRECTORY
files_under() {
	find "$1" ! -type d -printf '%P\n' | sort
}

# deploying LANGUAGE: the examples of docs/deploying.md, with this test's paths in them.
deploying() {
	blocks "$1" deploying.md | sed "s|/mnt/devmem|$MNT|g; s|/srv/models|$STORE|g"
}
