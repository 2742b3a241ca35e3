#!/usr/bin/env bats
# A scan does not push out what is in use.

load helpers

@test "a scan whose small pieces are noted slightly out of order is still one pass" {
	needs_access copy
	stored hot $((4 * M))
	stored big $((64 * M))
	mount_cache size=16M,access=copy
	cmp "$T/hot" buffers/hot
	ctl invalidate buffers/hot
	cmp "$T/hot" buffers/hot
	py scan buffers/big
	assert_attr resident buffers/hot -eq $((4 * M))
}
