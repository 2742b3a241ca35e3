#!/usr/bin/env bats
# The manual's examples, as written: a page's sh blocks, run in turn, print its text blocks.

load helpers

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
