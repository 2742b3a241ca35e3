#!/usr/bin/env bats
# Data on its way to and from the store, and a store that changes or fails.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

@test "files far larger than the device are written, read and remounted" {
	random_file "$T/f" $((24 * M + 123))
	mount_store size=4M
	cp "$T/f" buffers/a
	cp buffers/a buffers/b
	assert_stat used -le $((4 * M))
	assert_stat dirty_evictions -gt 0
	unmount_fs
	cmp "$T/f" "$STORE/a"
	mount_store size=4M
	cmp "$T/f" buffers/b
}

@test "when nothing can be evicted, I/O goes through to the store" {
	stored pinned $((4 * M))
	stored f $((5 * M))
	mount_store size=4M,pin_limit=100%
	ctl pin buffers/pinned
	poke $((3 * M - 2)) through buffers/f "$T/f"
	poke $((6 * M)) beyond buffers/f "$T/f"
	cmp "$T/f" buffers/f
	assert_attr resident buffers/f -eq 0
	sync buffers/f
	cmp "$T/f" "$STORE/f"
}

@test "fsync, fdatasync and O_SYNC survive SIGKILL" {
	mount_store
	echo fsync >buffers/a
	sync buffers/a
	echo fdatasync >buffers/b
	sync -d buffers/b
	echo osync | dd of=buffers/c oflag=sync status=none
	kill_daemon
	assert "$(cat "$STORE"/{a,b,c} | xargs)" = 'fsync fdatasync osync'
}

@test "a committed range that ends in a gap before the last write is all in the store" {
	mount_store
	for verb in commit evict; do
		poke 0 a buffers/$verb
		poke $((5 * M)) b buffers/$verb
		poke $((7 * M)) c buffers/$verb
		ctl $verb buffers/$verb length=2M
		cmp -n $((2 * M)) buffers/$verb "$STORE/$verb"
		assert_attr dirty buffers/$verb -gt 0
	done
}

@test "a pin on a whole file follows its growth while the budget lasts" {
	stored f "$M"
	mount_store size=16M,pin_limit=6M
	ctl pin buffers/f
	head -c 3M /dev/urandom | tee -a "$T/f" >>buffers/f
	assert_attr pinned buffers/f -eq $((4 * M))
	head -c 20M /dev/urandom | tee -a "$T/f" >>buffers/f
	assert_stat pinned -gt $((5 * M))
	assert_stat pinned -le $((6 * M))
	cmp "$T/f" buffers/f
}

@test "a file changed in the store is seen at its next open" {
	stored f $((3 * M))
	mount_store
	cmp "$T/f" buffers/f
	poke 5 'same size' "$STORE/f" "$T/f"
	cmp "$T/f" buffers/f
	poke $((4 * M)) longer "$STORE/f" "$T/f"
	cmp "$T/f" buffers/f
	echo shorter >"$STORE/f"
	assert "$(cat buffers/f)" = shorter
	assert -z "$(cat errors)"
}

@test "a file replaced in the store keeps its pin, and earlier opens keep the old file" {
	stored f $((2 * M))
	stored new $((4 * M))
	mount_store
	ctl pin buffers/f
	exec {fd}<buffers/f
	mv "$STORE/new" "$STORE/f"
	cmp "$T/new" buffers/f
	eventually assert_attr pinned buffers/f -eq $((4 * M))
	cmp "$T/f" - <&$fd
	exec {fd}<&-
	eventually assert_stat used -eq $((4 * M))
}

@test "in a conflict the outside version keeps the name, and our blocks are saved beside it" {
	stored f $((8 * M))
	mount_store
	for n in 1 2; do
		poke $((5 * M)) "ours$n" buffers/f
		stored outside $((3 * M))
		if ((n == 1)); then mv "$STORE/outside" "$STORE/f"; else cp "$T/outside" "$STORE/f"; fi
		cmp "$T/outside" buffers/f
		eventually grep -q "f.conflict-$n" errors
		assert "$(peek $((5 * M)) 5 buffers/f.conflict-$n)" = "ours$n"
		assert "$(du -k "$STORE/f.conflict-$n" | cut -f1)" -le 2048
	done
	unmount_fs
	cmp "$T/outside" "$STORE/f"
}

