#!/usr/bin/env bats
# Stores that lack what a local filesystem has. Each is tests/common/faultfs.c.

load helpers

# Makes the kernel forget the inodes of this one mount that nobody holds.
forget_inodes() {
	needs_root
	mount --internal-only -o remount "$STORE"
}

# restamp NAME: gives the store's one record the times of that file.
restamp() {
	py restamp "$(find "$T/disk/.devmemfs/v1" -type f)" "$STORE/$1"
}

@test "without O_DIRECT, files load and verify, and stay out of the host's page cache" {
	needs_program fincore
	stored f $((4 * M + 5))
	quirky_store no-direct page-cache
	fails_with EINVAL dd if="$STORE/f" iflag=direct count=1
	mount_store
	exec {fd}<buffers/f
	ctl prefetch buffers/f
	cmp "$T/f" - <&$fd
	ctl verify buffers/f
	assert "$(fincore -bno RES "$STORE/f")" -lt "$M"
	exec {fd}<&-
}

@test "without xattrs, commands and state still work, and what cannot be kept is refused" {
	stored f "$M"
	quirky_store
	mount_store
	xctl buffers/f pin
	assert_attr pinned buffers/f -eq "$M"
	assert -z "$(getfattr -d buffers/f)"
	cp -a buffers/f buffers/g
	fails_with EOPNOTSUPP setfattr -n user.a -v b buffers/f
	fails_with EOPNOTSUPP ctl alloc buffers/t dtype=uint8 shape=4
	contains "$(last_error)" 'cannot keep the dtype'
	assert "$(cd buffers && echo *)" = 'f g'
}

@test "new inode numbers cost no dirty data, no resident data and no pin" {
	stored clean "$M"
	stored dirty "$M"
	stored control 1
	quirky_store no-numbers
	mount_store
	ctl pin buffers/clean
	poke 5 ours buffers/dirty "$T/dirty"
	before=$(stat -c %i "$STORE/control")
	is_renumbered() { forget_inodes && [[ $(stat -c %i "$STORE/control") != "$before" ]]; }
	eventually is_renumbered
	cmp "$T/clean" buffers/clean
	cmp "$T/dirty" buffers/dirty
	assert "$(stat_of store_read_bytes) $(stat_of pinned)" = "$((2 * M)) $M"
	ctl commit buffers
	cmp "$T/dirty" "$T/disk/dirty"
	no_alarm_was_raised
}

@test "a file that takes another's inode number, size and times does not take its checksums" {
	quirky_store coarse-times
	mount_store
	random_file buffers/a "$M"
	unmount_fs
	poke 0 other "$T/disk/a"
	touch -d @1000 "$T/disk/a"
	restamp a
	mount_store
	fails_with EIO ctl verify buffers/a
	mv "$T/disk/a" "$T/disk/b"
	restamp b
	ctl verify buffers/b
	contains "$(last_error)" unchecked
}

@test "with whole seconds, a change in the same second is seen, and raises no alarm" {
	quirky_store coarse-times
	mount_store readonly,page_size=64K
	py same_second
	no_alarm_was_raised
}

@test "new bytes under old times are a change from outside, and not damage" {
	quirky_store old-times
	mount_store page_size=64K
	random_file buffers/f $((64 * K))
	exec {fd}<buffers/f
	ctl evict buffers/f
	poke 0 outside "$T/disk/f"
	refute cat <&$fd
	exec {fd}<&-
	contains "$(last_error)" ESTALE
	cmp "$T/disk/f" buffers/f
	no_alarm_was_raised
}

@test "times that are set by fsync or close are no conflict, and checksums are sealed" {
	stored pinned $((2 * M))
	quirky_store late-times
	mount_store size=2M,page_size=256K,pin_limit=100%
	exec {fd}<>buffers/f
	for offset in 0 "$M" 5; do
		poke "$offset" "at $offset" buffers/f "$T/f"
		ctl commit buffers/f
	done
	exec {fd}>&-
	# This goes through to the store, which is then closed with no fsync.
	ctl_write 'evict buffers/f\npin buffers/pinned\n'
	poke 9 through buffers/f "$T/f"
	cmp "$T/f" buffers/f
	assert_attr resident buffers/f -eq 0
	poke 20 last buffers/f "$T/f"
	mtime=$(stat -c %y buffers/f)
	no_alarm_was_raised
	unmount_fs
	cmp "$T/f" "$STORE/f"
	assert "$(cd "$STORE" && echo *) $(stat -c %y "$STORE/f")" = "f pinned $mtime"
	mount_store
	ctl verify buffers/f
	assert -z "$(cat errors)"
}

