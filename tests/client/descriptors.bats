#!/usr/bin/env bats
# What a writable attachment does to the descriptor that it was made from.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "a descriptor reads what its writable attachment stores, at any offset and with any access" {
	for options in '' access=cached "store=$STORE" access=copy; do
		needs_access "${options#access=}"
		mount_device "$options"
		py reads_stay_live
		unmount_fs
	done
}

@test "a writable attachment sets O_DIRECT while it lasts, and leaves the other flags alone" {
	mount_device
	py flags_are_restored
}

@test "the last writable attachment of an open file restores it, and a forked child's does not" {
	mount_device
	py last_writer_restores
}
