#!/usr/bin/env bats
# Ordinary uses that filesystems like this one get wrong.

load helpers

@test "a large file through a copy device leaves the page cache and the daemon's own memory bounded" {
	needs_program fincore
	local size=$((384 * M))
	[[ -z ${SOAK-} ]] || size=$((2 * G))
	(($(awk '/^MemAvailable/ { print $2 }' /proc/meminfo) * K > 2 * size)) || skip "needs more free memory"
	mount_ram "access=copy,size=$size"
	CAP_SECONDS=100 cap_daemon
	py large_file $size
	is_uncached() { (($(fincore -nb -o RES "$1") == 0)); }
	eventually is_uncached buffers/f
}

@test "eight readers of one mapping at random get its bytes, and it is fetched once" {
	stored f $((16 * M))
	mount_store
	py random_readers
	assert_stat store_read_bytes -le $((16 * M))
}

@test "a download into a model cache works as on a disk, and its snapshot pins each blob once" {
	mount_store
	mkdir -p buffers/{.locks,blobs,refs,snapshots/{x,y}}
	random_file "$T/h" $((3 * M))
	exec {lock}>buffers/.locks/h.lock
	flock $lock
	refute flock -n buffers/.locks/h.lock true
	echo stale >buffers/blobs/h
	ln -s ../../blobs/h buffers/snapshots/x/f
	ln -s ../../blobs/h buffers/snapshots/y/f
	head -c "$M" "$T/h" >buffers/blobs/h.incomplete
	tail -c +$((M + 1)) "$T/h" >>buffers/blobs/h.incomplete
	mv buffers/blobs/h.incomplete buffers/blobs/h
	rm buffers/.locks/h.lock
	exec {lock}>&-
	cmp "$T/h" "$STORE/snapshots/x/f"
	ctl pin buffers/snapshots
	assert_stat pinned -eq $((3 * M))
	assert_attr pinned buffers/blobs/h -eq $((3 * M))
	cmp "$T/h" buffers/snapshots/y/f
}

@test "a model whose link is swapped in mid-load comes from one version" {
	mount_ram
	py link_swapped_in_mid_load
}
