#!/usr/bin/env bats
# Views, and what holds for every region.

load helpers

@test "a view shows exactly its range, both ways, and takes no memory" {
	mount_ram
	buffer b 300000
	used=$(stat_of used)
	ctl view regions/v from=buffers/b offset=1001 length=200003
	cmp regions/v <(peek 1001 200003 "$T/b")
	poke 200000 end regions/v
	poke 201001 end "$T/b"
	poke 1001 start buffers/b "$T/b"
	cmp buffers/b "$T/b"
	assert "$(peek 0 5 regions/v)" = start
	assert_stat used -eq "$used"
	assert_attr kind regions/v = view
	assert_attr source regions/v = 'buffers/b offset=1001 length=200003'
	fails_with ENODATA attr policy regions/v
	fails_with ENODATA attr source buffers/b
	fallocate --punch-hole --offset 199990 --length 1M regions/v
	is_zero buffers/b 200991 13
	cmp -i 201004 buffers/b "$T/b"
}

@test "views nest, show any kind of region, and cross devices" {
	mount_fs ram0,ram1 -o ram0.size=8M,ram1.size=8M
	cd "$DEV"
	echo 0123456789 >../ram1/buffers/b
	ctl view regions/outer from=../ram1/buffers/b offset=2
	ctl view regions/inner from=regions/outer offset=3 length=2
	assert "$(<regions/inner)" = 56
	assert_attr source regions/inner = '../ram1/buffers/b offset=5 length=2'
	refused ERANGE 'view regions/x from=regions/inner length=3'
	fails_with EBUSY rm regions/outer
	ctl map regions/mirror from="$MNT/ram1/buffers/b" policy=fill
	ctl view regions/of-mirror from=regions/mirror offset=8 length=2
	assert "$(<regions/of-mirror)" = 89
	ctl array regions/array dtype=uint8 extent=256x256
	ctl view regions/of-array from=regions/array offset=5
	fails_with ENXIO put regions/of-array x
	ctl unmap regions
	assert -z "$(ls regions)"
	rm ../ram1/buffers/b
}

@test "a view carries a tensor, which must fit, and gives its length" {
	mount_ram
	buffer b 4096
	ctl view regions/t from=buffers/b offset=96 dtype=float32 shape=10x10
	assert "$(stat -c %s regions/t) $(attr dtype regions/t) $(attr shape regions/t)" = \
		'400 float32 10,10'
	refused EINVAL 'view regions/x from=buffers/b offset=4000 dtype=float32 shape=25' 100 96
	refused EINVAL 'view regions/x from=buffers/b dtype=float32'
}

@test "a bad view is refused with its cause" {
	mount_ram
	buffer b 100
	: >buffers/empty
	ctl view regions/taken from=buffers/b
	refused EINVAL 'view regions/x' from=
	refused ENOENT 'view regions/x from=buffers/none'
	refused ENOENT "view regions/x from=$T/b" 'out of the mount'
	refused EINVAL 'view regions/x from=buffers' 'not a regular file'
	refused EINVAL 'view regions/x from=buffers/empty' empty
	refused EINVAL 'view regions/x from=buffers/b length=0'
	refused ERANGE 'view regions/x from=buffers/b offset=100'
	refused ERANGE 'view regions/x from=buffers/b offset=1 length=100' 101
	refused EINVAL 'view buffers/x from=buffers/b' regions/
	refused EEXIST 'view regions/taken from=buffers/b'
	rm regions/taken buffers/b
}

@test "every region has a fixed size, one name, and ends with rm or unmap" {
	needs_ptrace
	mount_ram
	buffer b $((128 * K))
	exec 5<>"$(mktemp -p /dev/shm)"
	rm "$(readlink /proc/self/fd/5)"
	cat "$T/b" >&5
	batch 'view regions/view from=buffers/b length=64K' 'map regions/mirror length=64K' \
		'register regions/foreign fd=5 length=64K' 'array regions/array dtype=uint8 extent=256x256' \
		'bind regions/array origin=0,0 extent=256x256 from=buffers/b offset=64K'
	for kind in view mirror foreign array; do
		assert_attr kind regions/$kind = $kind
		echo short >regions/$kind
		assert "$(stat -c %s regions/$kind)" -eq 65536
		fails_with ENOSPC dd if="$T/b" of=regions/$kind bs=100K
		cmp regions/$kind <(peek 0 65536 "$T/b")
		fails_with ENOSPC poke 65536 x regions/$kind
		fails_with EINVAL truncate -s 1 regions/$kind
		fails_with EPERM ln regions/$kind regions/second
		fails_with EINVAL ctl unmap regions/$kind length=1
		fails_with EINVAL xctl regions/$kind unmap
		ctl unmap regions/$kind
		assert ! -e regions/$kind
	done
}

@test "a buffer that a region refers to cannot be removed, replaced or shrunk" {
	for mount in mount_ram mount_store; do
		$mount
		for how in 'view regions/r from=buffers/b' 'map regions/r from=buffers/b' \
			'bind regions/r origin=0,0 extent=256x256 from=buffers/b'; do
			buffer b $((64 * K))
			echo other >buffers/other
			[[ $how != bind* ]] || ctl array regions/r dtype=uint8 extent=256x256
			ctl "$how"
			fails_with EBUSY rm buffers/b
			contains "$(last_error)" buffers/b 'a region refers to it'
			fails_with EBUSY mv buffers/other buffers/b
			fails_with EBUSY truncate -s 100 buffers/b
			fails_with EBUSY put buffers/b overwritten
			echo grown >>buffers/b
			mv buffers/b buffers/renamed
			cmp regions/r "$T/b"
			rm regions/r buffers/renamed
		done
		unmount_fs
	done
}

