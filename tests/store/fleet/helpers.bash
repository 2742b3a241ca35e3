# shellcheck shell=bash
# Machines that share a store. Each is a GlusterFS client with a devmemfs mount of its own. The
# server and the clients talk in a network namespace that has only loopback.

# shellcheck source=../../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../../common/helpers.bash"
FLEET=$(cd "${BASH_SOURCE[0]%/*}" && pwd)

# Not before it has its namespace, so that no client can start outside it.
is_listening() {
	[[ ! /proc/$SERVER/ns/net -ef /proc/$$/ns/net ]] &&
		[[ $(nsenter --net --target "$SERVER" ss -Hltn) == *127.0.0.1:24010* ]]
}

start_server() {
	needs_root
	needs_program glusterfsd
	needs_program glusterfs
	needs_program ip
	unshare --net true 2>/dev/null || skip "needs network namespaces"
	mkdir "$T/brick"
	setfattr -n trusted.probe "$T/brick" 2>/dev/null || skip "needs trusted xattrs in $T"
	sed "s|@BRICK@|$T/brick|" "$FLEET/server.vol" >"$T/server.vol"
	spawn unshare --net sh -c 'ip link set lo up && exec "$@"' sh \
		glusterfsd --no-daemon -f "$T/server.vol" -l "$T/server.log"
	SERVER=$!
	disown
	eventually is_listening
}

# on MACHINE [COMMAND...]: makes the helpers mean that machine, for one command or from now on.
on() {
	if (($# > 1)); then
		STORE=$T/$1.store MNT=$T/$1 DEV=$T/$1/ram0 "${@:2}"
	else
		STORE=$T/$1.store MNT=$T/$1 DEV=$T/$1/ram0
	fi
}

# connect MACHINE [OPTION...]: mounts the volume at $T/MACHINE.store.
connect() {
	mkdir "$T/$1.store" "$T/$1"
	spawn nsenter --net --target "$SERVER" glusterfs --no-daemon -f "$FLEET/client.vol" \
		-l "$T/$1.log" "${@:2}" "$T/$1.store"
	disown
	eventually is_mounted "$T/$1.store"
	eventually ls "$T/$1.store"
}

# One writer, and readers: `cached` has GlusterFS's defaults, `exact` the settings in docs/fleet.md.
# $W, $CACHED and $EXACT are their buffers/.
start_fleet() {
	READERS=(cached exact)
	start_server
	connect writer
	connect cached
	connect exact --xlator-option md-cache.pass-through=on --xlator-option open-behind.pass-through=on
	on writer mount_store
	on cached mount_store "readonly,page_size=256K${1:+,$1}"
	on exact mount_store "readonly,page_size=256K${1:+,$1}"
	W=$T/writer/ram0/buffers CACHED=$T/cached/ram0/buffers EXACT=$T/exact/ram0/buffers
	export W CACHED EXACT
	cd "$T" || return
}

# publish NAME SIZE: a new version, of which $T/NAME is a copy.
publish() {
	random_file "$T/$1" "$2"
	cp "$T/$1" "$W/.$1.new"
	mv "$W/.$1.new" "$W/$1"
}

# is_sealed PATH: the store has checksums for the file at PATH in it.
is_sealed() {
	[[ $(find "$STORE/.devmemfs" -name "$(stat -c %i "$STORE/$1")" -size +0) ]]
}

no_alarm_was_raised() {
	assert_stat checksum_errors -eq 0
	refute grep -E 'EIO|conflict' "$DEV/errors"
}

# agrees_with_plain_files SEED DIRECTORY: runs the model test. DIRECTORY has the store's files.
agrees_with_plain_files() {
	mount_store size=1M,page_size=64K
	file_model "$1" 300 $((700 * K)) "$STORE"
	no_alarm_was_raised
	unmount_fs
	diff -r -x .devmemfs "$T/plain" "$2"
}

# The 64 clients of tests/promises/load, which also remove and replace files that are in use.
survives_the_race() {
	mount_store size=6M,page_size=128K,pin_limit=90%,commit_interval=1
	mkdir "$T/plain"
	"$BUILD/tests/promises/load/race" "$SEED" "$(quick_or_long 2000 50000)" $((480 * K)) "$DEV" \
		"$T/plain" "$STORE" 3>&- 4>&- || fail "$(grep -E 'EIO|ESTALE' errors)"
	ctl_write 'cancel\ncommit buffers\n'
	refute grep -E 'EIO|conflict' "$T/log"
	diff -r -x brawl "$T/plain" buffers
	diff -r -x brawl -x .devmemfs -x '.fuse_hidden*' "$T/plain" "$STORE"
}

# quirky_store QUIRK...: a quirk is a fault that is in force from the start.
quirky_store() {
	faulty_store "$@"
}
