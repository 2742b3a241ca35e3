#!/usr/bin/env bats
# Control files and attributes.

load ../common/helpers

@test "a device has its control files, and they cannot be added to or removed" {
	mount_ram
	for name in ctl info stats errors jobs clients banks size pin_limit state; do
		assert -f $name
	done
	assert -d buffers -a -d regions
	refute touch new
	refute mkdir ../ram1
	refute rm -f ctl
	refute rmdir buffers
	refute mv stats buffers/
	refute ln stats buffers/link
	refute put stats 'used 0'
	assert -f ctl -a -f stats
}

@test "info and stats hold their documented keys, and a device's attributes repeat them" {
	mount_store page_size=256K
	for key in type model uuid access page_size store emulated version pid; do
		grep -q "^$key " info || fail "no $key in info"
	done
	for key in capacity used dirty pinned held pin_limit hits misses evictions dirty_evictions \
		store_read_bytes store_write_bytes checksum_errors; do
		grep -Eq "^$key [0-9]+$" stats || fail "no $key in stats"
	done
	assert "$(info_of pid) $(info_of store) $(info_of emulated)" = "$DAEMON $STORE 0"
	contains "$("$DEVMEMFS" --version)" "$(info_of version)"
	diff info <(attr info .)
	diff stats <(attr stats .)
}

@test "access is the best that the machine allows, unless forced" {
	needs_access direct
	mount_ram access=auto
	assert "$(info_of access)" = direct
	for access in direct copy cached; do
		unmount_fs
		mount_ram access=$access
		assert "$(info_of access)" = $access
	done
}

@test "an open reads one snapshot, which reading from offset 0 renews" {
	mount_ram
	py snapshot
}

@test "stats, banks and df agree on capacity and use" {
	mount_ram
	ctl alloc buffers/f size=10M
	assert_stat used -eq $((10 * M))
	assert "$(cat banks)" = "mem capacity=$((64 * M)) used=$((10 * M))"
	assert "$(df --output=size,used,avail -BM . | tail -n 1 | xargs)" = '64M 10M 54M'
}

@test "with a store, df shows what can still be written" {
	small_store 32M
	mount_store size=4M
	assert "$(df --output=avail -BM buffers | tail -n 1 | xargs)" = 32M
	random_file buffers/f $((10 * M))
	sync buffers/f
	matches "$(df --output=avail -BM buffers | tail -n 1 | xargs)" '^2[12]M$'
}

@test "size can be raised, and lowered as far as what is used" {
	mount_ram size=4M
	fails_with ENOSPC ctl alloc buffers/f size=10M
	echo 16M >size
	ctl alloc buffers/f size=10M
	fails_with EBUSY put size 8M
	matches "$(last_error)" '^[0-9]+ EBUSY .*10\.0 MiB'
	fails_with EINVAL put size plenty
	fails_with EINVAL put size 0
	assert "$(cat size)" -eq $((16 * M))
	printf '10m\r\n' >size
	assert_stat capacity -eq $((10 * M))
	fails_with ENOSPC random_file buffers/g "$M"
}

@test "lowering size evicts, dirty data included, but not what is pinned" {
	stored pinned $((4 * M))
	mount_store size=32M,pin_limit=4M
	ctl pin buffers/pinned
	random_file "$T/f" $((16 * M))
	cp "$T/f" buffers/f
	echo 8M >size
	assert_stat used -le $((8 * M))
	fails_with EBUSY put size 2M
	assert "$(cat size)" -eq $((8 * M))
	assert_attr resident buffers/pinned -eq $((4 * M))
	cmp "$T/f" buffers/f
}

@test "the operational state refuses new files, and the rest works on" {
	mount_store
	echo data >buffers/f
	assert "$(cat state)" = init
	echo Operational >state
	assert "$(cat state)" = operational
	fails_with EPERM ctl alloc buffers/new size=1M
	fails_with EPERM touch buffers/new
	echo more >>buffers/f
	ctl_write 'pin buffers/f\ncommit buffers/f\n'
	rm buffers/f
	fails_with EINVAL put state running
	echo init >state
	touch buffers/new
}

@test "clients names who has a file mapped directly" {
	mount_store access=direct
	random_file buffers/f $((2 * M))
	ctl pin buffers/f
	exec {fd}<>buffers/f
	matches "$(cat clients)" "^$BASHPID name=[^ ]+ mode=rw path=buffers/f$"
	assert_stat held -eq $((2 * M))
	exec {fd}>&-
	eventually assert_stat held -eq 0
	assert -z "$(cat clients)"
}