@test "a removed view works on while it is open, and cannot regrow its source" {
	mount_ram
	echo 0123456789 >buffers/b
	ctl view regions/v from=buffers/b offset=5
	py removed_while_open
	eventually assert_stat used -eq 0
}

@test "a batch of regions takes effect whole or not at all" {
	mount_ram
	lines=('alloc buffers/b size=128K' 'view regions/v from=buffers/b'
		'map regions/m from=buffers/b policy=manual' 'view regions/w from=regions/m'
		'array regions/a dtype=uint8 extent=512x256'
		'bind regions/a origin=0,0 extent=512x256 from=buffers/b')
	fails_with ENOENT batch "${lines[@]}" 'view regions/last from=buffers/none'
	contains "$(last_error)" regions/last
	assert -z "$(find buffers regions -mindepth 1)"
	assert_stat used -eq 0
	batch "${lines[@]}"
	assert "$(echo regions/*)" = 'regions/a regions/m regions/v regions/w'
}

@test "the operational state makes no region, and the rest works on" {
	mount_ram
	buffer b $((64 * K))
	batch 'map regions/m from=buffers/b' 'array regions/a dtype=uint8 extent=256x256'
	put state operational
	for line in 'view regions/x from=buffers/b' 'map regions/x from=buffers/b' \
		'map regions/x length=1' 'register regions/x fd=0' 'array regions/x dtype=uint8 extent=8x8'; do
		refused EPERM "$line" operational
	done
	ctl bind regions/a origin=0,0 extent=256x256 from=buffers/b
	ctl fill regions/m
	ctl flush regions/m
	cmp regions/m regions/a
	rm regions/m regions/a
}

@test "commands on a view act on its part of the buffer" {
	stored b $((8 * M))
	mount_store
	ctl view regions/v from=buffers/b offset=2M length=3M
	assert_attr resident regions/v -eq 0
	ctl pin regions/v offset=2M
	assert_attr pinned buffers/b -eq $((2 * M))
	assert_attr pages regions/v = "0 $((2 * M)) absent"$'\n'"$((2 * M)) $M pinned"
	fails_with ERANGE ctl prefetch regions/v length=4M
	fails_with EBUSY ctl evict regions/v
	ctl unpin regions/v
	poke 5 new regions/v
	poke $((2 * M + 5)) new "$T/b"
	assert_attr dirty regions/v -eq $((64 * K))
	ctl commit regions/v
	cmp "$STORE/b" "$T/b"
	ctl evict regions/v
	assert_attr resident buffers/b -eq 0
}

@test "verify of a region points to its source" {
	stored f "$M"
	mount_store
	ctl view regions/v from=buffers/f
	fails_with EOPNOTSUPP ctl verify regions/v
	contains "$(last_error)" 'verify its source'
}

@test "a region keeps the old file when the store's is replaced from outside" {
	stored b $((3 * M))
	mount_store
	ctl view regions/v from=buffers/b
	echo new >"$STORE/new"
	mv "$STORE/new" "$STORE/b"
	assert "$(<buffers/b)" = new
	cmp regions/v "$T/b"
}

@test "a region grants no more than its maker has" {
	needs_root
	mount_ram "uid=$NOBODY"
	echo secret >buffers/secret
	chmod 600 buffers/secret
	buffer public $((64 * K))
	as_user "$NOBODY" ctl array regions/a dtype=uint8 extent=256x256
	for line in 'view regions/x' 'map regions/x policy=fill' 'bind regions/a origin=0,0 extent=256x256'; do
		fails_with EACCES as_user "$NOBODY" ctl "$line from=buffers/secret"
	done
	fails_with EACCES as_user "$NOBODY" ctl map regions/x from=buffers/public
	contains "$(last_error)" policy=fill
	as_user "$NOBODY" ctl view regions/v from=buffers/public
	as_user "$NOBODY" chmod 666 regions/v
	as_user "$NOBODY" ctl view regions/w from=regions/v
	as_user "$NOBODY" ctl bind regions/a origin=0,0 extent=256x256 from=buffers/public
	for name in v w a; do
		as_user "$NOBODY" cmp regions/$name "$T/public"
		fails_with EACCES as_user "$NOBODY" poke 0 x regions/$name
	done

	# A reader's mirror is its own: nobody else's flush carries its changes.
	as_user "$NOBODY" ctl map regions/theirs from=buffers/public policy=manual
	ctl map regions/ours from=buffers/public
	as_user "$NOBODY" poke 0 changed regions/theirs
	fails_with EACCES as_user "$NOBODY" ctl flush regions/theirs
	ctl prefetch regions/ours
	ctl flush regions/ours
	cmp buffers/public "$T/public"

	ctl view regions/private from=buffers/secret
	fails_with EACCES as_user "$STRANGER" cat regions/private
}

@test "a readonly store can be viewed and filled from, and never written" {
	stored b 100000
	mount_store readonly
	ctl view regions/v from=buffers/b
	refused EROFS 'map regions/x from=buffers/b' policy=fill
	ctl map regions/m from=buffers/b policy=fill
	cmp regions/v regions/m
	fails_with EACCES poke 0 x regions/v
	poke 0 x regions/m
	fails_with EROFS ctl flush regions/m
	unmount_fs
	cmp "$STORE/b" "$T/b"
}

@test "a file that the store will not let be written still has a view" {
	small_store 4M
	stored b 100000
	mount_store
	chattr +i "$STORE/b" 2>/dev/null || skip "needs immutable files on tmpfs"
	ctl view regions/v from=buffers/b
	cmp regions/v "$T/b"
	fails_with EACCES poke 0 x regions/v
}
