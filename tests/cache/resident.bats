#!/usr/bin/env bats
# Large resident files of a store are direct with no pin, and being open costs nobody anything.

load ../common/helpers

setup() {
	ACCESS=direct
	common_setup
	SIZE=$((20 * M + 5))
	model model "$SIZE"
}

# model NAME SIZE: as `stored`, for a file that starts like GGUF.
model() {
	stored "$1" "$2" && poke 0 GGUF "$T/$1" "$STORE/$1"
}

# has_access NAME PIECE...
has_access() {
	contains "$(attr access "buffers/$1")" "${@:2}"
}

is_direct() {
	assert_attr access "buffers/$1" = direct
}

# open_direct NAME: leaves it open as $reader.
open_direct() {
	ctl prefetch "buffers/$1"
	eventually is_direct "$1"
	exec {reader}<"buffers/$1"
	is_direct "$1"
}

reader_sees() {
	py reads_as "$reader" "$T/$1"
}

close_reader() {
	exec {reader}<&-
	eventually assert_stat overdraft -eq 0
}

@test "a model that has been read once is direct, and is neither held nor counted in hits" {
	mount_store
	has_access model 'copy (it is not wholly resident)'
	cmp buffers/model "$T/model"
	eventually is_direct model
	exec {reader}<buffers/model
	hits=$(stat_of hits)
	reader_sees model
	assert_stat hits -eq "$hits"
	assert_stat held -eq 0
	assert "$(<clients)" = ''
	close_reader
}

@test "by default only files that nobody writes through a mapping are direct, and access says why" {
	stored data "$SIZE"
	stored sealed "$SIZE"
	stored tensors "$SIZE"
	model small $((15 * M))
	chmod a-w "$STORE/sealed"
	printf '\x02\0\0\0\0\0\0\0{}' | dd of="$STORE/tensors" conv=notrunc status=none
	mount_store size=128M
	ctl prefetch buffers
	is_direct model && is_direct sealed && is_direct tensors
	has_access data 'copy (' 'direct=resident'
	has_access small 'copy (' '16 MiB'
	exec {writer}<>buffers/model
	has_access model 'copy (at its first open' 'for writing'
	exec {writer}<&-
	contains "$("$BUILD/devmemctl" status buffers/small)" 'access' 'copy (it is not pinned'
	assert "$("$BUILD/devmemctl" --json status buffers |
		jq -c '[.paths[0].entries[] | select(.name | test("^s")) | .access, .access_reason]')" = \
		'["direct",null,"copy","it is not pinned, and is smaller than 16 MiB"]'
}

@test "readonly and direct=resident extend that to any file, and direct=pinned takes it away" {
	stored data "$SIZE"
	for option in readonly direct=resident; do
		mount_store $option
		ctl prefetch buffers/data
		is_direct data
		unmount_fs
	done
	mount_store direct=pinned
	ctl prefetch buffers/model
	has_access model 'copy (' 'direct=pinned'
	ctl pin buffers/model
	is_direct model
	unmount_fs
	mount_refused "direct: 'some' is not auto, resident or pinned" ram0 "$MNT" -o direct=some
	mount_refused "load: 'now' is not demand or open" ram0 "$MNT" -o load=now
}

@test "evicting an open file takes its memory off the account until the last close" {
	mount_store
	open_direct model
	ctl evict buffers/model
	assert_attr resident buffers/model -eq 0
	assert_stat used -eq 0
	assert_stat overdraft -eq $((20 * M + 4 * K))
	reader_sees model
	close_reader
	assert_stat used -eq 0
	has_access model 'not wholly resident'
	cmp buffers/model "$T/model"
}

@test "a mapping keeps evicted memory after its descriptor is closed" {
	mount_store
	ctl prefetch buffers/model
	py mapping_outlives_eviction
}

