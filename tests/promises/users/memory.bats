#!/usr/bin/env bats
# Memory that one user has freed, as the next one gets it.
# variants: RIG=ram,cuda-gpu,cuda-stand-in,opencl,mapped-file,dma-file

load helpers

# reuse OPTIONS: see memory.py.
reuse() {
	needs_root
	[[ -z $NODE ]] || head -c 8M /dev/zero | tr '\0' S >"$NODE"
	mount_device "size=8M,mode=777,$1"
	py reuse
}

@test "freed memory is never seen again" {
	reuse page_size=2M
}

@test "freed memory is never seen again in a bank with addresses" {
	reuse bank=card:size=8M:address=0
}

@test "evicted memory is never seen again" {
	reuse "store=$STORE,page_size=256K"
}
