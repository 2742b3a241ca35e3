#!/usr/bin/env bats
# Where the daemon cannot see a write, or runs short of something.

load helpers

@test "commit collects a mapping on a mount that has been detached" {
	needs_root
	mount_store
	scene commit_on_a_detached_mount
	contains "$(cat "$T/log")" 'cannot open a mapped file through the mount'
	cd /
	await_daemon
}

@test "commits by ctl and by both directories' attributes collect side by side" {
	mount_store
	scene commits_side_by_side
}

@test "an unmount straight after the last close succeeds" {
	needs_root
	for _ in {1..8}; do
		mount_ram access=cached
		cd /
		scene unmount_after_close
		await_daemon
	done
	assert ! -s "$T/log"
}

@test "the bytes of a refused write are not left in the page cache" {
	mount_ram size=1M,page_size=64K,access=cached
	scene refused_write_leaves_nothing
}

@test "a direct mapping that is only ever msynced is saved soon, with one note" {
	needs_access direct
	stored f "$M"
	ACCESS=direct mount_store commit_interval=3600
	ctl pin buffers/f
	scene msync_alone
	assert "$(grep -c msync errors)" -eq 1
	contains "$(last_error)" buffers/f fsync
}

@test "a direct mapping that writes over dirty data moves the mtime" {
	needs_access direct
	ACCESS=direct mount_store
	scene mapped_write_to_dirty_data_moves_mtime
}

@test "a process that hoards open files is refused, and the others work" {
	local kind
	for kind in {0..399}; do
		echo data >"$STORE/old$kind"
	done
	stored other 100000
	mount_store
	prlimit --pid "$(info_of pid)" --nofile=1024:1024
	for kind in new old; do
		spawn "${SCENES[@]}" hoard $kind >"$T/$kind"
		hoarder=$!
		eventually test -s "$T/$kind"
		assert "$(<"$T/$kind")" -gt 150
		assert "$(<"$T/$kind")" -lt 400
		contains "$(last_error)" EMFILE 'ulimit -Hn'
		cmp buffers/other "$T/other"
		ls buffers >/dev/null
		put buffers/fresh $kind
		ctl commit buffers
		assert "$(<"$STORE/fresh")" = $kind
		kill "$hoarder"
		wait "$hoarder" || true
	done
}
