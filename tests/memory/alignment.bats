#!/usr/bin/env bats
# A checkpoint's weights are used in place, by whatever path the file reaches the GPU.

load helpers

@test "weights behind scalars are aligned when they are loaded from a store, from any first page" {
	mount_cache
	for layout in fp8 clip resnet; do
		tool checkpoint write "$STORE/$layout" $layout
		peek $((3 * M)) 1 "buffers/$layout" >/dev/null
		tool checkpoint check "buffers/$layout"
	done
}

@test "they are aligned after cp, dd in small pieces and save_file, with or without a store" {
	tool checkpoint write original resnet $((200 * K))
	for mount in mount_gpu mount_cache; do
		$mount
		cp "$T/original" buffers/copied
		dd if="$T/original" of=buffers/pieces bs=4000 status=none
		tool checkpoint check buffers/copied buffers/saved
		tool checkpoint check buffers/pieces
		cmp "$T/original" buffers/copied
		cmp "$T/original" buffers/pieces
		unmount_fs
	done
}

@test "they are aligned behind a header of several pages, in a cache that is full" {
	tool checkpoint write "$STORE/long" clip $((5 * M))
	stored other $((20 * M))
	mount_cache size=16M
	cmp "$T/other" buffers/other
	tool checkpoint check buffers/long
	cmp "$STORE/long" buffers/long
}
