#!/usr/bin/env bats
# Two devices that share a tier: $A and $B are backed by $TIER, which has the store.

load ../common/helpers

# mount_tiers [OPTIONS]
mount_tiers() {
	local options=ram0.store=$STORE,ram1.backing=ram0,ram2.backing=ram0,access=$ACCESS device
	needs_access "$ACCESS"
	for device in ram0 ram1 ram2; do
		options+=,$device.size=32M,$device.page_size=256K,$device.commit_interval=0
	done
	mount_fs ram1,ram2,ram0 -o "$options${1:+,$1}"
	TIER=$MNT/ram0 A=$MNT/ram1 B=$MNT/ram2 DEV=$MNT/ram1
	export TIER A B
}

# on DEVICE COMMAND...: a helper that talks to that device.
on() {
	DEV=$1 "${@:2}"
}

# all_have NAME FILE: the store too.
all_have() {
	local directory
	for directory in "$MNT"/*/buffers "$STORE"; do
		cmp "$2" "$directory/$1" || return
	done
}

@test "a model that was evicted, by command or for another, returns from the tier and reads no disk" {
	stored first $((3 * M + 5))
	stored second $((3 * M))
	mount_tiers ram1.size=4M
	ctl prefetch buffers/first
	ctl prefetch buffers/second
	assert_attr resident "$A/buffers/first" -le "$M"
	cmp first "$A/buffers/first"
	ctl evict buffers
	cmp second "$A/buffers/second"
	cmp second "$B/buffers/second"
	on "$TIER" assert_stat store_read_bytes -eq $((6 * M + 5))
	assert_stat store_read_bytes -ge $((11 * M))
}

@test "commit, fsync and rename go through every tier, survive SIGKILL, and leave the data in each" {
	random_file data $((M + 7))
	mount_tiers ram2.backing=ram1
	cp data "$B/buffers/committed"
	on "$B" ctl commit buffers/committed
	dd if=data of="$B/buffers/synced" bs=1M conv=fsync status=none
	cp data "$B/buffers/draft"
	mv "$TIER/buffers/draft" "$TIER/buffers/renamed"
	for device in "$A" "$B" "$TIER"; do
		on "$device" assert_stat dirty -eq 0
		assert_attr resident "$device/buffers/committed" -eq $((M + 7))
	done
	kill_daemon
	for name in committed synced renamed; do
		cmp data "$STORE/$name"
	done
}

@test "an unmount saves what is dirty on every device, and seals it" {
	random_file data $((M + 7))
	mount_tiers ram2.backing=ram1
	for device in ram0 ram1 ram2; do
		cp data "$MNT/$device/buffers/$device"
	done
	unmount_fs
	mount_tiers
	for device in ram0 ram1 ram2; do
		all_have $device data
	done
	ctl verify .
	assert -z "$(last_error)"
}

@test "while one device has a file open for writing or dirty, any change through another is EBUSY" {
	stored f $((300 * K))
	mount_tiers
	for pair in 'ram1 ram2' 'ram1 ram0' 'ram0 ram1'; do
		read -r writer other <<<"$pair"
		DEV=$MNT/$other
		exec {fd}<>"$MNT/$writer/buffers/f"
		fails_with EBUSY poke 0 no "$DEV/buffers/f"
		contains "$(last_error)" "EBUSY open buffers/f: it is open for writing on $writer"
		poke 5 "$pair" "$MNT/$writer/buffers/f" f
		exec {fd}>&-
		fails_with EBUSY put "$DEV/buffers/f" no
		fails_with EBUSY py truncate "$DEV/buffers/f"
		fails_with EBUSY chmod u+s "$DEV/buffers/f"
		fails_with EBUSY ctl unmap buffers/f offset=0 length=256K discard
		contains "$(last_error)" "it is dirty on $writer; commit it there first"
		cmp -n 5 f "$DEV/buffers/f"
		on "$MNT/$writer" ctl commit buffers/f
		poke $((100 * K)) "$pair" "$DEV/buffers/f" f
		ctl commit buffers/f
		all_have f f
	done
}

@test "a view that can write keeps other devices from writing, and theirs are read-only" {
	stored f $((300 * K))
	mount_tiers
	ctl view regions/v from=buffers/f offset=0 length=4K
	on "$B" ctl view regions/v from=buffers/f offset=0 length=4K
	fails_with EBUSY poke 0 no "$TIER/buffers/f"
	contains "$(on "$TIER" last_error)" 'a region can write it through ram1'
	refute poke 0 no "$B/regions/v"
	poke 0 viewed "$A/regions/v" f
	rm "$A/regions/v" "$B/regions/v"
	ctl commit buffers/f
	poke 9 free "$TIER/buffers/f" f
	on "$TIER" ctl commit buffers/f
	all_have f f
}

@test "the next open sees a commit, beside an earlier open and a mapping" {
	for access in copy cached; do
		ACCESS=$access mount_tiers
		py beside_earlier_opens
		unmount_fs
	done
}

@test "what a direct mapping changed is seen once it is committed, and a pin passes to that version" {
	ACCESS=direct mount_tiers
	py through_direct_mappings
}

@test "an earlier open gets its own version or ESTALE, and follows appends" {
	mount_tiers
	py earlier_opens
	assert_stat checksum_errors -eq 0
}

@test "names, links and attributes that are changed through one device show at once on the others" {
	mount_tiers ram0.metadata_ttl=60
	py names
}

@test "a file keeps the time of its last write, in every tier" {
	mount_tiers ram1.backing=ram2
	echo data >"$A/buffers/f"
	touch -d @1000000000.5 "$A/buffers/f"
	echo data >"$A/buffers/g"
	written=$(stat -c %.9Y "$A/buffers/g")
	ctl commit .
	for directory in "$MNT"/*/buffers "$STORE"; do
		assert "$(stat -c %.1Y "$directory/f")" = 1000000000.5
		assert "$(stat -c %.9Y "$directory/g")" = "$written"
	done
}

