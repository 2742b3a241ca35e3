#!/usr/bin/env bats
# What each verb does. Those that can go through the attribute are tried both ways.

load ../common/helpers

# by DOOR VERB PATH [WORD...]
by() {
	if [[ $1 == ctl ]]; then
		ctl "${@:2}"
	else
		xctl "$3" "$2" "${@:4}"
	fi
}

@test "alloc creates a buffer of zeros and takes its memory now" {
	mount_ram size=8M
	refute test -e buffers/f
	ctl alloc buffers/f size=6M
	assert "$(stat -c %s buffers/f)" -eq $((6 * M))
	is_zero buffers/f
	fails_with ENOSPC random_file buffers/g $((3 * M))
	dd if=/dev/urandom of=buffers/f bs=1M count=6 conv=notrunc status=none
	rm buffers/f buffers/g
	eventually assert_stat used -eq 0
}

@test "a failed alloc leaves nothing, and says why" {
	mount_ram size=8M
	echo data >buffers/taken
	fails_with ENOSPC ctl alloc buffers/f size=9M
	matches "$(last_error)" '^1 ENOSPC alloc buffers/f.*: .*9\.0 MiB.*8\.0 MiB'
	fails_with EEXIST ctl alloc buffers/taken size=1M
	fails_with ENOENT ctl alloc buffers/missing/f size=1M
	fails_with ENOENT ctl alloc buffers/f size=1M bank=hbm0
	fails_with EINVAL ctl alloc buffers/f size=0
	assert "$(ls buffers) $(cat buffers/taken)" = 'taken data'
	assert_stat used -lt "$M"
}

@test "with a store, alloc takes space there, and may exceed the device" {
	mount_store size=4M
	ctl alloc buffers/f size=16M
	assert $(($(stat -c %b "$STORE/f") * 512)) -ge $((16 * M))
	is_zero buffers/f
}

@test "alloc sizes a tensor from its dtype and shape" {
	mount_ram
	while read -r size tensor; do
		ctl alloc buffers/f "$tensor"
		assert "$(stat -c %s buffers/f)" -eq "$size"
		rm buffers/f
	done <<-'EOF'
		6220800 dtype=uint8 shape=1,1080,1920,3
		48 dtype=BFloat16 shape=2x3x4
		5 dtype=int4 shape=3,3
		7 dtype=float8_e4m3 shape=7
		100 dtype=float64 shape=10 size=100
		8392704 dtype=uint8 shape=1,1080,1920,4 layout=ubwc-rgba8888
	EOF
	for tensor in 'dtype=uint7 shape=1' 'dtype=uint8 shape=0' 'dtype=uint8' 'shape=4' \
		'dtype=int32 shape=4 size=15' 'dtype=int64 shape=4294967296,4294967296'; do
		fails_with EINVAL ctl alloc buffers/f "$tensor"
	done
}

@test "prefetch loads whole pages, once, and later reads do not miss" {
	stored f $((7 * M))
	for way in ctl xattr; do
		mount_store
		by $way prefetch buffers/f offset=$((2 * M - 1)) length=2
		assert_attr resident buffers/f -eq $((4 * M))
		by $way prefetch buffers/f
		by $way prefetch buffers/f
		misses=$(stat_of misses)
		cmp "$T/f" buffers/f
		assert_stat misses -eq "$misses"
		assert_stat store_read_bytes -eq $((7 * M))
		assert_stat pinned -eq 0
		unmount_fs
	done
}

@test "prefetch makes room, and gives ENOSPC if it cannot all fit" {
	stored a $((6 * M))
	stored b $((6 * M))
	mount_store size=8M
	ctl prefetch buffers/a
	cat buffers/a buffers/a >/dev/null
	ctl prefetch buffers/b
	assert_attr resident buffers/b -eq $((6 * M))
	fails_with ENOSPC ctl prefetch buffers
	contains "$(last_error)" '12.0 MiB'
	ctl pin buffers/a length=4M
	fails_with ENOSPC ctl prefetch buffers/b
}

@test "a range may end at the end of the file, and no later" {
	stored f $((3 * M + 1))
	mount_store unmap_align=1
	touch buffers/empty
	for verb in prefetch pin unpin commit evict unmap invalidate; do
		ctl $verb buffers/f offset=3M length=1
		ctl $verb buffers/f offset=1M
		ctl $verb buffers/empty
		fails_with ERANGE ctl $verb buffers/f offset=3M length=2
		fails_with ERANGE xctl buffers/f $verb offset=4M
		fails_with EINVAL ctl $verb buffers/f length=0
	done
	fails_with ERANGE ctl pin buffers/f offset=0x7fffffffffffffff length=0x7fffffffffffffff
}

