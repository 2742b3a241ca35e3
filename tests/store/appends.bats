#!/usr/bin/env bats
# A file that grows in the store while it is open here.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

scene() {
	mount_store page_size=128K
	py "$1"
	assert_stat checksum_errors -eq 0
}

@test "tail -f follows a log in the store, while others open it" {
	echo one >"$STORE/log"
	mount_store readonly
	spawn tail -f -s 0.05 buffers/log >"$T/seen"
	follower=$!
	eventually cmp "$STORE/log" "$T/seen"
	seq 30000 >>"$STORE/log"
	cmp "$STORE/log" buffers/log
	echo last >>"$STORE/log"
	eventually cmp "$STORE/log" "$T/seen"
	kill "$follower"
	wait "$follower" || true
	assert -z "$(cat errors)"
}

@test "an open reader gets every append, whatever it has loaded" {
	scene follows
}

@test "an open reader gets an append by reading alone" {
	scene polls
}

@test "an open reader gets appends to a network store" {
	faulty_store
	scene follows
}

@test "a file that never stops growing can be opened and read" {
	scene busy
}

@test "a larger rewrite gives ESTALE, and no byte of the new version" {
	scene rewrites
	contains "$(last_error)" ESTALE
}

@test "a rewrite that keeps the size is no append" {
	scene same_size
}

@test "a file that was changed here does not follow the store's" {
	scene conflicts
}