@test "a new file whose times move while it is empty is still the one that was made" {
	quirky_store
	mount_store
	exec {fd}>buffers/f {empty}>buffers/marker
	touch -d @1000 "$T"/disk/{f,marker}
	assert "$(stat -c %Y buffers/marker)" -eq 1000
	echo data >&$fd
	exec {fd}>&- {empty}>&-
	ctl commit buffers
	assert "$(cd "$T/disk" && echo * && cat f)" = $'f marker\ndata'
	no_alarm_was_raised
}

is_closed() {
	[[ -z $(find "/proc/$DAEMON/fd" -lname "$1") ]]
}

# The store refuses a write that went through to it, and says so only when the file is closed.
lose_a_write_at_close() {
	stored pinned "$M"
	stored f "$M"
	quirky_store
	mount_store size=1M,page_size=256K,pin_limit=100%
	ctl pin buffers/pinned
	fault fail-close
	poke 9 through buffers/f
	eventually is_closed "$STORE/f"
	fault
}

@test "a write that the store refuses at close fails the next commit" {
	lose_a_write_at_close
	fails_with EIO ctl commit buffers/f
	eventually ctl commit buffers/f
}

@test "a lost write that nobody was told of fails the unmount" {
	lose_a_write_at_close
	cd "$T"
	eventually fusermount3 -u "$MNT"
	refute await_daemon
	contains "$(<"$T/log")" 'DATA LOST: buffers/f'
}

@test "data that the store refuses at close stays dirty, for its file and for a conflict" {
	stored f "$M"
	stored g "$M"
	quirky_store
	mount_store page_size=64K
	poke 0 ours buffers/f "$T/f" buffers/g "$T/g"
	exec {fd}<buffers/g
	echo theirs >"$T/disk/g"
	fault fail-close
	fails_with EIO ctl commit buffers/f
	FD=$fd py fsync_fails
	assert_stat dirty -eq $((128 * K))
	fault
	exec {fd}<&-
	unmount_fs
	cmp "$T/f" "$T/disk/f"
	cmp -n $((64 * K)) "$T/g" "$T/disk/g.conflict-1"
}

