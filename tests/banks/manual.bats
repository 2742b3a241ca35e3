#!/usr/bin/env bats
# The manual's examples, as written: a page's sh blocks, run in turn, print its text blocks.

load helpers

blocks() {
	awk -v fence="\`\`\`$1" '/^```/ { inside = $0 == fence; next } inside' \
		"$BATS_TEST_DIRNAME/../../docs/$2"
}

follow() {
	needs_root
	blocks sh "$1" >script
	blocks text "$1" >expected
	assert -s expected
	PATH=$BUILD:$PATH bash -e -o pipefail script >printed 3>&- 4>&- </dev/null
	diff expected printed
	refute is_mounted "$MNT"
}

@test "the examples of banks.md work" {
	follow banks.md
}

@test "the examples of from-vrt.md work" {
	needs_program perl
	make_node
	follow from-vrt.md
}

@test "the examples of from-xcena.md work" {
	follow from-xcena.md
}
