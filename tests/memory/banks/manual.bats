#!/usr/bin/env bats
# The manual's examples, as written: a page's sh blocks, run in turn, print its text blocks.

load helpers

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

@test "the examples of linkers.md work" {
	follow linkers.md
}
