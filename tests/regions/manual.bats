#!/usr/bin/env bats
# The manual's examples, as written: a page's sh blocks, run in turn, print its text blocks.

load helpers

blocks() {
	awk -v fence="\`\`\`$1" '/^```/ { inside = $0 == fence; next } inside' "$HERE/../../docs/$2"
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

@test "the examples of regions.md work" {
	follow regions.md
}

@test "the example of from-cupva.md works" {
	follow from-cupva.md
}

@test "the example of from-qnn.md works" {
	follow from-qnn.md
}

@test "the examples of from-cuda-arrays.md work" {
	needs_program perl
	follow from-cuda-arrays.md
}
