#!/usr/bin/env bats
# Mirrors, mostly in the 1 MiB `l2` of the pva profile.

load helpers

# Each test has a buffer `b` of 2 MiB.
mount_pva() {
	mount_ram profile=pva && buffer b $((2 * M))
}

# l2 NAME NUMBER [WORD...]: mirrors that one of the 400K ranges of `b`. Two of them fit.
l2() {
	ctl map "regions/$1" from=buffers/b "offset=$(($2 * 400))K" length=400K bank=l2 "${@:3}"
}

@test "each policy decides what first use loads, and what evict, rm and unmount save" {
	for ending in evict rm unmount; do
		mount_store
		for policy in fill flush fill-and-flush manual; do
			echo 0123456789 >buffers/$policy
			ctl map regions/$policy from=buffers/$policy offset=1 length=8 policy=$policy
			assert_attr policy regions/$policy = $policy
		done
		assert "$(resident)" = manual
		for policy in fill flush fill-and-flush manual; do
			poke 2 xx regions/$policy
		done
		assert "$(cat regions/* | tr '\0' .)" = 12xx567812xx5678..xx......xx....
		assert "$(cat buffers/* | uniq)" = 0123456789
		case $ending in
		evict)
			fails_with EBUSY ctl evict regions
			assert "$(resident)" = 'fill fill-and-flush flush manual'
			for path in regions/f*; do ctl evict "$path"; done
			assert "$(resident)" = manual
			;;
		rm) rm regions/* ;;
		esac
		[[ $ending == unmount ]] || ctl commit buffers
		if [[ $ending == unmount ]]; then unmount_fs; fi
		assert "$(cat "$STORE"/* | tr '\0\n' '. ')" = '0123456789 012xx56789 0..xx....9 0123456789 '
		[[ $ending == unmount ]] || unmount_fs
	done
}

@test "only changes are written back, and an unchanged mirror writes nothing" {
	mount_pva
	l2 both 0
	l2 flush 1 policy=flush
	assert_attr policy regions/both = fill-and-flush
	is_zero regions/flush
	poke 10 mirror regions/both "$T/b"
	poke 16 source buffers/b "$T/b"
	assert_attr dirty regions/both -eq 6
	assert "$(peek 16 6 regions/both | od -An -c)" != "$(printf source | od -An -c)"
	rm regions/*
	cmp buffers/b "$T/b"
}

@test "fill and flush are exact to the byte under any policy" {
	mount_ram
	for policy in fill flush FILL_AND_FLUSH manual; do
		printf 0123456789 >buffers/b
		ctl map regions/m from=buffers/b offset=1 policy=$policy
		[[ $policy == manual ]] || ctl flush regions/m
		assert "$(<buffers/b)" = 0123456789
		printf abcdefghi >regions/m
		ctl fill regions/m offset=1 length=2
		xctl regions/m flush offset=4 length=3
		assert "$(<regions/m) $(<buffers/b)" = 'a23defghi 01234efg89'
		ctl flush regions
		assert "$(<buffers/b) $(attr dirty regions/m)" = '0a23defghi 0'
		fails_with ERANGE ctl fill regions/m offset=5 length=5
		ctl view regions/v from=regions/m offset=7
		printf ABCDEFGHIJ 1<>buffers/b
		ctl fill regions/v
		assert "$(<regions/m)" = a23defgIJ
		rm regions/v regions/m
	done
	fails_with EINVAL ctl fill buffers/b
}

@test "a full bank evicts the least recently used mirror, but no pinned or manual one" {
	mount_pva
	l2 a 0 && l2 b 1 && l2 c 2
	assert_attr bank regions/a = l2
	poke 0 kept regions/a "$T/b"
	ctl prefetch regions/b
	cat regions/a >/dev/null
	cmp regions/c <(peek $((800 * K)) $((400 * K)) "$T/b")
	assert "$(resident)" = 'a c'
	ctl pin regions/b
	assert "$(resident)" = 'b c'
	cmp buffers/b "$T/b"
	assert "$(stat_of evictions) $(stat_of dirty_evictions)" = '2 1'
	fails_with EBUSY ctl evict regions/b
	fails_with EBUSY ctl invalidate regions/b
	l2 d 3 policy=manual
	assert "$(resident)" = 'b d'
	fails_with ENOSPC cat regions/a
	contains "$(last_error)" l2 '800.0 KiB'
	refused ENOSPC 'map regions/x from=buffers/b offset=1600K length=400K bank=l2 policy=manual'
	ctl unpin regions/b
	assert "$(peek 0 4 regions/a)" = kept

	# Nothing is evicted for a mirror that cannot fit even then.
	ctl map regions/large length=1M bank=l2
	fails_with ENOSPC ctl prefetch regions/large
	assert "$(resident)" = 'a d'
}

@test "scratch memory ignores its policy, and eviction zeroes it" {
	mount_pva
	ctl map regions/s length=1M bank=l2 policy=manual
	assert_attr policy regions/s = none
	fails_with ENODATA attr source regions/s
	poke 5 data regions/s
	assert "$(peek 5 4 regions/s)" = data
	fails_with EINVAL ctl flush regions/s
	fails_with EINVAL ctl fill regions/s
	l2 m 0
	ctl prefetch regions/m
	is_zero regions/s
}

@test "invalidate drops a mirror unflushed, and a changed one only with discard" {
	mount_ram
	printf 0123456789 >buffers/b
	ctl map regions/m from=buffers/b
	ctl prefetch regions/m
	poke 0 A buffers/b
	assert "$(<regions/m)" = 0123456789
	ctl invalidate regions/m
	assert -z "$(resident)"
	poke 8 yz regions/m
	fails_with EBUSY ctl invalidate regions/m
	contains "$(last_error)" discard
	poke 1 BC buffers/b
	ctl invalidate regions/m length=2
	ctl invalidate regions/m offset=9 discard
	assert "$(<regions/m)" = AB234567y9
	ctl invalidate regions/m discard
	assert "$(<regions/m) $(<buffers/b)" = 'ABC3456789 ABC3456789'
	fails_with EINVAL ctl invalidate buffers/b discard

	rm regions/m
	ctl map regions/m from=buffers/b policy=manual
	ctl fill regions/m
	ctl invalidate regions/m
	assert "$(resident)" = m
	is_zero regions/m
}

@test "names of one mirror share memory, keep their policies, and are pinned one at a time" {
	mount_pva
	l2 in 0 policy=fill && l2 out 0
	poke 0 dropped regions/in
	poke 8192 flushed regions/out "$T/b"
	cmp regions/in regions/out
	contains "$(grep ^l2 banks)" "used=$((400 * K))"
	ctl pin regions/in
	fails_with EBUSY ctl pin regions/out
	contains "$(last_error)" 'one can be at a time'
	fails_with EBUSY ctl evict regions/out
	ctl prefetch regions
	ctl unpin regions/in
	ctl pin regions/out
	rm regions/out
	cmp buffers/b "$T/b"
	assert "$(peek 0 7 regions/in)" = dropped
	fails_with EBUSY rm buffers/b

	refused EBUSY 'map regions/x from=buffers/b offset=399K length=2K bank=l2' overlaps
	refused EBUSY 'map regions/x from=buffers/b length=1 bank=l2'
	ctl map regions/elsewhere from=buffers/b length=1 bank=dram
	rm regions/in
	ctl map regions/x from=buffers/b offset=399K length=2K bank=l2
}

@test "a large mirror is filled and flushed to the byte, from memory or from a store" {
	random_file "$T/old" $((40 * M))
	tac "$T/old" >"$T/new"
	for mount in mount_ram mount_store; do
		$mount size=200M
		cp "$T/old" buffers/b
		ctl map regions/m from=buffers/b offset=3 length=$((40 * M - 8))
		cmp -i 0:3 -n $((40 * M - 8)) regions/m "$T/old"
		peek 3 $((40 * M - 8)) "$T/new" >regions/m
		touch -d @0 buffers/b
		ctl commit buffers/b
		ctl flush regions/m
		assert "$(stat -c %Y buffers/b)" -gt 0
		cmp buffers/b <(head -c 3 "$T/old" && peek 3 $((40 * M - 8)) "$T/new" && tail -c 5 "$T/old")
		unmount_fs
	done
	cmp -i 3 -n $((40 * M - 8)) "$STORE/b" "$T/new"
}

@test "a bad mirror is refused with its cause" {
	mount_pva
	ctl view regions/v from=buffers/b
	refused EINVAL 'map regions/x from=buffers/b length=0'
	refused ERANGE 'map regions/x from=buffers/b length=3M'
	refused ENOENT 'map regions/x from=buffers/none'
	refused EINVAL 'map regions/x from=regions/v' buffer
	refused EINVAL 'map regions/x from=buffers/b policy=lazy' lazy
	refused ENOENT 'map regions/x from=buffers/b bank=l3' l3
	refused ENOSPC 'map regions/x from=buffers/b bank=l2' '2.0 MiB' '1.0 MiB'
	refused EINVAL 'map regions/x' length=
	refused EINVAL 'map regions/x offset=1 length=1'
	rm regions/v buffers/b
}

@test "map reserves a sparse source, so that a full device cannot fail the flush" {
	mount_ram size=4M
	truncate -s 1M buffers/b
	truncate -s 100M buffers/huge
	refused ENOSPC 'map regions/x from=buffers/huge length=3900K offset=1M policy=manual'
	rm buffers/huge
	touch -d @0 buffers/b
	ctl map regions/m from=buffers/b
	ctl invalidate buffers/b
	assert "$(stat -c %Y buffers/b)" -eq 0
	random_file "$T/new" "$M"
	cp "$T/new" regions/m
	fails_with ENOSPC dd if=/dev/zero of=buffers/filler bs=4K
	rm regions/m
	cmp buffers/b "$T/new"
}

@test "when a flush fails, so do rm, mv and evict, and the changes stay" {
	stored b $((2 * M))
	faulty_store
	mount_store profile=pva
	l2 m 0 policy=flush && l2 other 2 policy=manual && l2 third 3 policy=flush
	poke 0 precious regions/m
	fault fail-read
	fails_with EIO rm regions/m
	contains "$(last_error)" regions/m 'cannot flush'
	fails_with EIO mv regions/other regions/m
	fails_with EIO ctl evict regions/m
	fails_with ENOSPC ctl prefetch regions/third
	fault
	assert "$(peek 0 8 regions/m)" = precious
	rm regions/m
	assert "$(peek 0 8 buffers/b)" = precious
}

@test "an unmount that cannot flush a mirror says so, and saves the others" {
	stored b $((2 * M))
	faulty_store
	mount_store
	echo old >buffers/small
	batch 'map regions/lost from=buffers/b length=4 policy=flush' 'map regions/kept from=buffers/small'
	put regions/lost new && put regions/kept new
	fault fail-read
	cd "$T"
	eventually fusermount3 -u "$MNT"
	refute await_daemon
	contains "$(<"$T/log")" 'DATA LOST: regions/lost' 'not everything could be saved'
	assert "$(<"$T/disk/small")" = new
}

@test "a load that fails gives EIO and leaves the mirror absent" {
	stored b $((2 * M))
	faulty_store
	mount_store
	ctl map regions/m from=buffers/b
	fault fail-read
	fails_with EIO cat regions/m
	fails_with EIO ctl fill regions/m
	assert -z "$(resident)"
	fault
	cmp regions/m "$T/b"
}

@test "what is written to a removed mirror is flushed when it is closed" {
	mount_pva
	l2 m 0
	exec 5<>regions/m
	rm regions/m
	printf late >&5
	exec 5>&-
	poke 0 late "$T/b"
	eventually cmp buffers/b "$T/b"
}

@test "SIGTERM flushes a mirror into the store of an earlier device" {
	stored b $((3 * M))
	mount_fs ram0,ram1 -o "ram0.size=8M,ram1.size=8M,ram0.store=$STORE"
	echo 'map regions/m from=../ram0/buffers/b' >"$MNT/ram1/ctl"
	echo 'view regions/v from=../ram1/regions/m offset=1M' >"$MNT/ram0/ctl"
	poke 0 saved "$MNT/ram0/regions/v"
	poke "$M" saved "$T/b"
	kill "$DAEMON"
	await_daemon
	cmp "$STORE/b" "$T/b"
}

@test "threads that map, write and evict one another's mirrors lose nothing" {
	mount_pva
	py race
}
