#!/usr/bin/env bats
# What load_file takes from a directory. frameworks/ compares it with from_pretrained.

load helpers

@test "a directory gives what transformers would take, and warns of a second model" {
	mount_device
	py transformers_order
}

@test "transformers_weights in config.json comes first" {
	mount_device
	py configured
}

@test "a directory gives what diffusers would take, and a pipeline names its components" {
	mount_device
	py diffusers_order
}

@test "variant= takes each spelling of a variant, and never the default in its place" {
	mount_device
	py variants
}

@test "without the usual names, a directory gives its one index, or every file" {
	mount_device
	py fallbacks
}

@test "adapters, copies and leftover shards are reported, and litter is ignored" {
	mount_device
	py company
}

@test "a newer pickle beside the weights is reported" {
	mount_device
	py pickles
}

@test "an index that disagrees with its shards is refused or reported" {
	mount_device
	py indexes
}

@test "a snapshot in a Hugging Face cache loads through its links" {
	mount_device
	py snapshots
}

@test "a file of another format is named for what it is, also in a directory" {
	mount_device
	py formats
}

@test "after any saves and deletions, stale or partial weights never come in silence" {
	mount_device
	py never_silent
}

@test "shards that are replaced during a load do not mix two versions" {
	mount_device
	py replaced_in_mid_load
}

@test "a warning that is made an error leaves nothing held" {
	mount_device
	py warning_as_error
}
