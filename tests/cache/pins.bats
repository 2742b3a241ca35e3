#!/usr/bin/env bats
# What becomes of a pin when its file grows, or its name goes to another file.
# shellcheck disable=SC2317 # on_both calls them

load ../common/helpers

# on_both FUNCTION: runs it in buffers/, without a store and then with one.
on_both() {
	local mount
	for mount in mount_ram mount_store; do
		"$mount" page_size=64K
		cd buffers || return
		"$1"
		assert -z "$(cat ../errors)"
		unmount_fs
	done
}

# sized PATH KIB [PATH KIB]...
sized() {
	while (($#)); do
		mkdir -p "$(dirname "$1")"
		random_file "$1" $(($2 * K))
		shift 2
	done
}

# pins_are PATH KIB [PATH KIB]...: and nothing else is pinned.
pins_are() {
	local total=0
	while (($#)); do
		assert_attr pinned "$1" -eq $(($2 * K))
		total=$((total + $2 * K))
		shift 2
	done
	assert_stat pinned -eq "$total"
}

exchange() {
	py exchange "$@"
}

@test "a pin passes to each version that is renamed over its file" {
	check() {
		sized f 256
		xctl f pin
		exec {reader}<f
		for size in 512 0 100; do
			sized elsewhere/new "$size"
			mv elsewhere/new f
			pins_are f "$size"
		done
		exec {reader}<&-
		head -c $((28 * K)) /dev/zero >>f
		pins_are f 128
		rm f
		eventually pins_are
	}
	on_both check
}

@test "a pin of a range passes on as that range, beside the new file's own" {
	check() {
		sized f 512 new 448
		xctl f pin offset=256K length=256K
		xctl new pin length=64K
		mv new f
		pins_are f 256
		assert "$(attr pages f | grep -c pinned)" -eq 2
	}
	on_both check
}

@test "a pin goes along with a renamed file or directory, and stays with a hard link" {
	check() {
		sized d/f 64 plain 128 new 192
		xctl d/f pin
		mv d e
		mv e/f plain
		pins_are plain 64
		ln plain link
		mv new plain
		pins_are link 64 plain 0
	}
	on_both check
}

@test "pins stay with their paths when files or directories are exchanged" {
	check() {
		sized f 64 g 128
		xctl f pin
		exchange g f
		pins_are f 128 g 0
		exchange f g
		pins_are f 64 g 0
		xctl g pin
		exchange f g
		pins_are f 128 g 64
		rm f g
		sized model/sub/shard 64 model/only 128 next/sub/shard 192 next/extra 256
		xctl model pin
		exchange next model
		pins_are model/sub/shard 192 next/only 128
	}
	on_both check
}

@test "the new version is loaded, and needs only the budget that the old one had" {
	stored f "$M"
	stored new "$M"
	mount_store pin_limit=1M,page_size=64K
	ctl pin buffers/f
	ctl unpin buffers/f length=64K
	ctl pin buffers/new offset=960K
	mv buffers/new buffers/f
	ctl wait
	pins_are buffers/f 960
	assert_attr resident buffers/f -eq $((960 * K))
	assert -z "$(cat errors)"
}

@test "a version that is over the budget is still renamed, and keeps only its own pins" {
	stored f $((512 * K))
	stored new $((2 * M))
	mount_store pin_limit=1M,page_size=64K
	ctl pin buffers/f
	ctl pin buffers/new length=64K
	mv buffers/new buffers/f
	matches "$(last_error)" 'EDQUOT pin buffers/f: .*its pin is dropped'
	pins_are buffers/f 64
	cmp "$T/new" buffers/f
}

@test "a rename that fails leaves the pins as they were" {
	mount_ram
	sized buffers/f 64 buffers/new 128
	ctl pin buffers/f
	ctl view regions/v from=buffers/f
	fails_with EBUSY mv buffers/new buffers/f
	pins_are buffers/f 64 buffers/new 0
}

@test "a pin of a whole direct file follows growth that the daemon is not told of" {
	mount_ram access=direct,page_size=64K
	sized buffers/whole 128 buffers/part 128
	ctl pin buffers/whole
	ctl pin buffers/part length=64K
	exec {fd}>>buffers/whole
	head -c $((64 * K)) /dev/zero >&$fd
	assert_attr pinned buffers/whole -eq $((192 * K))
	head -c $((64 * K)) /dev/zero | tee -a buffers/part >&$fd
	exec {fd}>&-
	eventually assert_stat pinned -eq $((320 * K))
	pins_are buffers/whole 256 buffers/part 64
}

@test "a pin that finds no file succeeds, and says so" {
	mkdir -p "$STORE"/{snapshot/empty,full}
	stored blob 100
	ln -s "$T/blob" "$STORE/snapshot/outside"
	ln -s missing "$STORE/snapshot/dangling"
	touch "$STORE/full/empty"
	mount_store
	ctl pin buffers/full
	assert -z "$(cat errors)"
	ctl pin buffers/snapshot
	matches "$(cat errors)" '^1 ENODATA pin buffers/snapshot: found no file.*links'
	ctl_write 'pin buffers/snapshot/empty async\nwait\n'
	matches "$(last_error)" '^2 ENODATA pin buffers/snapshot/empty: found no file'
	fails_with ENOENT ctl pin buffers/missing
}
