#!/usr/bin/env bats
# The kernel's pages of a file that nobody has open.
# variants: ACCESS=direct,copy,cached STORED=,1

load helpers

setup() {
	[[ $ACCESS != direct || -n ${STORED-} ]] || skip "such a file is always direct"
	common_setup
	mount_device size=16M,page_size=64K
}

@test "pages outlive the last close while the file is unchanged" {
	py unchanged
}

@test "the next open shows a change that was made through the mount, in any way" {
	py changed
}

@test "the next open shows a change that was made in the store" {
	[[ -n ${STORED-} ]] || skip "needs a store"
	py changed_in_store
}

@test "evict, invalidate and a write-only open drop kept pages" {
	py dropped
}

@test "no pages are kept of a file whose next reader will be direct" {
	[[ $ACCESS == direct ]] || skip "needs access=direct"
	py direct_next
}

@test "a file with kept pages becomes direct, and what is written there shows afterwards" {
	[[ $ACCESS == direct ]] || skip "needs access=direct"
	py direct_in_between
}
