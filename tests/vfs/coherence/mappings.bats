#!/usr/bin/env bats
# One thing at a time, beside a live mapping.
# variants: ACCESS=direct,copy,cached STORED=,1

load helpers

setup() {
	common_setup
	mount_device size=16M,page_size=64K
}

@test "nothing drops a mapped page whose bytes have not changed" {
	scene pages_stay
}

@test "no write is undone by a mapping of the same page" {
	scene writes_stay
}

@test "nor by a page that another mapping drops and reads again meanwhile" {
	scene writes_outlast_dropped_pages
}

@test "nor by such a page while a view of it is being written" {
	scene contended_writes_outlast_dropped_pages
}

@test "a mapping's write is not undone by the append that it overwrites" {
	DAEMON=$(info_of pid) scene mapping_overwrites_append
	assert ! -s "$T/log"
}

@test "a write to a view shows in its source at once, while both are being written" {
	scene view_beside_source
}

@test "a mapping of the source is not undone by the write to a view that it overwrites" {
	DAEMON=$(info_of pid) scene mapping_overwrites_contended_write mapped
}

@test "nor is it undone if both writers keep their pages locked" {
	kernel_at_least 7 2 || skip "needs a kernel that retrieves no unread page"
	DAEMON=$(info_of pid) scene mapping_overwrites_contended_write unread
	assert ! -s "$T/log"
}

@test "a write to an array reaches the mappings and the open readers of its pool" {
	scene array_write_reaches_pool
}

@test "a write through a mapping moves the mtime" {
	scene mapped_write_moves_mtime
}

@test "it does so by the close, with no sync, and moves the ctime too" {
	scene unsynced_mapped_write_moves_times
}

@test "O_APPEND can be cleared and set again" {
	scene append_flag_follows_fcntl
}
