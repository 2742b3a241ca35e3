#!/usr/bin/env bats
# status, top in a pipe, metrics and doctor.

load helpers

teardown() {
	[[ -z ${ODD_MOUNT-} ]] || MNT=$ODD_MOUNT unmount_background
	common_teardown
}

@test "status draws where a file is resident, pinned and dirty, and loads nothing" {
	stored f $((16 * M))
	mount_store
	ctl pin buffers/f length=4M
	ctl prefetch buffers/f offset=8M length=4M
	head -c $((2 * M)) /dev/zero | dd of=buffers/f bs=2M seek=7 conv=notrunc iflag=fullblock status=none
	before=$(cat stats)
	COLUMNS=83 run devmemctl status buffers/f
	matches "${lines[0]}" 'SIZE +RESIDENT +PINNED +DIRTY +NAME'
	matches "${lines[1]}" '^####\.\.\.\.====\.\.!!  63% +16.0M +10.0M +4.0M +2.0M +buffers/f$'
	json_is ".paths[0] | [.size, .resident, .pinned, .dirty] == [$((16 * M)), $((10 * M)), $((4 * M)), $((2 * M))]
		and .pages[0] == {offset: 0, length: $((4 * M)), resident: true, pinned: true, dirty: false}" \
		status buffers/f
	assert "$(cat stats)" = "$before"
}

@test "status names the kind of a region, and sums a file with too many runs to map" {
	truncate -s 600M "$STORE/f"
	mount_store size=512M,page_size=64K
	for ((i = 0; i < 1800; i++)); do
		echo "prefetch buffers/f offset=$((i * 128 * K)) length=1"
	done >"$T/script"
	cat "$T/script" >ctl
	fails_with E2BIG attr pages buffers/f
	json_is ".paths[0] | .resident == $((1800 * 64 * K)) and .pages == null" status buffers/f
	ctl view regions/v from=buffers/f length=128K
	matches "$(devmemctl status regions)" '50% .* v \(view\)'
}

@test "a directory counts each file once, through links and never outside its tree" {
	mount_fs ram0,ram1 -o ram0.size=8M,ram1.size=8M
	cd "$DEV/buffers"
	mkdir d
	head -c 1000 /dev/zero | tee blob d/own "$T/outside" ../../ram1/buffers/other >/dev/null
	ln d/own d/hard
	ln -s ../blob ../blob/gone ../../../ram1/buffers/other "$T/outside" d
	ln -s . d/loop
	json_is '.paths[0] | .files == 2 and .size == 2000 and .resident == 2000' status d
	exits 1 'none: No such file' status none d
	exits 1 'ctl: it is not a buffer' status ../ctl
}

@test "without a path, status shows each device once, with its jobs, holders and files" {
	exits 0 'no devmemfs is mounted' status
	json_is '.paths == []' status
	stored f $((2 * M))
	stored cold $((2 * M))
	faulty_store
	MNT="$T/with space" mount_fs card -o profile=v80
	mount_store
	devmemctl alloc "$T/with space/card/buffers/b" size=1M bank=hbm3
	ctl prefetch buffers/f
	fault hold-read
	ctl prefetch buffers/cold async
	eventually store_is_waiting
	py status_while_attached >"$T/said"
	fault
	contains "$(<"$T/said")" "$T/with space/card" emulated 'in hbm3' "store   $STORE" \
		'prefetch buffers/cold, 2.0 MiB' 'holds buffers/f' '2.0 MiB held'
	needs_program jq
	jq -e '(.paths | map(.name)) == ["card", "ram0"] and (.paths[1] | .jobs[0].total == 2097152
		and .clients[0].path == "buffers/f" and .info.readonly == false and .stats.held == 2097152
		and (.entries | map(.name)) == ["buffers/f"])' "$T/json"
	needs_root
	mkdir "$T/again" "$T/part"
	mount --bind "$MNT" "$T/again"
	mount --bind buffers "$T/part"
	json_is '.paths | length == 2' status
	umount -i "$T/again" "$T/part"
}

@test "a large store does not slow the overview, which says how to list it" {
	(cd "$STORE" && touch {1..2001})
	mount_store
	exits 0 "too many to list unasked: devmemctl status $DEV/buffers" status
	json_is '.paths[0].entries == null' status
}

