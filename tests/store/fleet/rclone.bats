#!/usr/bin/env bats
# docs/object-storage.md: the store is an S3 bucket on this machine, through `rclone mount`.

load helpers

setup() {
	needs_root
	needs_program ip
	unshare --net true 2>/dev/null || skip "needs network namespaces"
	export S3_SERVER=${S3_SERVER:-rclone}
	[[ $("$S3_SERVER" serve --help 2>&1) == *' s3 '* ]] ||
		skip "needs rclone 1.65, on PATH or as S3_SERVER"
	S3_SERVER=$(command -v "$S3_SERVER")
	common_setup
	BUCKET=$T/s3/models
	mkdir -p "$BUCKET"
}

# mount_bucket [FLAG...]: with the manual's flags, and then these. Leaves rclone's pid in $CLIENT.
mount_bucket() {
	local flags
	read -ra flags < <(blocks sh object-storage.md |
		sed -n 's|^rclone mount s3:models /srv/models \(.*\) --daemon$|\1|p')
	spawn "$FLEET/s3-store" "$T" "$STORE" "${flags[@]}" "$@" &>>"$T/rclone.log"
	CLIENT=$!
	disown "$CLIENT"
	eventually is_mounted "$STORE"
}

run_rclone() {
	nsenter --net --target "$CLIENT" env -i "HOME=$T" "RCLONE_CONFIG=$T/rclone.conf" "$S3_SERVER" "$@"
}

is_uploaded() {
	diff -r -x .devmemfs "$T/plain" "$BUCKET" >&2
}

# downloads_at_most COUNT COMMAND...
downloads_at_most() {
	local before after
	before=$(grep -c 'GET OBJECT' "$T/server.log") || true
	"${@:2}"
	after=$(grep -c 'GET OBJECT' "$T/server.log")
	assert $((after - before)) -le "$1" || fail "(range requests of ${*:2})"
}

read_twice_at_once() {
	cmp -n "$2" "$1" "$BUCKET/f" &
	cmp -i "$2" "$1" "$BUCKET/f"
	wait $!
}

# One request each will do, but a thread that is late by 50 ms on a busy machine costs two more.
@test "pins and readers download a file in a few range requests, whatever its pages" {
	random_file "$BUCKET/f" $((18 * M + 5))
	mount_bucket
	for page_size in 2M 64K; do
		mount_store "readonly,size=256M,page_size=$page_size"
		downloads_at_most 8 ctl pin buffers/f
		cmp "$BUCKET/f" buffers/f
		ctl_write 'unpin buffers/f\nevict buffers/f\n'
		downloads_at_most 8 cmp "$BUCKET/f" buffers/f
		ctl evict buffers/f
		downloads_at_most 12 read_twice_at_once buffers/f $((9 * M))
		unmount_fs
	done
}

@test "a GPU's pin, which loads through staging buffers, is one download too" {
	random_file "$BUCKET/f" $((12 * M))
	mount_bucket
	RIG=cuda-stand-in STORED=1 mount_device readonly
	downloads_at_most 8 ctl pin buffers/f
	cmp "$BUCKET/f" buffers/f
}

@test "files that are made in any way reach the bucket, and raise no alarm" {
	mkdir -p model plain
	random_file model/weights $((3 * M + 5))
	: >model/empty
	mount_bucket --vfs-write-back 100ms
	mount_store
	for directory in "$T/plain" buffers; do
		cp -r "$T/model" "$directory/copied"
		tar -C "$T" -c model | tar -C "$directory" -x
		(set -o noclobber && echo first >"$directory/exclusive")
		echo new >"$directory/exclusive"
	done
	ctl_write 'alloc buffers/zeros size=1M\ncommit buffers\n'
	truncate -s 1M "$T/plain/zeros"
	eventually is_uploaded
	run_rclone check --one-way --download "$DEV/buffers/model" s3:models/model
	ctl evict buffers
	diff -r "$T/plain" buffers
	assert -z "$(cat errors)"
}

# bats test_tags=soak
@test "random operations agree with plain files, in the mount and then in the bucket" {
	mount_bucket --vfs-write-back 100ms
	MODEL_STORE_CANNOT_RESERVE=1 agrees_with_plain_files 3 "$STORE"
	eventually is_uploaded
}

