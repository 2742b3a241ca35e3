#!/usr/bin/env bats
# metadata_ttl: what the kernel remembers, and what it must not.

load ../common/helpers

# A file is remembered only once it has been unchanged for a second.
settle() {
	sleep 1.1
}

size_of() {
	stat -c %s "$@"
}

# remembering TTL NAME...: mounts a store of such files, which all say "old", and looks at each.
remembering() {
	local name
	for name in "${@:2}"; do
		mkdir -p "$(dirname "$STORE/$name")"
		echo old >"$STORE/$name"
	done
	mount_store "metadata_ttl=$1"
	settle
	(cd buffers && cat "${@:2}" && stat "${@:2}" && ls -R && stat .) >/dev/null
}

replace() {
	echo "$2" >"$STORE/new" && mv "$STORE/new" "$STORE/$1"
}

@test "names, misses, attributes and listings are remembered" {
	remembering 600 removed grown
	refute test -e buffers/made
	rm "$STORE/removed"
	echo more >>"$STORE/grown"
	touch "$STORE/made"
	settle
	assert "$(size_of buffers/removed buffers/grown | xargs)" = '4 4'
	refute test -e buffers/made
	assert "$(echo buffers/*)" = 'buffers/grown buffers/removed'
}

@test "each of them expires, a listing also for a directory that stays open" {
	remembering 1 removed grown open/a
	py expiry
}

@test "an open gets the store's present file" {
	ln -s v1 "$STORE/link"
	remembering 600 replaced rewritten same-times grown removed d/f v1/f v2/f
	cat buffers/link/f
	replace replaced 'quite new'
	echo n >"$STORE/rewritten"
	cp -p "$STORE/same-times" "$T/times"
	echo new >"$STORE/same-times" && touch -r "$T/times" "$STORE/same-times"
	echo more >>"$STORE/grown"
	rm "$STORE/removed"
	mv "$STORE/d" "$STORE/e" && mkdir "$STORE/d" && echo other >"$STORE/d/f"
	echo second >"$STORE/v2/f" && ln -sfn v2 "$STORE/link"
	py present_files
	fails_with ENOENT cat buffers/removed
	refute test -e buffers/removed
}

@test "so it does while the old file is open, and after a command has seen the change" {
	remembering 600 replaced moved seen rotated
	py present_files_beside_old
}

@test "an open sees a right that the store has withdrawn from the file" {
	needs_root
	remembering 600 f
	as_user "$NOBODY" cat buffers/f
	chmod 600 "$STORE/f"
	fails_with EACCES as_user "$NOBODY" cat buffers/f
}

@test "O_CREAT opens a file that the store has gained since a miss" {
	remembering 600 f
	refute test -e buffers/late
	echo theirs >"$STORE/late"
	echo ours >>buffers/late
	assert "$(xargs <buffers/late)" = 'theirs ours'
}

@test "a name that a command makes shows at once" {
	remembering 600 d/f
	py made_by_commands
	# The kernel locks the directory for this, and could not forget the name meanwhile.
	fails_with EINVAL xctl buffers/d alloc other size=4K
}

@test "times that change behind the kernel show at once" {
	remembering 600 viewed discarded mapped
	ctl view regions/v from=buffers/viewed
	before=$(stat -c %.9Y buffers/*)
	poke 0 new regions/v
	ctl unmap buffers/discarded discard
	py write_mapping
	assert -z "$(stat -c %.9Y buffers/* | grep -Fx "$before")"
}

@test "a listing follows changes through the mount, beside a reader that is half-way" {
	mkdir "$STORE/d"
	(cd "$STORE/d" && seq -f 'a-name-that-takes-some-room-in-a-listing-%g' 2000 | xargs touch)
	remembering 600 f
	py listing_beside_reader
}

# Ten files in each of three directories, for a Python program.
with_three_directories() {
	mkdir "$STORE"/{a,b,c}
	touch "$STORE"/{a,b,c}/{0..9}
	mount_store metadata_ttl=600
	settle
	py "$@"
}

@test "whoever looks at what it lists gets attributes with the next listing" {
	with_three_directories attributes_come_with_listing
}

@test "a plain listing looks nothing up" {
	with_three_directories plain_listing
}

@test "no part of a remembered path costs a request, not even the mount point" {
	remembering 600 d/f
	requests() { value_of syscr: "/proc/$DAEMON/io"; }
	before=$(requests)
	seq 5000 | sed "s|.*|$DEV/buffers/d/f|" | xargs stat -c %s >/dev/null
	assert $(($(requests) - before)) -lt 1000
}

@test "a remembered file that gains a link opens for callers that the daemon cannot tell apart" {
	needs_root
	printf '#!/bin/bash\nexec unshare -pf --kill-child %q "$@"\n' "$DEVMEMFS" >"$T/apart"
	chmod +x "$T/apart"
	DEVMEMFS=$T/apart remembering 600 f
	ln buffers/f buffers/g
	py open_at_once
}
