#!/usr/bin/env bats
# A GPU that fails for good under a mount.

load helpers

ECC_ERROR=214

# Nothing touches the mount, so the daemon must find out by itself.
fail_gpu() {
	echo $ECC_ERROR >"$T/fault"
	eventually grep -q 'mount again' "$T/log"
}

@test "a failure shows in info, errors, the log, the metrics and doctor, once" {
	STAND_IN_CUDA_FAULT=$T/fault mount_gpu
	echo text >buffers/file
	assert "$(info_of failure)" = none
	matches "$(devmemctl metrics "$DEV")" 'devmemfs_device_failed\{[^}]*\} 0'
	fail_gpu
	contains "$(info_of failure)" ECC
	contains "$(last_error)" ECC 'files are lost'
	matches "$(devmemctl metrics "$DEV")" 'devmemfs_device_failed\{[^}]*\} 1'
	exits_with 1 'has failed' devmemctl doctor "$DEV"
	fails_with EIO cat buffers/file
	fails_with EIO put buffers/other text
	rm buffers/*
	assert "$(grep -c 'mount again' "$T/log")" -eq 1
}

@test "with a store, clean files are still read and written, and the unmount is clean" {
	stored warm $((5 * M + 100))
	stored cold $((5 * M))
	stored pinned $((3 * M))
	STAND_IN_CUDA_FAULT=$T/fault mount_cache
	ctl prefetch buffers/warm
	ctl pin buffers/pinned
	fail_gpu
	cmp "$T/warm" buffers/warm
	cmp "$T/cold" buffers/cold
	cmp "$T/pinned" buffers/pinned
	poke 1000 changed "$T/warm" buffers/warm
	cp "$T/cold" buffers/new
	fails_with EIO ctl pin buffers/cold
	contains "$(last_error)" 'the device has failed' ECC
	unmount_fs
	cmp "$T/warm" "$STORE/warm"
	cmp "$T/cold" "$STORE/new"
}

@test "the read that meets the failure is served from the store too" {
	stored file $((5 * M))
	STAND_IN_CUDA_FAULT=$T/fault mount_cache
	ctl prefetch buffers/file
	echo $ECC_ERROR >"$T/fault"
	cmp "$T/file" buffers/file
}

@test "dirty data is reported lost at once, and the store's old bytes never stand in for it" {
	stored file $((6 * M))
	STAND_IN_CUDA_FAULT=$T/fault mount_cache
	ctl prefetch buffers/file
	poke 0 changed buffers/file
	fail_gpu
	contains "$(last_error)" '64.0 KiB' lost
	fails_with EIO peek 0 7 buffers/file
	fails_with EIO sync buffers/file
	cmp -i $((2 * M)) "$T/file" buffers/file
	cd "$T"
	fusermount3 -u "$MNT"
	refute await_daemon
	contains "$(<"$T/log")" 'DATA LOST'
	cmp "$T/file" "$STORE/file"
}
