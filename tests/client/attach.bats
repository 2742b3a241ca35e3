#!/usr/bin/env bats
# Attaching, on each kind of memory that can be.
# variants: RIG=ram,cuda-stand-in,cuda-gpu

load helpers

@test "an attachment has the file's bytes, at any size, and zeros in its holes" {
	mount_device
	py any_size
}

@test "a file of more pieces than one message carries is whole and in order" {
	mount_device size=256M
	py many_pieces
}

@test "two programs attach one file, both are listed, and used does not rise" {
	stored f $((9 * M))
	mount_stored
	hold buffers/f
	first=$HOLDER used=$(stat_of used)
	hold buffers/f writable
	assert_stat used -eq "$used"
	assert_stat held -eq $((9 * M))
	assert_stat store_read_bytes -eq $((9 * M))
	matches "$(cat clients)" "^$first name=python[^ ]* mode=r path=buffers/f.$HOLDER .* mode=rw "
}

@test "attach, rm, SIGKILL: the memory comes back" {
	for options in '' "store=$STORE"; do
		mount_device "$options"
		random_file buffers/f $((8 * M))
		hold buffers/f
		rm buffers/f
		assert_stat used -ge $((8 * M))
		kill -KILL "$HOLDER"
		eventually assert_stat used -eq 0
		assert -z "$(cat clients)"
		unmount_fs
	done
}

@test "an attached file cannot shrink or be evicted, and keeps the mount busy" {
	stored f $((3 * M))
	mount_stored
	hold buffers/f
	fails_with EBUSY truncate -s 1 buffers/f
	fails_with EBUSY put buffers/f text
	fails_with EBUSY ctl evict buffers/f
	contains "$(last_error)" "pid $HOLDER"
	cd "$T"
	fails_with EBUSY fusermount3 -u "$MNT"
	cmp "$T/f" "$DEV/buffers/f"
}

@test "detaching ends the hold at once, and leaves the data resident" {
	stored f $((5 * M))
	mount_stored pin_limit=0
	py detach
}

@test "a pinned file that is attached has one line in clients" {
	stored f $((3 * M))
	mount_stored
	ctl pin buffers/f
	hold buffers/f
	assert "$(wc -l <clients)" -eq 1
	cmp "$T/f" buffers/f
	kill "$HOLDER"
	eventually assert_stat held -eq 0
}

@test "writes pass both ways, and commit saves only the changed blocks" {
	stored f $((5 * M))
	mount_stored
	py write_both_ways
}

@test "what a killed client wrote survives eviction, and what a live one wrote survives SIGTERM" {
	stored f $((3 * M))
	mount_stored
	run py write_and_be_killed
	ctl evict buffers/f
	assert "$(peek "$M" 6 "$STORE/f")" = killed
	DAEMON=$DAEMON py write_and_end_the_daemon
	await_daemon
	assert "$(peek 0 6 "$STORE/f")" = living
}

@test "attaching pushes what a host mapping changed" {
	needs_access copy
	mount_device access=copy
	py push_mapping
}

@test "an attached file may grow and be punched" {
	for options in '' "store=$STORE"; do
		mount_device "$options"
		py grow_and_punch
		unmount_fs
	done
}

@test "a read-only attachment cannot be written" {
	mount_device
	random_file buffers/f "$M"
	cp buffers/f "$T/f"
	run py read_only
	contains "$output" attached
	assert "$status" -ne 0
	cmp buffers/f "$T/f"
}

@test "a copy-on-write attachment keeps its writes to itself, and copies only those pages" {
	stored f $((8 * M))
	mount_stored
	py copy_on_write
	ctl evict buffers/f
	assert_stat store_write_bytes -eq 0
	cmp "$T/f" buffers/f
}

@test "attaching evicts what it may, or gives ENOSPC before any eviction and names the holders" {
	for name in held pinned loose fits; do
		stored $name $((8 * M))
	done
	stored large $((18 * M))
	mount_stored size=30M
	hold buffers/pinned
	hold buffers/held
	ctl pin buffers/pinned
	ctl prefetch buffers/loose
	HOLDER=$HOLDER py evict_or_refuse
	contains "$(last_error)" 'ENOSPC attach buffers/large: needs 18'
}

@test "a sparse file whose holes cannot fit is refused, and keeps no memory" {
	mount_device
	truncate -s 1T buffers/f
	py no_room
	assert_stat used -eq 0
	assert_stat held -eq 0
}

@test "attaches race evictions, writes and each other, and always see the file" {
	stored f $((5 * M))
	mount_stored size=32M
	py race_evictions
}

@test "a signal interrupts a slow attach, which then holds nothing" {
	stored f $((40 * M))
	faulty_store
	mount_stored page_size=256K
	fault slow-read
	py interrupted
	contains "$(last_error)" 'EINTR attach'
	fault
}

@test "a container with nothing but a read-only bind of one directory attaches with no copy" {
	needs_root
	mount_stored
	mkdir buffers/model "$T/inside"
	random_file buffers/model/f $((5 * M))
	cp buffers/model/f "$T/f"
	hold buffers/model/f
	used=$(stat_of used)
	cd "$T"
	# shellcheck disable=SC2016
	unshare --pid --fork --mount-proc --mount --net bash -ec '
		mount --bind -o ro "$DEV/buffers/model" "$T/inside" && umount -il "$MNT" && exec "$@"' \
		bash "${PY[@]}" from_a_container
	assert_stat used -eq "$used"
	assert_stat pinned -eq $((5 * M))
}

@test "a daemon that may not trace its client calls it back, unless it cannot reach it" {
	needs_root
	cat >"$T/untracing" <<-EOF
		#!/bin/bash
		exec setpriv --bounding-set -sys_ptrace "$DEVMEMFS" "\$@"
	EOF
	chmod +x "$T/untracing"
	DEVMEMFS=$T/untracing mount_device
	echo bytes >buffers/f
	py call_back
	unshare --net "${PY[@]}" unreachable
}

@test "the open file says whether an attachment may write" {
	mount_device
	echo bytes >buffers/f
	py open_mode
}

@test "a mere reader attaches host memory, but a GPU's only with trust_readers" {
	needs_root
	for TRUST in '' trust_readers; do
		mount_device "$TRUST"
		for name in readable writable owned; do
			echo bytes >buffers/$name
		done
		chmod 666 buffers/writable
		chmod 400 buffers/owned
		chown "$NOBODY" buffers/owned
		TRUST=$TRUST py_as "$NOBODY" mere_reader
		unmount_fs
	done
}

@test "a forked child that drops its copy leaves the parent's attachment alone" {
	mount_device
	echo bytes >buffers/f
	py forked_child
}

@test "the GPU is found by its UUID, and a client without it is told so" {
	[[ $RIG == cuda-stand-in ]] || skip "needs the stand-in's several GPUs"
	export STAND_IN_CUDA_GPUS=2
	mount_device
	echo bytes >buffers/f
	py found_by_uuid
	unmount_fs
	mount_device index=1
	echo bytes >buffers/f
	UUID=$(info_of uuid) STAND_IN_CUDA_GPUS=1 py gpu_absent
}

@test "whichever driver call fails, the attach gives a sentence and leaves nothing behind" {
	[[ $RIG == cuda-stand-in ]] || skip "needs the stand-in's faults"
	mount_device
	random_file buffers/f $((7 * M))
	py driver_failures
}