@test "write-back never overwrites a change from outside that no open has seen" {
	stored f "$M"
	mount_store
	poke 0 ours buffers/f
	poke 0 THEIRS "$STORE/f" "$T/f"
	unmount_fs
	cmp "$T/f" "$STORE/f"
	assert "$(peek 0 4 "$STORE/f.conflict-1")" = ours
}

@test "a full store fails the commit, loses nothing, and recovers when there is room" {
	small_store 8M
	random_file "$T/f" $((4 * M))
	mount_store
	cp "$T/f" buffers/f
	fails_with ENOSPC random_file "$STORE/filler" $((9 * M))
	fails_with ENOSPC ctl commit buffers/f
	fails_with ENOSPC sync buffers/f
	fails_with ENOSPC ctl evict buffers/f
	fails_with ENOSPC ctl alloc buffers/g size=1M
	assert_attr dirty buffers/f -eq $((4 * M))
	cmp "$T/f" buffers/f
	rm "$STORE/filler"
	ctl commit buffers/f
	cmp "$T/f" "$STORE/f"
}

@test "when both store and device are full, the writer is told, and rm makes room" {
	small_store 4M
	mount_store size=2M,page_size=256K
	fails_with ENOSPC dd if=/dev/zero of=buffers/f bs=64K count=256 status=none
	rm buffers/f
	eventually assert_stat used -eq 0
	random_file buffers/g $((3 * M))
	sync buffers/g
}

@test "a failed write or sync keeps the data dirty, and fails fsync" {
	faulty_store
	mount_store
	for failure in fail-write fail-sync; do
		random_file "$T/f" "$M"
		cp "$T/f" buffers/f
		fault $failure
		fails_with EIO sync buffers/f
		fails_with EIO ctl commit buffers/f
		assert_attr dirty buffers/f -eq "$M"
		fault
		ctl commit buffers/f
		cmp "$T/f" "$STORE/f"
	done
}

@test "a failed read gives EIO, and caches nothing wrong" {
	stored f $((3 * M))
	faulty_store
	mount_store
	fault fail-read
	fails_with EIO cat buffers/f
	fails_with EIO ctl pin buffers/f
	assert "$(attr resident buffers/f) $(stat_of pinned)" = '0 0'
	fault
	cmp "$T/f" buffers/f
}

@test "a write during a commit is not taken for clean" {
	faulty_store
	mount_store
	random_file "$T/f" "$M"
	cp "$T/f" buffers/f
	fault hold-write
	ctl commit buffers/f async
	eventually store_is_waiting
	spawn poke 0 meanwhile buffers/f "$T/f"
	writer=$!
	PATIENCE=1 eventually is_gone $writer 2>/dev/null || true
	fault
	wait $writer
	ctl_write 'wait\nevict buffers/f\n'
	cmp "$T/f" "$STORE/f"
}

@test "writers, readers and commands race on a tiny device" {
	mount_store size=1M,page_size=64K
	py race_on_a_tiny_device
}

@test "random reads of a large file load their blocks, and a page once half of it has been read" {
	stored f $((64 * M))
	mount_store size=32M
	py read_at_random
}

@test "models that are read in turn, and together exceed the device, do not evict each other whole" {
	truncate -s 16M "$STORE"/{a,b,c}
	poke 0 x "$STORE"/{a,b,c}
	mount_store size=40M,page_size=512K
	for turn in {1..6}; do
		((turn != 3)) || before=$(stat_of store_read_bytes)
		for name in a b c; do
			loaded=$(stat_of store_read_bytes)
			dd if=buffers/$name of=/dev/null bs=512K iflag=direct status=none
			((turn < 3)) || assert_stat store_read_bytes -le $((loaded + 12 * M))
		done
	done
	assert_stat store_read_bytes -gt "$before"
}
