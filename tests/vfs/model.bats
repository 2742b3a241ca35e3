#!/usr/bin/env bats
# Random operations against plain files: see ../common/model.c. For a longer run, set MODEL_SEED and
# MODEL_OPERATIONS, and TEST_TIMEOUT to match.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

store_is_right_after_unmounting() {
	assert_stat checksum_errors -eq 0
	unmount_fs
	diff -r -x .devmemfs "$T/plain" "$STORE"
}

@test "model: without a store" {
	mount_ram size=32M,page_size=256K
	file_model 1 1000 $((3 * M))
	rm buffers/*
	eventually assert_stat used -eq 0
}

@test "model: small pages on a tiny device, across a remount" {
	mount_store size=1M,page_size=64K
	file_model 2 1000 $((700 * K)) "$STORE"
	assert_stat evictions -gt 0
	store_is_right_after_unmounting
	mount_store size=1M,page_size=256K
	file_model 3 200 $((700 * K)) "$STORE"
	ctl verify buffers
	store_is_right_after_unmounting
}

@test "model: large pages, with the write-back timer" {
	mount_store size=8M,commit_interval=1
	file_model 4 1000 $((5 * M)) "$STORE"
	store_is_right_after_unmounting
}