@test "a time that is set through another device outlasts the writer's write-back" {
	mount_tiers
	py times_under_writer
}

@test "a directory's new mode holds at once on the other devices" {
	mount_tiers
	py directory_modes
}

@test "a file that is removed or replaced gives up its memory and its blocks on every device" {
	small_store 4M
	for backing in ram0 ram1; do
		mount_tiers ram2.backing=$backing
		py removed_everywhere
		unmount_fs
	done
}

@test "an open that races a replacement through another device gets the old file" {
	mount_tiers
	py opens_after_replacement
}

@test "random changes through any device leave all as plain files would be" {
	local sizes=ram0.size=1M,ram1.size=512K,ram1.page_size=64K,ram2.size=1M,ram2.page_size=512K
	for backing in ram0 ram1; do
		mount_tiers "$sizes,ram2.backing=$backing"
		SEED="$SEED $backing" py model "$(quick_or_long 200 20000)"
		unmount_fs
	done
}

@test "a file that is removed or replaced through another device stays whole for its writer" {
	mount_tiers
	py removed_under_writer
	eventually assert_stat used -eq 0
	eventually on "$TIER" assert_stat used -eq 0
	assert "$(ls "$STORE")" = ''
}

@test "a change from outside keeps the name, and the device's blocks are saved beside it" {
	stored f $((600 * K))
	mount_tiers
	poke $((300 * K)) ours "$A/buffers/f"
	on "$TIER" ctl evict buffers/f
	random_file theirs $((500 * K))
	cp theirs "$STORE/f"
	all_have f theirs
	assert "$(peek $((300 * K)) 4 "$STORE/f.conflict-1")" = ours
	contains "$(last_error)" ESTALE f.conflict-1
}

@test "a store that cannot sync fails the commit, and the device keeps the file until it can" {
	random_file data $((600 * K))
	faulty_store
	mount_tiers ram0.size=256K
	cp data "$A/buffers/f"
	fault fail-sync
	fails_with EIO ctl commit buffers/f
	assert_stat dirty -ge $((600 * K))
	fails_with EBUSY poke 0 no "$B/buffers/f"
	fault
	ctl commit buffers/f
	all_have f data
}

@test "verify reads the store, not the tier, and damage is never served" {
	random_file data "$M"
	mount_tiers
	cp data "$A/buffers/f"
	unmount_fs
	mount_tiers
	ctl verify buffers/f
	on "$TIER" assert_stat store_read_bytes -eq "$M"
	assert_stat used -eq 0
	unmount_fs
	py damage_record
	mount_tiers
	fails_with EIO ctl verify buffers/f
	fails_with EIO cat "$A/buffers/f"
	assert_stat checksum_errors -ge 1
}

@test "a device over a readonly tier is readonly, and a readonly device sees the others' commits" {
	stored f 100
	mount_tiers ram0.readonly
	assert "$(info_of readonly)" = 1
	fails_with EROFS poke 0 no "$A/buffers/f"
	unmount_fs
	mount_tiers ram1.readonly
	cmp f "$A/buffers/f"
	fails_with EROFS rm "$A/buffers/f"
	poke 0 new "$B/buffers/f" f
	on "$B" ctl commit buffers/f
	all_have f f
}

@test "info, df, status, metrics and doctor name the tier, and count its store once" {
	mount_tiers ram1.backing=RAM0,ram0.size=64M
	assert "$(info_of backing) $(info_of store)" = "ram0 $STORE"
	assert "$(on "$TIER" info_of backing)" = none
	assert "$(stat -f -c %b "$MNT" "$A" "$STORE" | uniq | wc -l)" -eq 1
	matches "$("$BUILD/devmemctl" status "$A")" "store +$STORE, through ram0"
	contains "$("$BUILD/devmemctl" metrics "$A")" 'backing="ram0"'
	run "$BUILD/devmemctl" doctor "$A"
	contains "$output" 'ram0, which caches'
	echo 1M >"$TIER/size"
	run "$BUILD/devmemctl" doctor "$A"
	contains "$output" 'ram0 (1.0 MiB) is no larger than this device'
}

@test "a backing that does not lead to a store is refused, with the reason" {
	refused() { mount_refused "$1" ram0,ram1,ram2 "$MNT" -o "$2"; }
	refused "ram1: backing: 'ram7' is not a device of this mount" ram1.backing=ram7
	refused 'its backing device needs a store: add ram0.store=DIR' ram1.backing=ram0
	refused 'ram1 has both a store and a backing device' "ram1.backing=ram0,ram1.store=$STORE"
	refused 'ram1 is backed by itself' ram1.backing=ram1
	refused 'is backed by itself' ram0.backing=ram1,ram1.backing=ram2,ram2.backing=ram1
	refused 'backing needs a value' ram1.backing=
	refused 'backing must name one' backing=ram0
	refute is_mounted "$MNT"
}
