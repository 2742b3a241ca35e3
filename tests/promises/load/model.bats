#!/usr/bin/env bats
# bats file_tags=soak
# The model test of tests/vfs, a million operations long.
# variants: ACCESS=direct,copy,cached,cuda STORED=,1

load helpers

@test "random operations give what they give on plain files" {
	local operations
	operations=${MODEL_OPERATIONS:-$(quick_or_long 1000 1000000)}
	if [[ $ACCESS == cuda ]]; then
		mount_device size=16M,page_size=64K
	else
		mount_device "size=$([[ -n ${STORED-} ]] && echo 256K || echo 4M),page_size=64K"
	fi
	file_model "$SEED" "$operations" $((160 * K)) ${STORED:+"$STORE"}
	figures "$operations operations, $(stat_of evictions) evictions, $SECONDS s"
	assert_stat checksum_errors -eq 0
	unmount_fs
	[[ -z ${STORED-} ]] || diff -r -x .devmemfs "$T/plain" "$STORE"
}
