#!/usr/bin/env bats
# Stores that the released daemon wrote, under today's.

load helpers

# Leaves the same files in $T/plain and in buffers/.
write_files() {
	mkdir -p "$T/plain/model/deeper" "$T/plain/empty directory"
	(
		cd "$T/plain" || exit
		random_file model/weights $((5 * M + 1))
		random_file model/deeper/block $((64 * K))
		head -c 200K /dev/zero >zeros
		echo small >'café 1'
		: >empty
		truncate -s 40M sparse
		poke $((20 * M - 2)) island sparse
		ln model/weights linked
		ln -s model/weights latest
		chmod 600 zeros
		setfattr -n user.note -v kept model/weights
	)
	cp -a "$T/plain/." buffers
	poke $((M - 1)) changed buffers/model/weights "$T/plain/model/weights"
	ctl alloc buffers/tensor dtype=float16 shape=3,1024
	truncate -s 6K "$T/plain/tensor"
	touch -r buffers/tensor "$T/plain/tensor"
	touch -r "$T/plain/model/weights" buffers/model/weights
}

# listing DIRECTORY
listing() {
	find "$1" -mindepth 1 \( -type f -printf '%P %m %n %s %T@\n' -o -printf '%P %y %m %l\n' \) | sort
}

is_whole() {
	diff -r --no-dereference "$T/plain" buffers
	diff <(listing "$T/plain") <(listing buffers)
	assert "$(getfattr --only-values -n user.note buffers/linked)" = kept
	assert_attr dtype buffers/tensor = float16
	assert_attr shape buffers/tensor = 3,1024
}

# Of a file with no checksums, `verify` leaves a line in `errors`.
is_checked() {
	ctl verify .
	assert -z "$(<errors)"
	assert_stat checksum_errors -eq 0
}

@test "a released store verifies as checked and opens whole, also read-only" {
	released mount_store
	write_files
	unmount_fs
	for options in readonly ''; do
		mount_store "$options"
		is_checked
		is_whole
		unmount_fs
	done
}

@test "the released checksums catch a flipped bit" {
	disk_store ext4
	released mount_store
	{ head -c 100K /dev/zero | tr '\0' a && echo needle-in-the-store; } >buffers/f
	unmount_fs
	umount "$STORE"
	poke "$(grep -abom 1 needle-in-the-store "$T/image" | cut -d : -f 1)" N "$T/image"
	mount -o loop "$T/image" "$STORE"
	mount_store
	fails_with EIO ctl verify buffers/f
	fails_with EIO cat buffers/f
	assert "$(peek 0 3 buffers/f)" = aaa
}

@test "what the released daemon committed before it was killed is whole" {
	released mount_store
	write_files
	ctl commit .
	kill_daemon
	fusermount3 -uz "$MNT"
	mount_store
	is_whole
	ctl verify .
}

@test "a released store that today's daemon has changed is whole under either" {
	released mount_store
	write_files
	unmount_fs
	mount_store
	poke $((3 * M)) today buffers/model/weights "$T/plain/model/weights"
	touch -r "$T/plain/model/weights" buffers/model/weights
	unmount_fs
	mount_store
	is_checked
	is_whole
	unmount_fs
	released mount_store
	is_whole
	ctl verify .
}
