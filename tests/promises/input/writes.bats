#!/usr/bin/env bats
# Scripts that are cut on their way: by the writer, or by the kernel, whose requests end at 1 MiB.

load helpers

@test "a line is whole wherever the kernel cuts a long write" {
	mount_ram
	py cut_anywhere
}

@test "a write that fails past its first request fails once, and nothing runs twice or out of its batch" {
	mount_ram
	touch buffers/taken
	py late_failure
}

@test "the lines after a begin that failed or was skipped never run one by one" {
	mount_ram
	py failed_begin
}

@test "an open of ctl tells of its own last failure, and of no other's" {
	mount_ram
	py own_last_failure
}

@test "the library explains a batch by its own failure, while others fail too" {
	mount_ram
	py batch_explains_itself
}