@test "pin, prefetch, attach, writes and a smaller size all get the room of an open file" {
	stored other $((30 * M))
	mount_store size=32M,pin_limit=100%
	for command in pin prefetch attach write size; do
		open_direct model
		case $command in
		attach) py attach_once buffers/other ;;
		write) cp "$T/other" buffers/copy ;;
		size) put size 2M ;;
		*) ctl $command buffers/other ;;
		esac
		assert_stat used -le "$(stat_of capacity)"
		# A write may as well evict its own earlier pages.
		[[ $command == write ]] || assert_stat overdraft -gt 0
		reader_sees model
		close_reader
		assert_stat used -le "$(stat_of capacity)"
		ctl unpin-all
	done
	cmp buffers/copy "$T/other"
	assert "$(<errors)" = ''
}

@test "an open file is evicted last" {
	stored other $((100 * M))
	mount_store
	open_direct model
	cmp buffers/other "$T/other"
	assert_attr resident buffers/model -eq "$SIZE"
	close_reader
}

@test "an evicted open file is pinned again with no load, and others make way" {
	stored other $((30 * M))
	mount_store size=32M,pin_limit=100%
	open_direct model
	ctl prefetch buffers/other
	loaded=$(stat_of store_read_bytes)
	ctl pin buffers/model
	assert_stat store_read_bytes -eq "$loaded"
	assert_stat overdraft -eq 0
	assert_stat used -le $((32 * M))
	close_reader
	assert_attr pinned buffers/model -eq "$SIZE"
}

@test "past overdraft_limit new files get copy, until others are closed" {
	model second "$SIZE"
	mount_store overdraft_limit=30M
	ctl prefetch buffers/second
	open_direct model
	has_access second 'copy (' overdraft_limit
	cmp buffers/second "$T/second"
	close_reader
	eventually is_direct second
}

@test "readers see writes, holes, discards and truncation, also after an eviction" {
	mount_store
	open_direct model
	ctl evict buffers/model offset=0 length=8M
	poke $((3 * M)) new buffers/model "$T/model"
	fallocate -p -o $((4 * M)) -l $((6 * M)) buffers/model
	ctl unmap buffers/model discard offset=12M length=2M
	fallocate -p -o $((4 * M)) -l $((6 * M)) "$T/model"
	fallocate -p -o $((12 * M)) -l $((2 * M)) "$T/model"
	truncate -s $((17 * M + 1)) buffers/model "$T/model"
	reader_sees model
	ctl evict buffers/model
	truncate -s $((16 * M + 1)) buffers/model "$T/model"
	assert_stat overdraft -eq $((16 * M + 4 * K))
	close_reader
	ctl commit buffers/model
	cmp "$STORE/model" "$T/model"
}

@test "an open file can be overwritten, and extended, far past the size of the device" {
	random_file "$T/larger" $((50 * M))
	mount_store size=24M
	open_direct model
	cp "$T/larger" buffers/model
	truncate -s 90M buffers/model "$T/larger"
	poke $((130 * M)) end buffers/model "$T/larger"
	assert_stat used -le $((24 * M))
	reader_sees larger
	close_reader
	ctl commit buffers/model
	cmp "$STORE/model" "$T/larger"
	eventually assert_stat used -le $((24 * M))
}

@test "a writer that joins through a mapping loses nothing, and errors notes it" {
	mount_store size=24M
	open_direct model
	ctl evict buffers/model
	py write_through_mapping
	contains "$(<errors)" 'EOPNOTSUPP msync buffers/model'
	assert "$(wc -l <errors)" -eq 1
	close_reader
	unmount_fs
	cmp "$STORE/model" "$T/model"
}

@test "a writer that comes after the readers have gone keeps the promise of msync" {
	mount_store
	ctl prefetch buffers/model
	py read_then_msync
	assert "$(<errors)" = ''
}

@test "direct readers follow what is appended in the store" {
	mount_store readonly
	open_direct model
	for size in 100 $((5 * M)); do
		head -c $size /dev/urandom | tee -a "$T/model" >>"$STORE/model"
		eventually reader_sees model
	done
	close_reader
}

