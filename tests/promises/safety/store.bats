#!/usr/bin/env bats
# A store that goes away, or that keeps failing for one file.

load helpers

# Leaves buffers/saved committed and resident, buffers/cold in the store only, and two dirty files.
mount_with_work() {
	local name
	mount_store
	for name in saved cold first second; do
		random_file "$T/$name" $((300 * K))
		cp "$T/$name" "buffers/$name"
	done
	ctl_write 'commit buffers/saved\nevict buffers/cold\n'
	exec {first}<>buffers/first {saved}<buffers/saved
}

close_work() {
	exec {first}>&- {saved}<&-
}

# Opens that were made in time still read, and so can rescue what is dirty.
nothing_can_be_saved() {
	refute ctl commit buffers/first
	refute ctl commit .
	refute py fsync "$first"
	refute cat buffers/cold
	assert_stat dirty -ge $((600 * K))
	cmp "$T/first" - <&"$first"
	cmp "$T/saved" - <&"$saved"
	close_work
}

unmount_names_the_lost_files() {
	local status=0
	cd "$T" || return
	eventually fusermount3 -u "$MNT"
	await_daemon || status=$?
	assert "$status" -eq 1
	contains "$(grep 'DATA LOST' "$T/log")" first second
	contains "$(tail -n 1 "$T/log")" 'not everything could be saved'
}

@test "when the store's disk dies, callers are told, dirty data stays, and unmount is loud" {
	disk_store ext4
	mount_with_work
	py cut_power
	nothing_can_be_saved
	unmount_names_the_lost_files
	py restart_disk
	cmp "$T/saved" "$STORE/saved"
	cmp "$T/cold" "$STORE/cold"
}

@test "when the store's server dies, callers are told, dirty data stays, and unmount is loud" {
	faulty_store
	server=$!
	mount_with_work
	kill -KILL "$server"
	eventually is_gone "$server"
	nothing_can_be_saved
	unmount_names_the_lost_files
}

@test "when the store is deleted, fsync fails, dirty data stays, and unmount is loud" {
	mount_with_work
	rm -r "$STORE"
	nothing_can_be_saved
	unmount_names_the_lost_files
}

@test "a store that is moved keeps getting the data, and its old place gets none" {
	mount_with_work
	close_work
	mv "$STORE" "$T/moved"
	mkdir "$STORE"
	cmp "$T/cold" buffers/cold
	unmount_fs
	cmp "$T/first" "$T/moved/first"
	assert -z "$(ls -A "$STORE")"
}

@test "a store that is lazily unmounted keeps getting the data, and its mount point gets none" {
	disk_store ext4
	mount_with_work
	close_work
	umount -l "$STORE"
	unmount_fs
	assert -z "$(ls -A "$STORE")"
	mount -o loop "$T/image" "$STORE"
	cmp "$T/first" "$STORE/first"
}

@test "a file that cannot be written stays dirty, harms no other, and is saved when it can be" {
	py fail_writes_of bad
	preloaded mount_store size=1M,page_size=64K,commit_interval=1
	random_file "$T/bad" $((512 * K))
	random_file "$T/good" $((4 * M))
	cp "$T/bad" buffers/bad
	cp "$T/good" buffers/good
	fails_with EIO ctl commit buffers
	cmp "$T/good" "$STORE/good"
	sync buffers/good
	cmp "$T/good" buffers/good
	fails_with EIO ctl evict buffers/bad
	fails_with EIO mv buffers/bad buffers/good
	eventually grep -q 'EIO write-back.*bad' errors
	assert_attr dirty buffers/bad -eq $((512 * K))
	py stop_failing
	eventually assert_stat dirty -eq 0
	cmp "$T/bad" "$STORE/bad"
}

@test "an unmount that cannot save one file saves the others" {
	py fail_writes_of first
	preloaded mount_with_work
	close_work
	cd "$T"
	eventually fusermount3 -u "$MNT"
	refute await_daemon
	matches "$(grep 'DATA LOST' "$T/log")" '^[^'$'\n'']*first[^'$'\n'']*$'
	cmp "$T/second" "$STORE/second"
}

@test "SIGKILL while mapped pages are being collected leaves nobody waiting" {
	((EUID == 0)) || [[ -n $(findmnt -t fusectl) ]] || skip "needs root, or fusectl mounted"
	stored f $((4 * M))
	faulty_store
	mount_store access=copy,size=512K,page_size=64K
	spawn "${PY[@]}" commit_a_mapping
	client=$!
	eventually store_is_waiting
	kill -KILL "$DAEMON"
	fault
	eventually is_gone "$client"
	has_one_thread() { assert "$(find "/proc/$DAEMON/task" -maxdepth 1 | wc -l)" -le 2; }
	eventually has_one_thread
	await_daemon 2>/dev/null || true
}
