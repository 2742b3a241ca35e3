#!/usr/bin/env bats
# Nobody is told a name that they could not list. Every such name here has "secret" in it.

load helpers

# A file in each of four directories: for everyone, for the team, to search only, and for root.
furnish() {
	needs_root
	mkdir "$STORE"/{open,team,blind,closed}
	chgrp "$TEAM" "$STORE/team"
	chmod 750 "$STORE/team"
	chmod 711 "$STORE/blind"
	chmod 700 "$STORE/closed"
	FILES=(open/plain team/secret blind/secret closed/secret)
	for name in "${FILES[@]}"; do
		random_file "$STORE/$name" $((64 * K))
	done
}

# is_discreet FILE: it has a line about each of the four files, with names for the right readers.
is_discreet() {
	local all alone member stranger
	all=$(cat "$1") alone=$(as_user "$OWNER" cat "$1")
	member=$(as_member "$OWNER" cat "$1") stranger=$(as_member "$GUEST" cat "$1")
	contains "$all" "${FILES[@]}" &&
		contains "$alone" buffers/open/plain && lacks "$alone" secret &&
		contains "$member" buffers/team/secret &&
		lacks "$(grep -v buffers/team/ <<<"$member")" secret &&
		lacks "$stranger" buffers && assert "$(wc -l <<<"$stranger")" -eq "$(wc -l <<<"$all")"
}

@test "clients shows the owner only the paths that the owner may list, and a guest none" {
	furnish
	mount_stored "uid=$OWNER"
	for name in "${FILES[@]}"; do
		hold "buffers/$name"
	done
	is_discreet clients
	# A removed file keeps its last name, also when its directory has gone.
	rm -r buffers/closed
	lacks "$(as_user "$OWNER" cat clients)" secret
}

@test "jobs does the same, and shows a guest their own" {
	furnish
	faulty_store
	mount_stored "uid=$OWNER"
	fault hold-read
	for name in "${FILES[@]}"; do
		ctl prefetch "buffers/$name" async
	done
	is_discreet jobs
	py_as "$GUEST" prefetch_in_background
	assert "$(as_user "$GUEST" grep -c path=buffers/open/plain jobs)" -eq 1
	fault
}

@test "errors does the same for failed jobs, and wait gives others the errno alone" {
	furnish
	mount_stored "uid=$OWNER,pin_limit=4K"
	for name in "${FILES[@]}"; do
		ctl pin "buffers/$name" async
		fails_with EDQUOT ctl wait "buffers/$name"
	done
	fails_with EDQUOT as_user "$OWNER" ctl wait
	is_discreet errors
}

@test "errors does the same for the daemon's own failures, even once their directories change" {
	furnish
	mount_stored "uid=$OWNER"
	for name in "${FILES[@]}"; do
		poke 0 ours "buffers/$name"
		echo theirs >"$STORE/$name"
		cat "buffers/$name" >/dev/null
	done
	is_discreet errors
	rm -r buffers/blind
	mkdir buffers/blind buffers/team/secret-directory
	poke 0 ours buffers/team/secret-directory/f
	echo theirs >"$STORE/team/secret-directory/f"
	cat buffers/team/secret-directory/f >/dev/null
	mv buffers/team/secret-directory buffers/published
	lacks "$(as_user "$OWNER" cat errors)" secret
}

@test "the owner is shown a sentence that only looks as if it named another file" {
	furnish
	mount_stored "uid=$OWNER"
	poke 0 ours buffers/open/regions:1
	echo theirs >"$STORE/open/regions:1"
	cat buffers/open/regions:1 >/dev/null
	contains "$(as_user "$OWNER" cat errors)" buffers/open/regions:1 "$(<errors)"
}

@test "what one user typed is not shown to the owner, nor a name from inside a job's tree" {
	furnish
	faulty_store
	mount_stored "uid=$OWNER"
	fails_with ENOENT ctl pin buffers/closed/secret-typo
	fails_with EINVAL ctl frobnicate buffers/closed/secret
	fails_with EINVAL xctl buffers/closed/secret frobnicate
	ctl verify buffers/closed
	fault fail-read
	ctl prefetch buffers/closed async
	fails_with EIO ctl wait
	assert "$(grep -c secret errors)" -eq 6
	lacks "$(as_user "$OWNER" cat errors)" secret
}

@test "a command on the whole device does not name the closed file that stops it" {
	furnish
	chmod 600 "$STORE/closed/secret"
	mount_stored "uid=$OWNER"
	ctl pin buffers/closed/secret
	py_as "$OWNER" whole_device
	lacks "$(as_user "$OWNER" cat errors)" secret
	fails_with EBUSY ctl evict buffers
	contains "$(last_error)" buffers/closed/secret
}

@test "a full device does not name the file that it cannot evict" {
	needs_root
	faulty_store
	mkdir -m 700 "$STORE/closed"
	random_file "$STORE/wanted" "$M"
	mount_stored size=1M,page_size=64K
	random_file buffers/closed/secret "$M"
	fault fail-write
	py_as "$GUEST" full_device
	lacks "$(as_user "$GUEST" cat errors)" secret
	fault
}

@test "a file's other name, in a closed directory, is not told to those who use the open one" {
	needs_root
	mount_device "uid=$OWNER"
	mkdir -m 700 buffers/closed
	mkdir -m 777 buffers/open
	head -c 64K /dev/zero >buffers/open/f
	ln buffers/open/f buffers/closed/secret
	ctl view regions/v from=buffers/open/f
	fails_with ENOTDIR as_user "$OWNER" ctl prefetch buffers/open/f/x
	fails_with EACCES as_user "$OWNER" ctl map regions/m from=buffers/open/f
	py_as "$OWNER" other_name
	contains "$(as_user "$OWNER" cat errors)" 'a region refers to it'
	lacks "$(as_user "$OWNER" cat errors)" secret
}

@test "a region is private if its source's name is, since it tells that name" {
	furnish
	mount_stored
	for name in "${FILES[@]}"; do
		ctl view "regions/view-${name%/*}" "from=buffers/$name"
		ctl map "regions/mirror-${name%/*}" "from=buffers/$name"
	done
	for kind in view mirror; do
		contains "$(as_user "$GUEST" attr source regions/$kind-open)" open/plain
		for name in team blind closed; do
			fails_with EACCES as_user "$GUEST" attr source regions/$kind-$name
		done
	done
}

@test "a directory's sums count nothing that the reader could not list" {
	furnish
	ln -s ../closed/secret "$STORE/open/link"
	mount_stored
	ctl prefetch buffers
	assert_attr resident buffers/open -eq $((128 * K))
	assert "$(as_user "$GUEST" attr resident buffers/open)" -eq $((64 * K))
	assert "$(as_member "$GUEST" attr resident buffers/team)" -eq $((64 * K))
	for path in "$MNT" . buffers buffers/{team,blind,closed}; do
		fails_with EACCES as_user "$GUEST" attr resident "$path"
	done
}
