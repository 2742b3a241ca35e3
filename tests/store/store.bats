#!/usr/bin/env bats
# The store as a directory, and the policy of the cache over it.

load ../common/helpers

@test "mounting reads nothing, and shows the store's files as they are" {
	mkdir -m 750 "$STORE/d"
	echo data >"$STORE/d/f"
	ln "$STORE/d/f" "$STORE/hard"
	ln -s d/f "$STORE/soft"
	touch -d @1000.5 "$STORE/d/f"
	mount_store
	describe() { (cd "$1" && stat -c '%n %F %a %u %g %h %y' d d/f hard soft); }
	diff <(describe "$STORE") <(describe buffers)
	assert buffers/hard -ef buffers/d/f
	assert "$(stat_of store_read_bytes) $(stat_of used)" = '0 0'
}

@test "names and metadata reach the store at once, and data later" {
	mount_store
	mkdir buffers/d
	echo data >buffers/d/f
	ln -s d/f buffers/soft
	ln buffers/d/f buffers/hard
	chmod 640 buffers/hard
	assert "$(readlink "$STORE/soft") $(stat -c '%a %h' "$STORE/d/f")" = 'd/f 640 2'
	assert_stat store_write_bytes -eq 0
	rm -r buffers/*
	assert -z "$(ls "$STORE")"
	unmount_fs
	assert -z "$(ls "$STORE")"
}

@test "rename first commits what it moves" {
	mount_store
	mkdir buffers/d
	echo file >buffers/tmp
	echo inner >buffers/d/f
	mv buffers/tmp buffers/final
	mv buffers/d buffers/e
	assert "$(cat "$STORE"/{final,e/f} | xargs)" = 'file inner'
}

@test "the store keeps modification times and holes" {
	mount_store
	poke $((100 * M)) far buffers/f
	touch -d @1000 buffers/f
	unmount_fs
	assert "$(stat -c '%Y %s' "$STORE/f")" = "1000 $((100 * M + 3))"
	assert "$(du -k "$STORE/f" | cut -f1)" -lt 4096
}

@test "the write-back timer saves dirty data unasked" {
	mount_store commit_interval=1
	echo data >buffers/f
	eventually grep -q data "$STORE/f"
	eventually assert_stat dirty -eq 0
	assert_attr resident buffers/f -eq 5
}

@test "a read loads only its page, and counts a miss and then hits" {
	stored f $((32 * M))
	mount_store access=copy,page_size=256K
	cmp <(peek $((20 * M)) 10 "$T/f") <(peek $((20 * M)) 10 buffers/f)
	assert_attr resident buffers/f -eq $((256 * K))
	assert "$(stat_of misses) $(stat_of hits)" = '1 0'
	ctl invalidate buffers/f
	peek $((20 * M)) 10 buffers/f >/dev/null
	assert "$(stat_of misses) $(stat_of hits)" = '1 1'
}

@test "sequential reads load ahead" {
	stored f $((32 * M))
	mount_store access=copy,page_size=256K
	exec {fd}<buffers/f
	dd bs=128K count=32 status=none <&$fd >/dev/null
	eventually assert_attr resident buffers/f -gt $((4 * M))
	exec {fd}<&-
}

@test "overwriting whole pages loads nothing" {
	stored f $((8 * M))
	mount_store page_size=256K
	dd if=/dev/zero of=buffers/f bs=1M count=8 conv=notrunc status=none
	assert_stat store_read_bytes -eq 0
}

# Each pass reaches the device, as when the kernel has no room for its own copy.
pass_over() {
	local file
	for file; do
		ctl invalidate "$file" && cat "$file" >/dev/null || return
	done
}

@test "one pass over a large file does not flush the working set" {
	stored hot $((4 * M))
	stored scan $((48 * M))
	mount_store access=copy,size=16M,page_size=256K
	pass_over buffers/{hot,hot,hot}
	dd if=buffers/scan of=/dev/null bs=64K status=none
	assert_attr resident buffers/hot -eq $((4 * M))
}

@test "a new working set replaces the old one" {
	stored old $((12 * M))
	stored new $((12 * M))
	mount_store access=copy,size=16M,page_size=256K
	pass_over buffers/{old,old,old}
	pass_over buffers/{new,new,new,new,new,new}
	assert_attr resident buffers/new -ge $((11 * M))
}

@test "many files cost the daemon no descriptors" {
	(cd "$STORE" && seq 1500 | split -l 1 -a 4)
	mount_store
	assert "$(cat buffers/* | wc -l)" -eq 1500
	open_files() { assert "$(find "/proc/$DAEMON/fd" -lname "$STORE/*" | wc -l)" -lt 200; }
	eventually open_files
}

@test "readonly never changes the store, and ctl still works" {
	stored f $((2 * M))
	describe() { find "$STORE" -printf '%p %s %m %T@ %C@\n'; }
	before=$(describe)
	mount_store readonly
	for change in 'touch buffers/new' 'mkdir buffers/d' 'rm buffers/f' 'mv buffers/f buffers/g' \
		'ln buffers/f buffers/g' 'ln -s f buffers/g' 'chmod 600 buffers/f' 'touch buffers/f' \
		'truncate -s 0 buffers/f' 'poke 0 x buffers/f' 'setfattr -n user.a -v b buffers/f' \
		'ctl alloc buffers/new size=1' 'ctl unmap buffers/f discard'; do
		# shellcheck disable=SC2086
		fails_with EROFS $change
	done
	xctl buffers/f pin
	cmp "$T/f" buffers/f
	ctl_write 'commit buffers\nverify buffers\nunmap buffers/f\n'
	unmount_fs
	assert "$(describe)" = "$before"
}

@test "ro is a read-only mount" {
	stored f "$M"
	mount_store ro
	contains "$(grep " $MNT " /proc/self/mounts)" ' ro,'
	cmp "$T/f" buffers/f
	fails_with EROFS touch buffers/f
	unmount_fs
	assert "$(ls -A "$STORE")" = f
}

@test "files added to or removed from the store from outside are seen" {
	stored old "$M"
	mount_store
	ctl pin buffers/old
	assert "$(ls buffers)" = old
	echo data >"$STORE/new"
	rm "$STORE/old"
	assert "$(cat buffers/new)" = data
	fails_with ENOENT cat buffers/old
	assert "$(ls buffers)" = new
	eventually assert_stat pinned -eq 0
}

@test "a directory swapped for a link in the store leads the daemon nowhere else" {
	mkdir "$STORE/d" "$T/elsewhere"
	echo untouched >"$T/elsewhere/f"
	mount_store
	echo ours >buffers/d/f
	mv "$STORE/d" "$STORE/moved"
	ln -s "$T/elsewhere" "$STORE/d"
	ctl commit buffers 2>/dev/null || true
	cd "$T"
	fusermount3 -u "$MNT"
	await_daemon || true
	assert "$(cat "$T"/elsewhere/*)" = untouched
}

@test "O_TMPFILE is refused wherever a named file is, and on a network store" {
	kernel_at_least 6 1 || skip "needs Linux 6.1"
	make_in() { (cd "$1" && "$PYTHON" -BS "$TOOLS/tmpfile.py"); }
	mount_store readonly
	fails_with EROFS make_in buffers
	unmount_fs
	faulty_store
	mount_store
	fails_with EOPNOTSUPP make_in buffers
	fails_with EPERM make_in regions
	echo operational >state
	fails_with EPERM make_in buffers
}

@test "a daemon that may only read a file loads it around the host's page cache too" {
	needs_root
	needs_program fincore
	stored f $((8 * M))
	chown "$STRANGER" "$STORE/f"
	dd of="$STORE/f" count=0 oflag=nocache conv=notrunc,fdatasync status=none
	(($(fincore -bno RES "$STORE/f") == 0)) || skip "needs $T on a disk"
	printf '#!/bin/sh\nexec setpriv --bounding-set -dac_override,-fowner "%s" "$@"\n' "$DEVMEMFS" \
		>"$T/limited"
	chmod +x "$T/limited"
	DEVMEMFS=$T/limited mount_store readonly
	ctl pin buffers/f
	assert "$(fincore -bno RES "$STORE/f")" -eq 0
	cmp "$T/f" buffers/f
}
