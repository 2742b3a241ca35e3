#!/usr/bin/env bats

load ../common/helpers

setup() {
	common_setup
	random_file "$T/f" $((3 * M))
	poke $((2 * M + 100)) 'the rotting spot' "$T/f"
}

# Changes a file's data and none of its times, on a disk_store with no journal.
rot() {
	umount "$STORE"
	poke "$(grep -abo 'the rotting spot' "$T/image" | cut -d: -f1)" THE "$T/image"
	mount -o loop "$T/image" "$STORE"
}

# Leaves buffers/f in the store, with sealed checksums.
seal() {
	mount_store
	cp "$T/f" buffers/f
	unmount_fs
}

verify_is_clean() {
	ctl verify "$1"
	assert -z "$(cat errors)"
	assert_stat checksum_errors -eq 0
}

verify_says_unchecked() {
	ctl verify "$1"
	matches "$(last_error)" 'ENODATA .*unchecked'
	assert_stat checksum_errors -eq 0
}

@test "rot is found by verify and by reading, and the rest of the file stays readable" {
	disk_store ext4 -O ^has_journal
	seal
	rot
	mount_store
	fails_with EIO ctl verify buffers
	matches "$(last_error)" 'EIO verify buffers: .*checksum'
	assert_stat checksum_errors -ge 1
	fails_with EIO xctl buffers/f verify
	fails_with EIO cat buffers/f
	fails_with EIO ctl pin buffers/f
	assert_stat pinned -eq 0
	cmp -n "$M" "$T/f" buffers/f
	cp "$T/f" buffers/f
	ctl_write 'evict buffers/f\nverify buffers/f\n'
	cmp "$T/f" buffers/f
}

@test "a small write does not make rot in its block, or elsewhere, pass for data" {
	disk_store ext4 -O ^has_journal
	seal
	rot
	mount_store
	poke 0 elsewhere buffers/f
	poke $((2 * M)) nearby buffers/f 2>/dev/null || true
	unmount_fs
	mount_store
	fails_with EIO ctl verify buffers/f
}

@test "verify calls a file without checksums unchecked, and records them" {
	disk_store ext4 -O ^has_journal
	cp "$T/f" "$STORE/f"
	mount_store
	verify_says_unchecked buffers/f
	unmount_fs
	rot
	mount_store
	fails_with EIO ctl verify buffers/f
}

@test "checksums survive our own rename, link, chmod, attributes and times" {
	seal
	mount_store
	mkdir buffers/d
	mv buffers/f buffers/d/g
	ln buffers/d/g buffers/h
	chmod 600 buffers/h
	setfattr -n user.note -v x buffers/h
	touch -d @1000 buffers/h
	rm buffers/h
	unmount_fs
	mount_store
	verify_is_clean buffers/d/g
}

@test "checksums follow writes, truncation and holes" {
	seal
	mount_store
	poke 70000 changed buffers/f
	truncate -s $((2 * M + 5)) buffers/f
	fallocate -p -o 100000 -l 300000 buffers/f
	poke $((5 * M)) far buffers/f
	unmount_fs
	mount_store
	verify_is_clean buffers/f
}

@test "a change from outside raises no false alarm, even with the old modification time" {
	seal
	touch -r "$STORE/f" "$T/times"
	poke 5 outside "$STORE/f" "$T/f"
	touch -r "$T/times" "$STORE/f"
	mount_store
	cmp "$T/f" buffers/f
	verify_says_unchecked buffers/f
}

@test "a crash raises no false alarm" {
	seal
	mount_store size=2M,page_size=64K
	dd if=/dev/urandom of=buffers/f bs=1M count=3 conv=notrunc status=none
	assert_stat dirty_evictions -gt 0
	kill_daemon
	fusermount3 -uz "$MNT"
	mount_store
	cmp "$STORE/f" buffers/f
	ctl verify buffers/f
	assert_stat checksum_errors -eq 0
}

@test "checksums that are damaged or deleted are only dropped" {
	seal
	find "$STORE/.devmemfs" -type f -size +0 -exec shred -n 1 -x {} +
	mount_store
	cmp "$T/f" buffers/f
	verify_says_unchecked buffers/f
	unmount_fs
	rm -r "$STORE/.devmemfs"
	mount_store
	cmp "$T/f" buffers/f
	verify_says_unchecked buffers/f
}

@test "removing a file removes its checksums" {
	mount_store
	unmount_fs
	before=$(find "$STORE" -type f)
	seal
	assert "$(find "$STORE" -type f | wc -l)" -ge 2
	mount_store
	rm buffers/f
	unmount_fs
	assert "$(find "$STORE" -type f)" = "$before"
}

@test ".devmemfs is hidden, and its name cannot be taken" {
	seal
	mount_store
	assert "$(ls -A buffers)" = f
	fails_with ENOENT stat buffers/.devmemfs
	refute mkdir buffers/.devmemfs
	refute mv buffers/f buffers/.devmemfs
	mkdir -p buffers/d/.devmemfs
	verify_is_clean buffers/f
}

@test "checksums that cannot be read for a while are not given up" {
	mount_store
	random_file buffers/f $((2 * M))
	unmount_fs
	faulty_store
	mount_store
	fault fail-sums
	fails_with EIO ctl verify buffers/f
	contains "$(last_error)" checksums
	fails_with EIO cat buffers/f
	fault
	ctl verify buffers/f
	refute grep unchecked errors
}
