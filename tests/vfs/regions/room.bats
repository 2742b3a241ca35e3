#!/usr/bin/env bats
# Mirrors and a store's pages, which compete for one device.

load helpers

# ram0 has a store with the file f. Each device has a buffer `source` that is as large as ram0.
mount_pair() {
	stored f $((2 * M))
	stored source $((4 * M))
	mount_fs ram0,ram1 -o "ram0.size=4M,ram0.pin_limit=4M,ram1.size=8M,ram0.store=$STORE"
	cd "$DEV" || return
	cp "$T/source" ../ram1/buffers/source
}

# filled DEVICE [WORD...]: the mirror m of that device's source takes all of ram0.
filled() {
	ctl map regions/m "from=../$1/buffers/source" "${@:2}" && ctl fill regions/m
}

mirror_stays() {
	fails_with ENOSPC ctl prefetch buffers/f && contains "$(last_error)" mirrors &&
		assert "$(resident)" = m
}

@test "prefetch and pin evict an idle, unchanged mirror, and a read does not" {
	mount_pair
	local from
	for from in ram0 ram1; do
		filled "$from"
		cmp buffers/f "$T/f"
		assert "$(resident)" = m
		ctl prefetch buffers/f
		assert -z "$(resident)"
		cmp regions/m "$T/source"
		eventually ctl pin buffers/f
		assert -z "$(resident)"
		ctl unpin buffers/f
		rm regions/m
	done
}

@test "a mirror that is open or pinned gives way to pages only afterwards" {
	mount_pair
	filled ram0
	exec 5<regions/m
	mirror_stays
	ctl pin regions/m
	exec 5<&-
	fails_with ENOSPC ctl prefetch buffers/f
	ctl unpin regions/m
	eventually ctl prefetch buffers/f
}

@test "a mirror that would not fill again with its bytes never gives way to pages" {
	mount_pair
	local change
	for change in \
		'poke 0 new regions/m' \
		'poke 0 new ../ram1/buffers/source' \
		'ctl map regions/zeros from=../ram1/buffers/source policy=flush'; do
		filled ram1 policy=fill
		$change
		cp regions/m "$T/before"
		fails_with ENOSPC ctl prefetch buffers/f
		cmp regions/m "$T/before"
		rm regions/*
	done
	ctl map regions/m length=4M && ctl prefetch regions/m
	mirror_stays
}

@test "a mirror stays once its source has changed in the store" {
	mount_pair
	filled ram0
	poke $((4 * M - 1)) longer "$STORE/source"
	mirror_stays
	cmp regions/m "$T/source"
}

@test "a victim whose flush is stalled holds up no mirror in another bank" {
	stored b $((2 * M))
	faulty_store
	mount_store profile=pva
	ctl map regions/victim from=buffers/b length=600K bank=l2 policy=flush
	ctl map regions/next length=600K bank=l2
	ctl map regions/elsewhere length=4K
	poke 0 precious regions/victim
	fault hold-read
	ctl prefetch regions/next async
	eventually test -e "$T/faults/waiting"
	ctl prefetch regions/elsewhere async
	is_resident() { [[ $(resident) == *elsewhere* ]]; }
	eventually is_resident
	fault
	ctl wait
	assert "$(resident) $(peek 0 8 buffers/b)" = 'elsewhere next precious'
}
