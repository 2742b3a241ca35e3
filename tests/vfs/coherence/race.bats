#!/usr/bin/env bats
# Several processes race every way of reaching one file, against a model: see race/main.c.
# variants: ACCESS=direct,copy,cached STORED=,1

load helpers

# race ROUNDS [OPTION...]: on $DEV.
race() {
	local said
	said=$("$BUILD/tests/vfs/coherence/race" --seed="$SEED" --rounds="$1" --device --behind \
		${STORED:+--store="$STORE"} "${@:2}" "$DEV" "$T" 3>&- 4>&-) ||
		fail "after: $(tail -n 5 "$DEV/errors")"
	figures "$said"
	[[ -z ${STORED-} ]] || ctl verify buffers
	ends_empty
}

needs_direct_io() {
	dd if=/dev/zero of="$T/probe" bs=4k count=1 oflag=direct status=none ||
		skip "needs O_DIRECT in ${TMPDIR:-/tmp}"
}

setup() {
	common_setup
	needs_direct_io
}

@test "a finished write is seen by everyone, is never undone, and is in the store after a sync" {
	mount_device size=16M,page_size=64K,unmap_align=4K
	race "$(quick_or_long 16 2000)"
}

@test "the same in short rounds, between which the kernel keeps its pages" {
	mount_device size=16M,page_size=64K,unmap_align=4K
	race "$(quick_or_long 40 5000)" --steps=3 --clients=2
}

# bats test_tags=soak
@test "the same with large pages, and O_DIRECT on parts of the kernel's" {
	mount_device size=64M,unmap_align=4K
	race "$(quick_or_long 16 500)" --size=5000000 --align=512
}

# bats test_tags=soak
@test "the same with a file that is larger than the device" {
	[[ -n ${STORED-} ]] || skip "needs a store"
	mount_device size=1M,page_size=64K,unmap_align=4K
	race "$(quick_or_long 16 500)" --size=2000000 --clients=12
}
