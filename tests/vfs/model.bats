#!/usr/bin/env bats
# Random operations against plain files: see ../common/model.c. For a longer run, set MODEL_SEED and
# MODEL_OPERATIONS, and TEST_TIMEOUT to match.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

# model NUMBER MAX_SIZE [STORE]
model() {
	mkdir -p "$T/plain"
	"$BUILD/tests/common/model" $((${MODEL_SEED:-0} * 10 + $1)) "${MODEL_OPERATIONS:-1000}" "$2" \
		"$DEV" "$T/plain" "${@:3}" >"$T/trace" || fail "$(tail -n 30 "$T/trace")"
}

store_is_right_after_unmounting() {
	assert_stat checksum_errors -eq 0
	unmount_fs
	diff -r -x .devmemfs "$T/plain" "$STORE"
}

@test "model: without a store" {
	mount_ram size=32M,page_size=256K
	model 1 $((3 * M))
	rm buffers/*
	eventually assert_stat used -eq 0
}

@test "model: small pages on a tiny device, across a remount" {
	mount_store size=1M,page_size=64K
	model 2 $((700 * K)) "$STORE"
	assert_stat evictions -gt 0
	store_is_right_after_unmounting
	mount_store size=1M,page_size=256K
	MODEL_OPERATIONS=200 model 3 $((700 * K)) "$STORE"
	ctl verify buffers
	store_is_right_after_unmounting
}

@test "model: large pages, with the write-back timer" {
	mount_store size=8M,commit_interval=1
	model 4 $((5 * M)) "$STORE"
	store_is_right_after_unmounting
}
