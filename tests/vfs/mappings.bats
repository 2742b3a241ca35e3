#!/usr/bin/env bats
# How mappings, the device and the store come to agree.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

# pinned_and_not FUNCTION: calls it with the name of a file that is pinned, and of one that is not.
pinned_and_not() {
	stored pinned $((4 * M))
	stored loose $((4 * M))
	mount_store
	ctl pin buffers/pinned
	py "$1" pinned
	py "$1" loose
}

@test "commit and fsync save what a live mapping wrote, and only the blocks it changed" {
	pinned_and_not save_live_mapping
}

@test "invalidate shows what the device holds, and keeps what the mapping changed" {
	pinned_and_not invalidate
}

@test "unmounting saves what mappings wrote and never synced" {
	pinned_and_not exit_unsynced
	unmount_fs
	poke "$M" unsync "$T"/{pinned,loose}
	cmp "$T/pinned" "$STORE/pinned"
	cmp "$T/loose" "$STORE/loose"
}

@test "SIGTERM saves what a live mapping wrote" {
	stored pinned $((2 * M))
	stored loose $((2 * M))
	mount_store
	ctl pin buffers/pinned
	py terminate "$DAEMON"
	await_daemon
	assert "$(peek "$M" 4 "$STORE/pinned") $(peek "$M" 4 "$STORE/loose")" = 'live live'
}

@test "a mapping larger than the device pages in and out" {
	stored f $((16 * M))
	mount_store size=2M,page_size=256K
	py larger_than_device
	assert_stat used -le $((2 * M))
}

@test "200 readers race 200 invalidate commands" {
	stored f $((2 * M))
	mount_store
	py race_invalidate
}

@test "a direct mapping is the memory itself" {
	[[ $ACCESS == direct ]] || skip "needs access=direct"
	stored f $((4 * M))
	mount_store
	ctl pin buffers/f
	py direct_mapping
}

@test "a direct mapping holds its memory past unpin and close, until it is gone" {
	[[ $ACCESS == direct ]] || skip "needs access=direct"
	stored f $((4 * M))
	stored other $((16 * M))
	mount_store size=8M
	ctl pin buffers/f
	py direct_hold
	eventually assert_stat held -eq 0
	ctl evict buffers/f
	assert "$(peek 0 4 "$STORE/f")" = late
}

@test "the write-back timer finds what a direct mapping changed" {
	[[ $ACCESS == direct ]] || skip "needs access=direct"
	stored f $((2 * M))
	mount_store commit_interval=1
	ctl pin buffers/f
	py timer
}

@test "pinning and unpinning an open file disturbs no open" {
	stored f $((2 * M))
	mount_store
	py pin_while_open
}