@test "readers keep a file that is replaced or removed, and its memory goes with them" {
	model next "$SIZE"
	mount_store
	open_direct model
	mv buffers/next buffers/model
	cmp buffers/model "$T/next"
	rm buffers/model
	reader_sees model
	close_reader
	eventually assert_stat used -eq 0
}

@test "load=open loads a model that fits at its first open, and nothing else" {
	stored data "$SIZE"
	model huge $((40 * M))
	mount_store size=32M,load=open
	for name in data huge; do
		exec {reader}<buffers/$name
		assert_attr resident buffers/$name -le $((2 * M))
		close_reader
	done
	for verb in status cancel wait; do
		"$BUILD/devmemctl" $verb buffers/model >/dev/null
	done
	py cancel_and_wait buffers/model
	assert_attr resident buffers/model -eq 0
	exec {reader}<buffers/model
	is_direct model
	reader_sees model
	close_reader
}

@test "an open that waits for a stalled store can be killed, and status, cancel and wait go on" {
	faulty_store
	mount_store load=open
	stat buffers/model >/dev/null
	fault hold-read
	spawn cat buffers/model
	opener=$!
	eventually store_is_waiting
	for verb in status cancel wait; do
		"$BUILD/devmemctl" $verb buffers/model >/dev/null
	done
	kill -TERM $opener
	eventually is_gone $opener
	fault
}

@test "an open that waits for its load survives Ctrl-Z" {
	faulty_store
	mount_store load=open
	stat buffers/model >/dev/null
	fault hold-read
	spawn cmp buffers/model "$T/model"
	opener=$!
	eventually store_is_waiting
	kill -STOP $opener
	eventually grep -q 'State:.T' /proc/$opener/status
	fault
	kill -CONT $opener
	wait $opener
}

@test "a load for an open gives way to a pin and to a smaller size" {
	stored other $((16 * M))
	faulty_store slow-read
	mount_store size=24M,load=open,pin_limit=100%,page_size=256K
	for command in pin size; do
		spawn cmp buffers/model "$T/model"
		opener=$!
		eventually assert_attr resident buffers/model -gt $((9 * M))
		if [[ $command == pin ]]; then ctl pin buffers/other; else put size 8M; fi
		fault
		wait $opener
		eventually ctl unmap buffers
		fault slow-read
	done
}

@test "an open of a file that is being pinned waits, and is direct" {
	faulty_store
	mount_store load=open,overdraft_limit=1M
	stat buffers/model >/dev/null
	fault hold-read
	ctl pin buffers/model async
	eventually store_is_waiting
	spawn bash -c 'exec <buffers/model && getfattr --only-values -n user.devmem.access buffers/model' \
		>"$T/access"
	opener=$!
	eventually grep -qx request_wait_answer /proc/$opener/wchan
	fault
	wait $opener
	assert "$(<"$T/access")" = direct
}

@test "a pin that comes and goes leaves an open file evictable" {
	mount_store
	open_direct model
	ctl pin buffers/model
	head -c 1 buffers/model >/dev/null
	ctl unpin buffers/model
	ctl evict buffers/model
	close_reader
}

@test "pages that the kernel has kept do not stop a model from becoming direct" {
	mount_store
	exec {reader}<buffers/model
	cat <&$reader >/dev/null
	put size 4M
	put size 64M
	close_reader
	eventually has_access model 'copy (it is not wholly'
	cat buffers/model >/dev/null
	eventually is_direct model
}

@test "hits and misses count the pages of an attach" {
	mount_store
	py attach_once buffers/model
	assert_stat misses -eq 11
	hits=$(stat_of hits)
	py attach_once buffers/model
	assert_stat misses -eq 11
	assert_stat hits -ge $((hits + 11))
}

@test "seeded changes, commands and opens agree with a plain file" {
	stored other $((20 * M))
	mount_store size=28M,pin_limit=100%,direct=resident
	py random_life "$(quick_or_long 250 20000)"
	eventually assert_stat overdraft -eq 0
	unmount_fs
	cmp "$STORE/model" "$T/model"
}
