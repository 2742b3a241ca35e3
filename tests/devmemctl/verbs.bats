#!/usr/bin/env bats
# The daemon's verbs, on ordinary paths.

load helpers

@test "a path may be relative, absolute, a directory or a link from anywhere" {
	mkdir "$STORE/d"
	for name in a b c d/e; do random_file "$STORE/$name" "$M"; done
	mount_store
	ln -s "$DEV/buffers/c" "$T/link"
	cd buffers/d
	assert -z "$(devmemctl PIN ../a "$DEV/buffers/b" "$T/link" . 2>&1)"
	assert_stat pinned -eq $((4 * M))
	devmemctl unpin ../a
	devmemctl evict ../a
	assert_attr resident ../a -eq 0
	# Had it opened the pinned file, that would have been a hold.
	devmemctl unmap ../b
	assert_stat used -eq $((2 * M))
	devmemctl unpin-all
	assert_stat pinned -eq 0
}

@test "arguments apply to each path, in any order and with or without dashes" {
	stored a $((6 * M))
	stored b $((6 * M))
	mount_store
	devmemctl prefetch Offset=2M buffers/a --length=2M buffers/b
	for name in a b; do
		contains "$(attr pages buffers/$name)" "$((2 * M)) $((2 * M)) resident"
	done
	poke 0 x buffers/a
	devmemctl commit buffers/a --async
	devmemctl wait
	assert "$(peek 0 1 "$STORE/a")" = x
	devmemctl invalidate buffers/a
}

@test "a failing path gives the daemon's sentence and status 1, and the rest still run" {
	stored big $((4 * M))
	stored small "$M"
	mount_store pin_limit=2M
	run devmemctl pin buffers/big buffers/none "$T/small" buffers/small
	assert "$status" -eq 1
	contains "${lines[0]}" 'devmemctl: pin buffers/big: needs 4.0 MiB, but 2.0 MiB of pin_limit'
	assert "${lines[1]}" = 'devmemctl: pin buffers/none: No such file or directory'
	contains "${lines[2]}" 'not on a devmemfs mount'
	assert_attr pinned buffers/small -eq "$M"
	contains "$(last_error)" 'EDQUOT pin buffers/big: '
	json_is '[., input] | map([.path, .ok, .errno]) ==
		[["buffers/big", false, "EDQUOT"], ["buffers/small", true, null]]' pin buffers/{big,small}
}

@test "no slip of the hand discards data, and files may be named like arguments" {
	mount_ram
	cd buffers
	echo precious >f
	exits 2 'did you mean offset=?' unmap f offest=4 discard
	exits 2 'did you mean offset=?' unmap f offset 4 discard
	exits 2 "no file '4'" unmap f 4 discard
	ln -s f link
	exits 1 'no directory or link' unmap link discard
	echo x | tee discard year=2024 ./-n >/dev/null
	exits 2 'both a file and an argument' unmap f discard
	assert "$(cat f)" = precious
	devmemctl pin year=2024 ./discard -- -n
	assert_stat pinned -eq 6
	devmemctl unmap f --discard
	is_zero f
}

@test "buffers and regions are made from ordinary paths and its own descriptors" {
	needs_ptrace
	mount_fs ram0,ram1 -o ram0.size=16M,ram1.size=16M
	echo header:payload >"$MNT/ram1/buffers/it's here"
	ln -s "$MNT/ram1/buffers/it's here" link
	cd "$DEV/regions"
	devmemctl alloc ../buffers/{pool,other} size=128K
	assert "$(stat -c %s ../buffers/other)" -eq $((128 * K))
	devmemctl map copy from="$T/link" policy=manual
	devmemctl fill copy
	devmemctl view body from=copy offset=7
	assert "$(cat body)" = payload
	poke 0 H copy
	devmemctl flush copy
	assert "$(cat "$T/link")" = Header:payload

	devmemctl array grid dtype=uint8 extent=512x256
	devmemctl bind grid origin=0,0 extent=256x256 from=../buffers/pool
	poke 0 t grid
	assert "$(peek 0 1 ../buffers/pool)" = t
	devmemctl unbind grid origin=0,0 extent=256x256
	is_zero grid

	py register_own_descriptor
	exits 2 'descriptor 3 is not open' register closed fd=3 3<&-
	exits 1 'from=missing: No such file' view v from=missing
	exits 1 'not on a devmemfs mount' alloc "$T/outside" size=1M
	devmemctl unmap body
	assert ! -e body
	devmemctl unmap .
	assert -z "$(ls)"
}

