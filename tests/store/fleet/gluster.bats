#!/usr/bin/env bats
# One writing mount and two readonly ones, each on its own client of a real GlusterFS.

load helpers

@test "a file published by rename reaches every reader, and its pin follows" {
	start_fleet
	publish model $((2 * M))
	for reader in "${READERS[@]}"; do
		eventually on "$reader" ctl pin buffers/model
	done
	publish model $((3 * M))
	for reader in "${READERS[@]}"; do
		on "$reader"
		eventually cmp -s model "$DEV/buffers/model"
		eventually assert_attr resident "$DEV/buffers/model" -eq $((3 * M))
		assert_stat pinned -eq $((3 * M))
		eventually assert_stat used -eq $((3 * M))
		no_alarm_was_raised
	done
}

@test "readers that race the publisher see whole versions of a file, and of a link to shards" {
	start_fleet size=2M
	tool race
	for reader in "${READERS[@]}"; do
		on "$reader" no_alarm_was_raised
	done
}

@test "a directory is seen whole once it is renamed, and pins follow the names in it" {
	start_fleet
	mkdir v1 v2 "$W/.new"
	for shard in a b c; do
		random_file "v1/$shard" $((256 * K))
		random_file "v2/$shard" $((512 * K))
		head -c 1000 "v1/$shard" >"$W/.new/$shard"
	done
	# A reader that looks too early must not remember what it saw.
	on writer ctl commit buffers
	cat "$EXACT"/.new/{a,b,c} >/dev/null
	cp v1/* "$W/.new"
	mv "$W/.new" "$W/model"
	for reader in "${READERS[@]}"; do
		diff -r v1 "$T/$reader/ram0/buffers/model"
		on "$reader" ctl pin buffers/model
	done
	# With its defaults, GlusterFS shows the old directory until that has been left alone.
	has_v2_after_a_pause() { sleep 1.1 && diff -rq v2 "$DEV/buffers/model" >&2; }
	cp -r v2 "$W/.new"
	mv "$W/model" "$W/old"
	mv "$W/.new" "$W/model"
	for reader in "${READERS[@]}"; do
		on "$reader"
		eventually has_v2_after_a_pause
		assert_attr pinned "$DEV/buffers/model" -eq $((3 * 512 * K))
		assert_stat pinned -eq $((3 * 512 * K))
	done
}

@test "pinning a link again takes the new shards, with the budget of those that were removed" {
	start_fleet pin_limit=1M
	for version in v1 v2; do
		mkdir "$version"
		random_file "$version/a" $((512 * K))
		random_file "$version/b" $((512 * K))
		cp -r "$version" "$W/.new"
		mv "$W/.new" "$W/$version"
		ln -s "$version" "$W/.new"
		mv -T "$W/.new" "$W/model"
		[[ $version == v1 ]] || rm -r "$W/v1"
		for reader in "${READERS[@]}"; do
			on "$reader"
			has_it_pinned() { ctl pin buffers/model && assert_attr pinned "$DEV/buffers/$version" -eq "$M"; }
			eventually has_it_pinned
			diff -r "$version" "$DEV/buffers/model"
			assert_stat pinned -eq "$M"
		done
	done
}

@test "an open or attached file keeps its old bytes, and never mixes in new ones" {
	start_fleet
	publish model $((4 * M))
	publish attached "$M"
	export PYTHONPATH=$SOURCE/client/python LD_LIBRARY_PATH=$BUILD
	py old_bytes
}

@test "checksums cross clients, find rot, and take no rewrite for rot" {
	start_fleet
	publish f $((2 * M))
	publish rotten "$M"
	cmp f "$EXACT/f"
	eventually on writer is_sealed f
	eventually on writer is_sealed rotten
	for reader in "${READERS[@]}"; do
		on "$reader" ctl verify buffers/f
		assert -z "$(cat "$T/$reader/ram0/errors")"
		on "$reader" ctl evict buffers/f
	done
	py rewrite_is_no_rot
	on cached no_alarm_was_raised
	on exact no_alarm_was_raised
	poke 70000 rot brick/rotten
	fails_with EIO cat "$EXACT/rotten"
	contains "$(on exact last_error)" 'checksum mismatch'
}

@test "a second writer on another client is refused until the first is unmounted or dies" {
	start_server
	connect first
	connect second
	on first mount_store
	on second mount_refused 'is in use' ram0 "$T/second" -o "store=$T/second.store"
	echo data >"$T/first/ram0/buffers/f"
	cd "$T"
	eventually fusermount3 -u "$T/first"
	on second mount_store
	assert "$(cat buffers/f)" = data
	await_daemon "$T/first"
	on second kill_daemon
	on first mount_store
}

@test "random operations on GlusterFS agree with plain files, and leave checksums" {
	start_server
	connect writer
	on writer
	agrees_with_plain_files 1 "$STORE"
	mount_store readonly
	ctl verify buffers
	assert -z "$(cat errors)"
}

@test "64 clients race on GlusterFS, and nothing of theirs is taken for a change from outside" {
	start_server
	connect writer
	on writer
	survives_the_race
}
