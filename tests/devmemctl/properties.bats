#!/usr/bin/env bats
# Seeded random names, command lines and batches: see tools/properties.py. From the environment:
#   SEED    (default: 1)
#   ROUNDS  of each property (default: 40)

load helpers

holds() {
	tool properties "$1" "$SEED" "${ROUNDS:-40}"
}

@test "any name reaches the daemon as it is, and comes back whole and as text" {
	mount_store
	holds names
}

@test "any command line ends with a status and text, and only a valid discard changes data" {
	mount_ram
	holds command_lines
}

@test "a batch makes the same files as ctl, however it is quoted and its lines end" {
	mount_ram
	holds batches
}

@test "any path of a mount or a store stays one value in every report" {
	holds reports
}
