#!/usr/bin/env bats
# 64 clients race I/O against commands on a nearly full device: see race/main.c.
# variants: ACCESS=direct,copy,cached,cuda STORED=,1

load helpers
load rounds

# either WITHOUT WITH: a store.
either() {
	if [[ -n ${STORED-} ]]; then echo "$2"; else echo "$1"; fi
}

@test "64 clients read what they wrote, and leave no device memory or descriptor in use" {
	mount_device "size=$(either 12M 6M),page_size=128K,pin_limit=90%"
	rounds 1 "$(quick_or_long 3000 50000)" $((480 * K))
}

# bats test_tags=soak
@test "the same with large pages" {
	mount_device "size=$(either 112M 32M),pin_limit=90%"
	rounds 1 "$(quick_or_long 2000 10000)" $((4800 * K))
}

# bats test_tags=soak
@test "the daemon does not grow from round to round" {
	! is_sanitized || skip "a sanitizer keeps what is freed"
	mount_device "size=$(either 12M 6M),page_size=64K,pin_limit=90%"
	local memory=()
	rounds 20 5000 $((480 * K))
	figures "KiB after each round: ${memory[*]}"
	# Threads and their buffers come in the first half. 2 MiB is 42 bytes for each later operation.
	assert "${memory[19]}" -le $((memory[9] + 2 * K))
}
