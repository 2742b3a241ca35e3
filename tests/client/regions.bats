#!/usr/bin/env bats
# Attaching views and mirrors.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "an attached view is its source's memory, from the very byte, and is typed" {
	stored f $((5 * M))
	mount_stored
	py view
}

@test "a view gives nobody the rest of a source that they may not read" {
	needs_root
	mount_device trust_readers
	echo 'public secret' >buffers/f
	chmod 600 buffers/f
	ctl view regions/v from=buffers/f length=6
	chmod 644 regions/v
	py_as "$NOBODY" closed_source
}

@test "a removed view whose source has shrunk cannot be attached" {
	mount_device
	py shrunk_source
}

@test "attaching fills a mirror of another device, and what the client wrote is flushed" {
	mount_fs "$DEVICE,ram1" -o "$DEVICE.size=64M,ram1.size=64M"
	cd "$DEV"
	py mirror
}

@test "only one name of a mirror is attached at a time" {
	mount_device
	py one_name
}

@test "buffers and mirrors in a bank of its own attach" {
	mount_device bank=large:size=32M,bank=small:size=8M
	py own_bank
}