@test "pinned pages stay through any pressure, and unpinned ones do not" {
	stored f $((4 * M))
	stored other $((16 * M))
	for way in ctl xattr; do
		mount_store size=8M
		by $way pin buffers/f
		cat buffers/other buffers/other >/dev/null
		assert_attr resident buffers/f -eq $((4 * M))
		by $way unpin buffers/f offset=3M length=1
		assert_attr pinned buffers/f -eq $((2 * M))
		assert_attr resident buffers/f -eq $((4 * M))
		ctl prefetch buffers/other length=6M
		assert_attr resident buffers/f -eq $((2 * M))
		unmount_fs
	done
}

@test "pins are not counted: pinned pages are skipped, and one unpin frees them" {
	stored f $((4 * M))
	mount_store size=8M
	ctl_write 'pin buffers/f length=2M\npin buffers/f\npin buffers/f\n'
	assert_stat pinned -eq $((4 * M))
	ctl unpin buffers/f
	assert_stat pinned -eq 0
	ctl unpin buffers/f
}

@test "pinning is all or nothing against pin_limit, which can be raised" {
	mkdir {"$T","$STORE"}/d
	stored first $((2 * M))
	stored d/a $((4 * M))
	stored d/b $((4 * M))
	mount_store size=16M
	ctl pin buffers/first
	for way in ctl xattr; do
		fails_with EDQUOT by $way pin buffers/d
		matches "$(last_error)" 'EDQUOT pin buffers/d: .*8\.0 MiB.*6\.0 MiB.*pin_limit.*8\.0 MiB'
		assert_stat pinned -eq $((2 * M))
	done
	echo 75% >pin_limit
	assert "$(cat pin_limit)" -eq $((12 * M))
	ctl pin buffers/d
	assert_stat pinned -eq $((10 * M))
	fails_with EINVAL put pin_limit lots
}

@test "unpin-all frees every pin and evicts nothing" {
	stored a $((2 * M))
	stored b $((4 * M))
	mount_store
	ctl_write 'pin buffers/a\npin buffers/b offset=2M\nunpin-all\n'
	assert_stat pinned -eq 0
	assert_attr resident buffers -eq $((4 * M))
}

@test "a pin belongs to the file: it follows a rename, and ends with truncation or removal" {
	stored f $((6 * M))
	mount_store
	ctl pin buffers/f
	mv buffers/f buffers/g
	assert_attr pinned buffers/g -eq $((6 * M))
	truncate -s 2M buffers/g
	assert_stat pinned -eq $((2 * M))
	rm buffers/g
	eventually assert_stat pinned -eq 0
	eventually assert_stat used -eq 0
}

@test "pinning a snapshot of links pins each blob once" {
	mkdir -p "$STORE"/{blobs,snapshots/{x,y}} "$T/blobs"
	for blob in h i unused; do
		stored blobs/$blob $((2 * M))
	done
	ln -s ../../blobs/h "$STORE/snapshots/x/f"
	ln -s ../../blobs/i "$STORE/snapshots/x/g"
	ln -s ../../blobs/h "$STORE/snapshots/y/f"
	ln -s ../../blobs/gone "$STORE/snapshots/y/g"
	for way in ctl xattr; do
		mount_store pin_limit=4M
		by $way pin buffers/snapshots
		assert_attr pinned buffers/blobs -eq $((4 * M))
		assert_attr resident buffers/blobs/unused -eq 0
		assert_stat store_read_bytes -eq $((4 * M))
		unmount_fs
	done
}

@test "small files are pinned for what they hold, not a page each" {
	for i in {1..50}; do
		echo "$i" >"$STORE/$i"
	done
	mount_store size=8M
	ctl pin .
	assert_attr pinned buffers -eq 141
	assert_stat used -lt "$M"
}

@test "commit saves its range, loads and evicts nothing, and sends clean data nowhere" {
	for way in ctl xattr; do
		stored f $((8 * M))
		mount_store
		poke 0 first buffers/f
		poke $((6 * M)) second buffers/f
		before="$(attr resident buffers/f) $(stat_of store_read_bytes)"
		by $way commit buffers/f offset=$((7 * M)) length=1
		assert "$(peek $((6 * M)) 6 "$STORE/f")" = second
		cmp -n "$M" "$T/f" "$STORE/f"
		by $way commit buffers
		assert "$(peek 0 5 "$STORE/f")" = first
		assert_stat dirty -eq 0
		written=$(stat_of store_write_bytes)
		assert "$written" -le $((128 * K))
		by $way commit buffers/f
		assert_stat store_write_bytes -eq "$written"
		assert "$(attr resident buffers/f) $(stat_of store_read_bytes)" = "$before"
		unmount_fs
	done
}

