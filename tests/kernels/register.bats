#!/usr/bin/env bats
# `register`, with the kernel's own dma-bufs and under Yama.

load helpers

@test "a udmabuf and a dma-heap's buffer are read and written in place" {
	[[ -e /dev/udmabuf ]] || skip "needs a kernel with udmabuf and dma-heaps"
	mount_ram
	py dma_bufs
}

# bats test_tags=soak
@test "under Yama, root's daemon takes a descriptor" {
	set_sysctl kernel.yama.ptrace_scope 1
	mount_ram
	py memfd_is_taken
}

# bats test_tags=soak
@test "an ordinary user's says why it cannot, until its client allows it, and attaching works" {
	set_sysctl kernel.yama.ptrace_scope 1
	run_daemon_as_user
	mount_ram allow_other
	py yama_refuses "$NOBODY"
	contains "$(last_error)" EPERM ptrace_scope
	contains "$(as_user "$NOBODY" devmemctl doctor)" 'note ptrace'
}
