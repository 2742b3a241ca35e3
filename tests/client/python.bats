#!/usr/bin/env bats
# The Python package's verbs, and what it refuses.

load helpers

@test "importing the package loads no framework, and a missing library is explained" {
	DEVMEMFS_LIBRARY="$T/absent.so" py missing_library
}

@test "every verb has a C call, and a Python function with the keys of the table" {
	mount_device
	BUILD="$BUILD" py every_verb
}

@test "the verbs act on files and trees, and failures carry errno, sentence and path" {
	stored f $((8 * M))
	mount_stored pin_limit=4M
	py verbs
}

@test "a verb is not hindered by its own open of a pinned file" {
	stored f $((4 * M))
	mount_stored
	ln -s f buffers/link
	py own_open
}

@test "any name and any value stays text" {
	mount_device
	py odd_names
}

@test "the verbs make every kind of region, and those without memory refuse to be attached" {
	mount_device
	py regions
}

@test "a batch takes effect whole, or says which line failed" {
	mount_device
	py batches
}

@test "through a read-only bind mount, caching works and changes give EROFS" {
	needs_root
	stored f "$M"
	mount_stored
	mkdir "$T/bound"
	mount --bind -o ro buffers "$T/bound"
	py read_only_mount
	umount "$T/bound"
	ctl view regions/v from=buffers/f
	mount --bind -o ro regions "$T/bound"
	py unmap_read_only
	umount "$T/bound"
}

@test "another user has the rights that the other doors give" {
	needs_root
	stored f "$M"
	mount_stored
	mkdir -m 777 buffers/open
	py_as "$NOBODY" another_user
}

@test "what cannot be attached is refused, with the reason" {
	truncate -s 8M "$T/node"
	mount_fs ram0,mapped0 -o "mapped0.path=$T/node"
	echo bytes >"$MNT/mapped0/buffers/f"
	mkfifo "$T/fifo"
	py refusals
}

@test "a malformed safetensors file is refused with its path and its fault, and is not held" {
	mount_device
	py malformed_files
}

@test "an ordinary user attaches from a mount of their own, whose memory is memfds" {
	needs_fuse_user
	cp "$DEVMEMFS" "$T/devmemfs"
	chown "$NOBODY:$NOBODY" "$MNT" "$STORE"
	unshare --mount --pid --fork --kill-child --mount-proc \
		"$TOOLS/as-fuse-user" "$NOBODY" "${PY[@]}" own_mount
}
