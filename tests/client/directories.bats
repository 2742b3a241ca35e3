#!/usr/bin/env bats
# What load_file takes from a directory. frameworks/ compares it with from_pretrained.

load helpers

@test "a directory gives what transformers would take, and warns of a second model" {
	mount_device
	scene directories transformers_order
}

@test "transformers_weights in config.json comes first" {
	mount_device
	scene directories configured
}

@test "a directory gives what diffusers would take, and a pipeline names its components" {
	mount_device
	scene directories diffusers_order
}

@test "variant= takes each spelling of a variant, and never the default in its place" {
	mount_device
	scene directories variants
}

@test "without the usual names, a directory gives its one index, or every file" {
	mount_device
	scene directories fallbacks
}

@test "adapters, copies and leftover shards are reported, and litter is ignored" {
	mount_device
	scene directories company
}

@test "a newer pickle beside the weights is reported" {
	mount_device
	scene directories pickles
}

@test "an index that disagrees with its shards is refused or reported" {
	mount_device
	scene directories indexes
}

@test "a snapshot in a Hugging Face cache loads through its links" {
	mount_device
	scene directories snapshots
}

@test "a file of another format is named for what it is, also in a directory" {
	mount_device
	scene directories formats
}

@test "after any saves and deletions, stale or partial weights never come in silence" {
	mount_device
	scene directories never_silent
}

@test "shards that are replaced during a load do not mix two versions" {
	mount_device
	scene directories replaced_in_mid_load
}

@test "a warning that is made an error leaves nothing held" {
	mount_device
	scene directories warning_as_error
}