@test "committed data is later evicted with no write-back" {
	stored other $((8 * M))
	mount_store size=8M
	random_file buffers/f $((4 * M))
	ctl_write 'commit buffers/f\nprefetch buffers/other\n'
	assert_attr resident buffers/f -eq 0
	assert_stat evictions -gt 0
	assert_stat dirty_evictions -eq 0
	assert_stat store_write_bytes -eq $((4 * M))
}

@test "evict commits, then gives the memory back" {
	mount_store
	mkdir buffers/d
	for way in ctl xattr; do
		random_file "$T/f" $((6 * M))
		cp "$T/f" buffers/d/f
		by $way evict buffers/d/f offset=3M length=1
		assert_attr resident buffers/d/f -eq $((4 * M))
		by $way evict buffers/d
		assert_stat used -eq 0
		cmp "$T/f" "$STORE/d/f"
		cmp "$T/f" buffers/d/f
	done
}

@test "evict gives EBUSY, and evicts nothing, if part is pinned" {
	stored a $((4 * M))
	stored m $((4 * M))
	stored z $((4 * M))
	mount_store
	ctl_write 'prefetch buffers\npin buffers/m offset=2M\n'
	fails_with EBUSY xctl buffers/m evict
	fails_with EBUSY ctl evict buffers
	matches "$(last_error)" ': .*pinned'
	assert_attr resident buffers -eq $((12 * M))
	ctl evict buffers/m length=2M
}

@test "unmap drops pins and residency, and keeps the data" {
	stored f $((6 * M))
	mount_store
	for way in ctl xattr; do
		ctl pin buffers/f
		poke $((2 * M)) $way buffers/f "$T/f"
		by $way unmap buffers/f offset=2M length=2M
		assert "$(attr pinned buffers/f) $(attr resident buffers/f)" = "$((4 * M)) $((4 * M))"
		by $way unmap buffers
		assert "$(stat_of pinned) $(stat_of used)" = '0 0'
		cmp "$T/f" buffers/f
	done
}

@test "a ranged unmap must be aligned to unmap_align" {
	truncate -s 3G "$STORE/f"
	mount_store
	fails_with EINVAL ctl unmap buffers/f offset=1M length=2M
	fails_with EINVAL ctl unmap buffers/f length=1M discard
	unmount_fs
	mount_store unmap_align=1G
	fails_with EINVAL ctl unmap buffers/f offset=2M length=2M
	contains "$(last_error)" '1.0 GiB'
	ctl unmap buffers/f offset=1G length=1G
}

@test "unmap with discard zeroes exactly its range, in one regular file" {
	for mount in mount_ram mount_store; do
		$mount unmap_align=1
		random_file "$T/f" $((6 * M))
		cp "$T/f" buffers/f
		ln -s f buffers/link
		refute ctl unmap buffers discard
		refute ctl unmap buffers/link discard
		cmp "$T/f" buffers/f
		ctl unmap buffers/f offset=5 length=4M discard
		xctl buffers/f unmap offset=5M length=3 discard
		fallocate -p -o 5 -l 4M "$T/f"
		fallocate -p -o 5M -l 3 "$T/f"
		cmp "$T/f" buffers/f
		unmount_fs
	done
	cmp "$T/f" "$STORE/f"
}

@test "without a store everything is resident, and nothing can be evicted" {
	mount_ram size=8M
	random_file buffers/f $((6 * M))
	for way in ctl xattr; do
		for verb in prefetch commit invalidate unpin pin; do
			by $way $verb buffers/f
		done
		assert "$(attr resident buffers/f) $(attr pinned buffers/f)" = "$((6 * M)) $((6 * M))"
		ctl unpin-all
		fails_with EOPNOTSUPP by $way evict buffers/f
		fails_with EOPNOTSUPP by $way unmap buffers/f
	done
	contains "$(last_error)" store
	ctl unmap buffers/f discard
	assert_stat used -eq 0
}

@test "the cxl-ssd profile needs a store, and has its device's page size and alignment" {
	mount_refused store ssd "$MNT" -o profile=cxl-ssd
	truncate -s 2G "$STORE/f"
	mount_fs ssd -o "profile=cxl-ssd,store=$STORE,size=16M"
	DEV=$MNT/ssd
	assert "$(info_of emulated) $(info_of page_size)" = "1 $((512 * K))"
	ctl pin buffers/f length=8M
	fails_with EDQUOT ctl pin buffers/f offset=1G length=1
	fails_with EINVAL ctl unmap buffers/f length=8M
	ctl unmap buffers/f length=1G
	assert_stat pinned -eq 0
}