@test "top works in a pipe, for a count of frames" {
	mount_store
	run devmemctl top --count 3 --interval=0.05
	assert "$status" -eq 0
	assert "$(grep -c '  memory  ' <<<"$output")" -eq 3
	assert "$(grep -c '  now  ' <<<"$output")" -eq 2
	json_is '[., input] | map(.paths[0].per_second.evictions) == [null, 0]' top -n2 -d.05
	assert "$(timeout 20 devmemctl top -d .05 | head -n 1 | wc -l)" -eq 1
	exits 1 'No such file' top none
}

@test "a dead daemon is reported, and hides no other mount" {
	MNT=$T/other mount_fs ram0 -o size=8M
	mount_ram
	kill_daemon
	exits 1 "$MNT: the daemon has gone" status
	exits 1 "$T/other/ram0" status
	exits 1 'the daemon has gone' doctor
	exits 1 'the daemon has gone' pin "$DEV/buffers"
	exits 0 "devmemfs_up{path=\"$MNT\"} 0" metrics
	fusermount3 -uz "$MNT"
}

@test "metrics has every counter of stats, in groups as Prometheus wants them" {
	stored f $((2 * M))
	mount_fs ram0,ram1 -o "ram0.size=8M,ram0.store=$STORE,ram1.size=4M"
	devmemctl pin "$DEV/buffers/f"
	refute ctl nonsense
	devmemctl metrics >text
	labels="{path=\"$DEV\",device=\"ram0\"}"
	while read -r key value; do
		grep -Eq "^devmemfs_$key(_bytes|_total)?\\$labels $value\$" text || fail "no $key: $(<text)"
	done <"$DEV/stats"
	contains "$(<text)" "devmemfs_failures_total$labels 1" 'device="ram1",bank="mem"} 4194304'
	diff <(sed -n 's/^# TYPE \([^ ]*\) .*/\1/p' text | sort -u) <(sed -n 's/{.*//p' text | uniq | sort)
	refute grep ram1 <(devmemctl metrics "$DEV/buffers/f")
	assert "$(devmemctl metrics "$MNT" "$DEV")" = "$(<text)"
	json_is ".metrics | length == $(grep -vc '^#' text)" metrics
}

@test "any name stays text, in every output" {
	name=$'a"b\'c\\d\ne\e[31m\xff\xc2\x9b\xe2\x80\xae é'
	mkdir "$T/$name" "$STORE/$name"
	random_file "$STORE/$name/$name" $((2 * M))
	mount_fs ram0 -o "size=8M,pin_limit=1M,store=$STORE"
	ODD_MOUNT=$T/$name
	DEV=$ODD_MOUNT/ram0 mount_background ram0 "$ODD_MOUNT" -o size=4M
	NAME=$name py odd_name_stays_text
}

@test "with nothing mounted, doctor describes the machine and foretells a mount's access" {
	run devmemctl doctor
	contains "$output" "Linux $(uname -r)" "$(pkg-config --modversion fuse3)" privilege /dev/fuse \
		'huge pages' opencl helpers
	mount_fs ram0 -o size=8M
	contains "$output" "a new mount gets $(info_of access) on ram"
	STAND_IN_CUDA_GPUS=2 LD_LIBRARY_PATH=$BUILD/tests/stand-in \
		json_is '[.checks[] | select(.check == "cuda" and .verdict == "ok")] | length == 2' doctor
}

@test "doctor tells an ordinary user what stands in the way" {
	needs_access direct
	contains "$(guest doctor)" 'an ordinary user' fusermount3 'mount as root, for direct access'
	guest --version
	touch closed
	chmod 600 closed
	# shellcheck disable=SC2016
	run unshare --mount sh -c 'mount --bind closed /dev/fuse &&
		exec setpriv --reuid "$1" --regid "$1" --clear-groups bin/devmemctl doctor' sh "$NOBODY"
	assert "$status" -eq 1
	contains "$output" 'Permission denied, so you cannot mount' 'mode 0666'
}

@test "doctor says what would improve a device, and probes a store without changing it" {
	needs_access direct
	mount -t ramfs ramfs "$STORE"
	mount_store access=cached,page_size=64K
	before=$(stat -c %y "$STORE"; ls -A "$STORE")
	run devmemctl doctor buffers
	contains "$output" 'warn access      cached' 'mount without the access option' \
		'use a page_size of 2M' 'on ramfs' 'a reboot empties it' 'note direct I/O' 'note attributes' \
		'note holes'
	assert "$(stat -c %y "$STORE"; ls -A "$STORE")" = "$before"
	mkdir "$T/candidate"
	mount -t tmpfs tmpfs "$T/candidate"
	exits 0 'ok   holes' doctor "$T/candidate"
}