@test "the stores of all devices share one allowance of descriptors" {
	mkdir "$STORE"/{0..7}
	tee "$STORE"/{0..7}/{1..10} <<<data >/dev/null
	quirky_store
	printf '#!/bin/sh\nulimit -n 256 && exec "%s" "$@"\n' "$DEVMEMFS" >"$T/limited"
	chmod +x "$T/limited"
	for i in {0..7}; do options+=(-o "ram$i.size=1M,ram$i.store=$STORE/$i"); done
	DEVMEMFS=$T/limited mount_fs "$(echo ram{0..7} | tr ' ' ,)" "${options[@]}"
	cat "$MNT"/ram?/buffers/* >/dev/null
	keeps_a_sixteenth() { (($(find "/proc/$DAEMON/fd" -lname "$STORE/?/[0-9]*" | wc -l) == 16)); }
	eventually keeps_a_sixteenth
}

@test "without fallocate, holes are written as zeros and alloc makes a sparse file" {
	stored f "$M"
	quirky_store no-fallocate
	mount_store
	fallocate -p -o 1000 -l 300K buffers/f
	fallocate -p -o 1000 -l 300K "$T/f"
	ctl_write 'alloc buffers/g size=1M\nevict buffers\nverify buffers/f\n'
	cmp "$T/f" "$STORE/f"
	assert "$(stat -c %s "$STORE/g")" -eq "$M"
}

@test "without hard links, rename flags or syncing directories, publishing still works" {
	quirky_store no-links no-flags no-dirsync
	mount_store
	echo one >buffers/a
	echo two >buffers/b
	fails_with EPERM ln buffers/a buffers/c
	py publish
	unmount_fs
	mount_store
	echo three >>buffers/c
	sync buffers/c buffers
	assert "$(cat "$STORE"/* | xargs)" = 'two one three'
}

publish_by_link() {
	mount_store
	echo old >buffers/kept
	echo data >buffers/new
	ln buffers/new buffers/linked
	assert "$(<buffers/linked)" = data
	echo more >>buffers/new
	rm buffers/new
	assert "$(xargs <buffers/linked)" = 'data more'
	ln buffers/kept buffers/other
	echo more >>buffers/kept
	mv buffers/linked buffers/kept
	no_alarm_was_raised
	unmount_fs
	assert "$(cd "$T/disk" && grep . ./* | xargs)" = './kept:data ./kept:more ./other:old ./other:more'
}

@test "where a store goes by path, dirty data outlives the name that it was written through" {
	quirky_store
	publish_by_link
}

@test "where each hard link has a number of its own, dirty data is seen through the others" {
	quirky_store no-numbers
	publish_by_link
}

@test "without locks, a writer mounts, says what that means, and still keeps out its neighbours" {
	quirky_store no-locks
	mount_store
	contains "$(<"$T/log")" 'nothing stops a second writer on another machine'
	mkdir "$T/second"
	mount_refused 'is in use' ram0 "$T/second" -o "store=$STORE"
}

@test "ESTALE for a file that is still there keeps its data dirty, and makes no conflict" {
	stored cold "$M"
	quirky_store
	mount_store
	random_file "$T/f" "$M"
	cp "$T/f" buffers/f
	fault stale-read stale-write
	refute ctl commit buffers/f
	matches "$(last_error)" 'ESTALE.*cannot write the store'
	refute cat buffers/cold
	assert_attr dirty buffers/f -eq "$M"
	fault
	ctl evict buffers/f
	cmp "$T/f" buffers/f
	cmp "$T/cold" buffers/cold
	assert "$(cd "$STORE" && echo *)" = 'cold f'
}

@test "a file that is removed while open is scratch space, though its store sets times late" {
	quirky_store late-times
	mount_store size=1M,page_size=64K
	py removed_while_open
	assert -z "$(cat errors)"
}

@test "the name under which a store keeps a removed file is not shown, but a left-over one is" {
	quirky_store
	mount_store
	echo old >buffers/f
	exec {fd}<>buffers/f
	rm buffers/f
	hidden=$(cd "$T/disk" && echo .fuse_hidden*)
	assert -e "$T/disk/$hidden"
	echo other >"$T/disk/.nfs0001"
	assert "$(ls -A buffers)" = .nfs0001
	assert ! -e "buffers/$hidden"
	ctl prefetch buffers
	assert "$(cat <&$fd)" = old
	exec {fd}<&-
	eventually test ! -e "$T/disk/$hidden"
	assert -z "$(cat errors)"
}

@test "a write-back that meets our own removal of its file makes no conflict" {
	quirky_store
	mount_store commit_interval=1
	for removal in 'rm buffers/f' 'mv buffers/new buffers/f'; do
		for state in closed open; do
			echo new >buffers/new
			ctl commit buffers
			echo old >buffers/f
			[[ $state == closed ]] || exec {fd}<buffers/f
			fault hold-remove
			# shellcheck disable=SC2086
			spawn $removal
			remover=$!
			eventually store_is_waiting
			# The timer's turn comes, and nothing shows that it is waiting.
			sleep 1.5
			fault
			wait "$remover"
			[[ $state == closed ]] || { assert "$(cat <&$fd)" = old && exec {fd}<&-; }
			ctl commit buffers
			assert -z "$(cat errors; find "$T/disk" -name '*conflict*')"
		done
	done
}

# while_it_waits COMMAND SCRIPT: runs the script in the store, while the command waits to read.
while_it_waits() {
	mkdir -p "$T"/disk/d/{a,b}
	head -c $((64 * K)) /dev/urandom | tee "$T"/disk/d/{a,b}/{1..40} >/dev/null
	fault hold-read
	spawn ctl "$1" buffers/d
	eventually store_is_waiting
	(cd "$T/disk/d" && eval "$2")
	fault
	wait $!
}

@test "a command on a tree skips what is removed meanwhile, alone or with its directory" {
	quirky_store
	mount_store
	for verb in prefetch verify pin; do
		while_it_waits "$verb" 'rm -r a b/{2..40}'
	done
	assert_attr pinned buffers/d -eq $((64 * K))
}

@test "a file that is replaced meanwhile fails the command, and is the only one counted" {
	quirky_store
	mount_store
	mkdir -p "$T/disk/d/b/c"
	echo old >"$T/disk/d/b/c/last"
	refute while_it_waits verify 'rm -r a; echo newer >new; mv new b/c/last'
	matches "$(grep ESTALE errors)" '^[0-9]+ ESTALE verify buffers/d: buffers/d/b/c/last: '
}

@test "a pin survives a second publication while the first is still loading" {
	stored f "$M"
	quirky_store
	mount_store readonly
	ctl pin buffers/f
	fault hold-read
	for size in 2 3; do
		random_file "$T/disk/new" $((size * M))
		mv "$T/disk/new" "$T/disk/f"
		((size == 3)) || { stat buffers/f >/dev/null && eventually store_is_waiting; }
	done
	fault
	ctl wait
	cmp "$T/disk/f" buffers/f
	assert_attr pinned buffers/f -eq $((3 * M))
}

@test "random operations agree with plain files on a store that has every such way" {
	quirky_store no-direct no-flags no-dirsync no-locks no-numbers late-times page-cache
	agrees_with_plain_files 2 "$T/disk"
}

@test "64 clients race on a store that goes by path, and make no conflict" {
	quirky_store no-links no-flags
	survives_the_race
}