@test "resident, dirty and pinned count bytes, up to the file's size" {
	stored f $((5 * M + 10))
	mount_store
	state() { echo "$(attr resident buffers/f) $(attr dirty buffers/f) $(attr pinned buffers/f)"; }
	assert "$(state)" = '0 0 0'
	ctl pin buffers/f offset=5M length=1
	assert "$(state)" = "$((M + 10)) 0 $((M + 10))"
	ctl pin buffers/f
	poke $((5 * M)) x buffers/f
	assert "$(state)" = "$((5 * M + 10)) 10 $((5 * M + 10))"
}

@test "a directory sums its tree, following links and counting each file once" {
	mount_store
	mkdir -p buffers/d/e
	random_file buffers/d/e/f 1000
	random_file buffers/elsewhere 200
	ln buffers/d/e/f buffers/d/hard
	ln -s e/f buffers/d/soft
	ln -s ../elsewhere buffers/d/out
	ln -s .. buffers/d/e/cycle
	ln -s missing buffers/d/dangling
	ln -s /etc/passwd buffers/d/foreign
	ctl pin buffers/d
	for name in resident dirty pinned; do
		assert_attr $name buffers/d -eq 1200
		assert_attr $name . -eq 1200
	done
}

@test "pages gives the runs of each state" {
	stored f $((7 * M - 1))
	mount_store page_size=1M
	ctl prefetch buffers/f offset=1M length=2M
	ctl pin buffers/f offset=3M length=2M
	dd if=/dev/urandom of=buffers/f bs=1M seek=4 count=2 conv=notrunc iflag=fullblock status=none
	diff <(attr pages buffers/f) - <<-EOF
		0 $M absent
		$M $((2 * M)) resident
		$((3 * M)) $M pinned
		$((4 * M)) $M pinned,dirty
		$((5 * M)) $M dirty
		$((6 * M)) $((M - 1)) absent
	EOF
}

@test "id follows a file, kind is buffer, and RAM has no address" {
	mount_ram
	touch buffers/a buffers/b
	id=$(attr id buffers/a)
	assert "$id" -gt 0
	assert_attr id buffers/b -ne "$id"
	mv buffers/a buffers/c
	assert_attr id buffers/c -eq "$id"
	assert_attr kind buffers/c = buffer
	assert_attr bank buffers/c = mem
	fails_with ENODATA attr address buffers/c
	fails_with ENODATA attr nonsense buffers/c
	refute setfattr -n user.devmem.resident -v 1 buffers/c
	refute setfattr -n user.devmem.nonsense -v 1 buffers/c
}

@test "xxh128 is what xxhsum prints, resident or not" {
	needs_program xxhsum
	stored f $((9 * M + 1))
	mount_store size=4M
	touch {buffers,"$T"}/empty
	poke $((3 * M)) x {buffers,"$T"}/{f,sparse}
	for name in f empty sparse; do
		assert "$(attr xxh128 buffers/$name)  stdin" = "$(xxhsum -H2 <"$T/$name")"
	done
}

@test "a stored file has the same attributes before its first open as after it" {
	local name value names=(resident dirty pinned pages kind access xxh128 bank)
	for name in "${names[@]}" opened; do
		head -c $((3 * M)) /dev/zero >"$STORE/$name"
	done
	mount_store
	: <buffers/opened
	for name in "${names[@]}"; do
		value=$(attr "$name" "buffers/$name")
		assert "$value" = "$(attr "$name" buffers/opened)"
	done
}

@test "listxattr shows tensor attributes and the user's own, so copies carry no state" {
	mount_ram
	ctl alloc buffers/f dtype=float16 shape=2x8 layout=linear
	ctl pin buffers/f
	setfattr -n user.note -v mine buffers/f
	assert "$(getfattr -m - buffers/f | grep ^user | sort | xargs)" = \
		'user.devmem.dtype user.devmem.layout user.devmem.shape user.note'
	cp -a buffers/f buffers/copy
	assert "$(attr dtype buffers/copy) $(attr shape buffers/copy)" = 'float16 2,8'
	assert_attr pinned buffers/copy -eq 0
}

@test "tensor attributes are checked, and last in the store" {
	mount_store
	truncate -s 64 buffers/f
	setfattr -n user.devmem.dtype -v Float32 buffers/f
	setfattr -n user.devmem.shape -v 4x4 buffers/f
	fails_with EINVAL setfattr -n user.devmem.dtype -v float33 buffers/f
	fails_with EINVAL setfattr -n user.devmem.shape -v 4,,4 buffers/f
	fails_with EINVAL setfattr -n user.devmem.shape -v 5,4 buffers/f
	fails_with EINVAL setfattr -n user.devmem.layout -v diagonal buffers/f
	unmount_fs
	mount_store
	assert "$(attr dtype buffers/f) $(attr shape buffers/f)" = 'float32 4,4'
}
