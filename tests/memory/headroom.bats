#!/usr/bin/env bats
# A GPU's cache gives way to other programs.

load helpers

# assert_free OPERATOR MIB
assert_free() {
	assert "$(tool client free)" "$@"
}

# rival MIB: another program takes that much, and keeps it.
rival() {
	spawn env -C "$T" "$PYTHON" -BS "$SOURCE/tests/memory/tools/client.py" hold "$1" "$T/ready"
	RIVAL=$!
	disown
	eventually test -e "$T/ready"
}

# stays_whole NAME: reading the file leaves all of it resident.
stays_whole() {
	cmp "$T/$1" "buffers/$1" && assert_attr resident "buffers/$1" -eq "$(stat -c %s "$T/$1")"
}

@test "after a large file is read, a client has room for its context and its work" {
	export STAND_IN_CUDA_CONTEXT_MIB=4
	stored big $((80 * M))
	mount_cache
	cmp "$T/big" buffers/big
	assert_stat used -le $((48 * M))
	assert_stat used -ge $((40 * M))
	rival 8
}

@test "a client that keeps allocating gets the whole GPU, and the cache grows back afterwards" {
	stored big $((40 * M))
	mount_cache headroom=16M
	ctl prefetch buffers/big
	tool client take 16 16 16 16
	assert_stat used -eq 0
	eventually stays_whole big
}

@test "pinned and dirty data stays, and pins may use the headroom" {
	stored pinned $((40 * M))
	stored clean $((4 * M))
	random_file "$T/dirty" $((4 * M))
	mount_cache headroom=50%
	cp "$T/dirty" buffers/dirty
	cmp "$T/clean" buffers/clean
	ctl pin buffers/pinned
	eventually assert_attr resident buffers/clean -eq 0
	assert_attr resident buffers/pinned -eq $((40 * M))
	assert_stat dirty -eq $((4 * M))
	assert_stat store_write_bytes -eq 0
	ctl commit buffers/dirty
	ctl unpin buffers/pinned
	eventually assert_free -ge 32
	assert_free -le 36
	cmp "$T/dirty" buffers/dirty
}

@test "with no headroom to be had, a reader still keeps its pages until it has read them" {
	stored big $((60 * M))
	mount_cache headroom=100%
	cmp "$T/big" buffers/big
	assert_stat store_read_bytes -le $((75 * M))
	eventually assert_stat used -eq 0
}

@test "the default is a fifth of the GPU, and leaves room for a size that is given" {
	local case
	export STAND_IN_CUDA_MIB=1000
	for case in :200 size=100M:200 size=90%:50 size=100%:0 headroom=0:0 headroom=5%:50; do
		mount_cache "${case%:*}"
		assert "$(info_of headroom)" -eq $((${case#*:} * M))
		unmount_fs
	done
	STAND_IN_CUDA_INTEGRATED=0 mount_cache
	assert "$(info_of headroom)" -eq 0
}

@test "a headroom that cannot work is refused" {
	mount_refused 'headroom needs a store' cuda0 "$MNT" -o headroom=1M
	mount_refused 'headroom is for GPUs' ram0 "$MNT" -o "store=$STORE,headroom=1M"
	mount_refused 'the device has only 64' cuda0 "$MNT" -o "store=$STORE,headroom=1G"
	mount_refused "headroom: 'lots'" cuda0 "$MNT" -o "store=$STORE,headroom=lots"
}

@test "when other programs have filled the GPU, errors name the driver" {
	stored big $((20 * M))
	rival 56
	mount_gpu
	fails_with ENOSPC ctl alloc buffers/new size=20M
	contains "$(last_error)" "the driver has only 8.0 MiB of the GPU's 64.0 MiB free"
	unmount_fs
	mount_cache
	fails_with ENOSPC ctl pin buffers/big
	contains "$(last_error)" "the driver has only" "other programs"
	cmp "$T/big" buffers/big
	kill "$RIVAL"
	eventually ctl pin buffers/big
}
