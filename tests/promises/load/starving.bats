#!/usr/bin/env bats
# Whoever makes room must not be kept at it for ever by those who fill it again.

load helpers

RIG=cuda-stand-in STORED=1

# gives_up FUNCTION SIZE: of the Python package, on a file that needs a granule of its own.
gives_up() {
	for name in held pinned {0..7}; do
		random_file "$STORE/$name" $((60 * K))
	done
	random_file "$STORE/wanted" "$2"
	mount_device size=4M
	# Of the two granules, one is the held file's, and the other is shared by small files.
	py give_up "$1"
	assert_stat evictions -lt 1000
}

@test "an attach that cannot fit gives up, though readers refill what it evicts" {
	gives_up attach $((60 * K))
}

@test "a pin that cannot fit gives up, though readers refill what it evicts" {
	gives_up pin $((2 * M))
}