@test "a file that is open is read as it is now, after our own write or rename" {
	STORE=$BUCKET stored f $((512 * K))
	STORE=$BUCKET stored g $((512 * K))
	mount_bucket --vfs-read-chunk-size 64K --buffer-size 0
	mount_store page_size=64K
	exec {f}<>buffers/f {g}<buffers/g
	ctl_write 'prefetch buffers/f length=64K\nprefetch buffers/g length=64K\n'
	poke $((64 * K)) "$(printf %65536s ours)" buffers/f "$T/f"
	ctl evict buffers/f offset=64K
	cmp "$T/f" - <&$f
	ctl evict buffers/g offset=64K
	mv buffers/g buffers/old
	run_rclone copyto "$T/f" s3:models/g
	cmp "$T/g" - <&$g
	exec {f}>&- {g}<&-
	no_alarm_was_raised
}

@test "publishing by rename keeps files apart, and an old open never gets the new bytes" {
	mount_bucket
	mount_store
	echo one >buffers/.new
	exec {fd}<>buffers/.new
	mv buffers/.new buffers/a
	for text in two three; do
		echo $text >buffers/.new
		refute test buffers/.new -ef buffers/a
		mv buffers/.new buffers/b
	done
	echo ONE >&$fd
	exec {fd}>&-
	assert "$(cat buffers/{a,b} | xargs)" = 'ONE three'
	assert "$(as_user "$NOBODY" cat buffers/a)" = ONE
	exec {fd}<buffers/b
	ctl evict buffers
	echo four >buffers/.new
	mv buffers/.new buffers/b
	refute cat <&$fd
	matches "$(last_error)" 'ESTALE.*the store has not kept it'
	exec {fd}<&-
	no_alarm_was_raised
}

@test "a file that rclone has forgotten is read and written under its new name" {
	mkdir -p "$BUCKET/d/sub" plain/d/sub
	echo one | tee "$BUCKET"/d/sub/{a,b} >plain/d/sub/moved
	mount_bucket --vfs-write-back 100ms --attr-timeout 0
	mount_store
	cat buffers/d/sub/{a,b}
	# This empties rclone's directory cache, as time does.
	kill -HUP "$CLIENT"
	sleep 0.2
	mv buffers/d/sub/a buffers/d/sub/longer
	mv buffers/d/sub/b buffers/d/sub/moved
	echo two >>buffers/d/sub/longer
	printf 'one\ntwo\n' >"$T/plain/d/sub/longer"
	ctl_write 'commit buffers\nverify buffers\nevict buffers\n'
	diff -r "$T/plain" buffers
	eventually is_uploaded
}

@test "a directory is moved by copying, and its files can be changed at once" {
	mkdir -p "$BUCKET/old/sub" plain/new/sub
	echo one >"$BUCKET/old/sub/f"
	printf 'one\ntwo\n' >plain/new/sub/f
	mount_bucket --vfs-write-back 100ms
	mount_store
	cat buffers/old/sub/f
	mv buffers/old buffers/new
	echo two >>buffers/new/sub/f
	ctl_write 'commit buffers\nevict buffers\n'
	diff -r "$T/plain" buffers
	eventually cmp "$T/plain/new/sub/f" "$BUCKET/new/sub/f"
	refute test -e "$BUCKET/old/sub/f"
}

@test "commit puts data in rclone's cache, from which a new rclone uploads it" {
	random_file f "$M"
	mount_bucket --vfs-write-back 100ms
	mount_store
	exec {fd}>buffers/f
	cat "$T/f" >&$fd
	echo closed >buffers/pinned
	ctl_write 'pin buffers/pinned\ncommit buffers\n'
	eventually test -s "$BUCKET/pinned"
	refute cmp -s "$T/f" "$BUCKET/f"
	contains "$("$BUILD/devmemctl" doctor .)" 'warn durability' 'not in the bucket'
	kill -KILL "$CLIENT"
	kill_daemon
	exec {fd}>&- || true
	fusermount3 -uz "$STORE"
	mount_bucket --vfs-write-back 100ms
	eventually cmp "$T/f" "$BUCKET/f"
}

@test "without rclone's cache, a write that the store refuses stays dirty" {
	random_file f "$M"
	mount_bucket --vfs-cache-mode off
	mount_store
	cp "$T/f" buffers/f
	fails_with EPERM ctl commit buffers/f
	cmp "$T/f" buffers/f
	rm buffers/f
}