@test "a read-only bind mount of a subtree, or of one file, is enough" {
	mkdir "$STORE/model"
	random_file "$STORE/model/weights" "$M"
	mount_store
	contained buffers/model devmemctl pin weights
	assert_stat pinned -eq "$M"
	matches "$(contained buffers/model devmemctl status)" '100% +1.0M +1.0M +1.0M +- +weights'
	contained buffers/model devmemctl unpin-all
	assert_stat pinned -eq 0
	run contained buffers/model devmemctl unmap weights discard
	contains "$output" 'read-only mount'
	refute is_zero buffers/model/weights

	touch "$T/single"
	mount --bind buffers/model/weights "$T/single"
	devmemctl pin "$T/single"
	umount -i "$T/single"
	assert_stat pinned -eq "$M"
}

@test "an ordinary user has the daemon's rights, and sees nobody else's names" {
	needs_root
	stored f "$M"
	mount_store
	refute ctl pin buffers/secret
	guest prefetch buffers/f
	assert_attr resident buffers/f -eq "$M"
	run guest pin buffers/f
	contains "$output" 'pin is for those who may write ram0/ctl'
	run guest status
	contains "$output" '1 ENOENT' buffers/f
	refute contains "$output" secret
}

@test "a source that cannot be used is refused with the cause" {
	needs_root
	mount_ram
	mkdir -p buffers/closed/open
	echo data >buffers/closed/open/f
	chmod 700 buffers/closed
	chmod 777 regions
	cd buffers/closed/open
	run guest view "$DEV/regions/v" from=f
	contains "$output" 'cannot use the source: no permission to search a directory above it'
}

@test "without a path it takes the device that we are in, and does not guess among several" {
	exits 1 'no devmemfs is mounted' wait
	mount_fs ram0,ram1 -o ram0.size=8M,ram1.size=8M
	echo x | tee "$MNT"/ram{0,1}/buffers/f >/dev/null
	devmemctl pin "$MNT"
	exits 2 '2 devices are mounted; name one' unpin-all
	exits 2 '2 devices are mounted; name one' cancel
	(cd "$MNT" && exits 2 '2 devices are mounted; name one' unpin-all)
	json_is '[., input] | map(.ok) == [true, true]' wait
	(cd "$MNT/ram1/buffers" && devmemctl unpin-all)
	assert_stat pinned -eq 2
	DEV=$MNT/ram1 assert_stat pinned -eq 0
}

@test "wait on a directory reaches jobs that were started through its links" {
	mkdir "$STORE"/{blobs,snapshot}
	random_file "$STORE/blobs/big" $((4 * M))
	ln -s ../blobs/big "$STORE/snapshot/model"
	mount_store pin_limit=2M
	devmemctl pin buffers/snapshot/model async
	exits 1 pin_limit wait buffers/snapshot
}

@test "cancel stops the async jobs under its path, and no others" {
	fallocate -l 1G "$STORE/a"
	fallocate -l 1G "$STORE/b"
	faulty_store
	mount_store size=4G
	fault slow-read
	devmemctl prefetch buffers/{a,b} async
	devmemctl cancel buffers/a
	assert "$(sed 's/.*path=//' jobs)" = buffers/b
	devmemctl cancel
	assert -z "$(cat jobs)"
}

@test "verify says when there was nothing to check against" {
	stored f "$M"
	mount_store
	exits 0 'verify buffers/f: buffers/f was unchecked' verify buffers/f
	json_is '.ok and .note == null' verify buffers/f
	for name in g h; do
		stored $name "$M"
	done
	json_is '.ok and (.note | startswith("2 of 3 files"))' verify ..
}

@test "a batch takes ordinary paths, and takes effect whole or not at all" {
	mount_ram
	cd buffers
	devmemctl batch <<-'EOF'
		begin
		alloc "in put" out size=64K  # two at once
		view ../regions/v from='in put' length=4K
		end
	EOF
	assert "$(stat -c %s 'in put' out ../regions/v | xargs)" = '65536 65536 4096'
	exits 1 'the name is taken' batch <<<$'alloc new size=1K\nalloc out size=1K'
	exits 1 'line 2: pin cannot be part of a batch' batch <<<$'alloc new size=1K\npin out'
	exits 1 'line 3: nothing may follow end' batch <<<$'alloc new size=1K\nend\nalloc x size=1K'
	exits 1 'a begin but no end' batch <<<$'begin\nalloc new size=1K'
	exits 1 "line 2: end takes no 'alloc'" batch <<<$'alloc new size=1K\r\nend alloc x size=1K'
	exits 1 "'new/' must end in the name of a file" batch <<<'alloc new/ size=1K'
	exits 2 "'new/' must end in the name of a file" alloc new/ size=1K
	exits 1 'line 1: it has a NUL byte' batch /dev/zero
	assert ! -e new
	json_is '.ok and .commands == 1' batch <(echo alloc new size=1K)
	exits 2 'devmemctl batch' begin
	run contained . devmemctl batch <<<'alloc never size=1K'
	contains "$output" 'read-only mount'
}
