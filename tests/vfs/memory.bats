#!/usr/bin/env bats
# Device memory without a store.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

@test "a full device gives ENOSPC and stays usable" {
	mount_ram size=8M
	random_file "$T/f" $((10 * M))
	fails_with ENOSPC cp "$T/f" buffers/f
	size=$(stat -c %s buffers/f)
	assert "$size" -ge $((6 * M)) -a "$size" -le $((8 * M))
	cmp -n "$size" "$T/f" buffers/f
	poke 0 overwritten buffers/f
	assert_stat used -le $((8 * M))
	rm buffers/f
	random_file buffers/g $((6 * M))
}

@test "fallocate of more than is free fails at once, and keeps nothing" {
	mount_ram size=8M
	touch buffers/f
	fails_with ENOSPC fallocate -l 9M buffers/f
	fails_with ENOSPC fallocate -l 1T buffers/f
	assert "$(stat -c %s buffers/f) $(stat_of used)" = '0 0'
	random_file buffers/g $((7 * M))
}

@test "a long overwrite of a large file is seen every way as soon as it returns" {
	mount_ram size=128M
	ctl alloc buffers/f size=40M
	ctl view regions/v from=buffers/f
	py long_overwrite
}

@test "a small file does not cost a whole page" {
	mount_ram size=8M
	(cd buffers && seq 500 | split -l 1 -a 3)
	assert "$(cat buffers/* | wc -l)" -eq 500
	assert_stat used -le $((500 * 8 * K))
}

@test "the kernel cannot round a file's tail up to a huge page, however the file got its size" {
	needs_root
	for options in '' "store=$STORE"; do
		mount_ram "$options"
		py tail_stays_small "$DAEMON"
		unmount_fs
	done
}

@test "punching, truncating and the last close give memory back" {
	mount_ram
	random_file buffers/f $((16 * M))
	assert_stat used -eq $((16 * M))
	fallocate -p -l 4M buffers/f
	assert_stat used -eq $((12 * M))
	truncate -s 8M buffers/f
	assert_stat used -eq $((4 * M))
	exec {fd}<buffers/f
	rm buffers/f
	assert_stat used -eq $((4 * M))
	exec {fd}<&-
	eventually assert_stat used -eq 0
}

@test "reading holes takes no memory" {
	mount_ram size=4M
	truncate -s 32M buffers/f
	is_zero buffers/f
	assert_stat used -eq 0
}

@test "what is written through a mapping is counted" {
	mount_ram
	truncate -s 8M buffers/f
	py write_through_mapping
	assert_stat used -eq $((8 * M))
}

@test "a write-only open and an O_DIRECT read leave no host copy" {
	[[ $ACCESS != cached ]] || skip "access=cached uses the page cache"
	needs_program fincore
	mount_ram size=128M
	dd if=/dev/zero of=buffers/f bs=1M count=96 status=none
	dd if=buffers/f iflag=direct bs=1M status=none | cmp -n $((96 * M)) - /dev/zero
	[[ $ACCESS == direct ]] || assert "$(fincore -nb -o RES buffers/f)" -eq 0
	# A sanitizer keeps freed memory.
	grep -q 'lib[at]san' "/proc/$DAEMON/maps" ||
		assert "$(awk '/^RssAnon/ { print $2 }' "/proc/$DAEMON/status")" -lt $((64 * K))
}

@test "small writes do not each ask for security.capability" {
	[[ $ACCESS == direct ]] || skip "only direct writes bypass the daemon"
	mount_ram
	touch buffers/f
	fails_with ENODATA getfattr -n user.none buffers/f
	requests() { value_of syscr: "/proc/$DAEMON/io"; }
	before=$(requests)
	dd if=/dev/zero of=buffers/f bs=4K count=10000 status=none
	assert $(($(requests) - before)) -lt 100
}
