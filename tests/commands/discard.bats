#!/usr/bin/env bats
# A discard whose line arrives in pieces, or has no end.
# variants: ACCESS=direct,copy,cached

load ../common/helpers

fill() {
	random_file "$T/f" $((256 * K))
	cp "$T/f" buffers/f
}

# only_zeroed OFFSET LENGTH: in KiB.
only_zeroed() {
	fallocate -p -o "$1K" -l "$2K" "$T/f"
	cmp "$T/f" buffers/f
}

# pieces PRINTF PIECE...: each in a write of its own, and through a descriptor of its own.
pieces() {
	local piece
	for piece in "${@:2}"; do
		"$1" %b "$piece" >&"$fd"
	done
}

@test "a discard in pieces zeroes only the range that its whole line gives" {
	mount_store unmap_align=64K
	for printf in printf "$(type -P printf)"; do
		fill
		exec {fd}>ctl
		pieces "$printf" 'commit buffers/f\nunmap buffers/f discard' ' ' offset=64K ' len' gth=6 4K
		cmp "$T/f" buffers/f
		pieces "$printf" '\nevict buffers/f'
		assert_attr resident buffers/f -eq 0
		only_zeroed 64 64
		pieces "$printf" 'unmap buffers/f offset=192K DISCARD' ' length=' 64K
		cmp "$T/f" buffers/f
		exec {fd}>&-
		only_zeroed 192 64
	done
	assert -z "$(cat errors)"
}

@test "a discard with no newline runs at the close or at fsync, and at once if it has a length" {
	mount_ram unmap_align=64K
	fill
	exec {fd}>ctl {other}>ctl
	pieces printf 'unmap buffers/f discard length=64K'
	only_zeroed 0 64
	pieces printf 'unmap buffers/f discard offset=192K'
	dd if=/dev/null conv=fsync status=none >&$fd
	only_zeroed 192 64
	printf 'unmap buffers/f discard' >ctl
	is_zero buffers/f
	exec {fd}>&- {other}>&-
}

@test "a discard may be cut at any byte after its keyword" {
	local line='unmap buffers/f discard offset=0x10000 length=0x10000' cut
	mount_ram unmap_align=64K
	exec {fd}>ctl
	# Up to where it has a length.
	for ((cut = 23; cut <= 48; cut++)); do
		fill
		pieces printf "${line:0:cut}" "${line:cut}\n"
		only_zeroed 64 64
	done
	exec {fd}>&-
}

@test "a discard that would be refused fails its write, newline or not" {
	mount_store
	fill
	ln -s f buffers/link
	ctl view regions/v from=buffers/f
	fails_with ENOENT ctl_write 'unmap buffers/missing discard'
	exec {fd}>ctl
	for line in 'unmap buffers'{,/link} 'invalidate buffers/f' {unmap,invalidate}' regions/v'; do
		fails_with EINVAL pieces printf "$line discard"
	done
	fails_with EINVAL pieces printf 'unmap buffers/f discard lenght=64K '
	if [[ $ACCESS == direct ]]; then
		ctl pin buffers/f
		fails_with EBUSY pieces printf 'unmap buffers/f discard' <buffers/f
	fi
	exec {fd}>&-
	cmp "$T/f" buffers/f
}

@test "a writer that ends in exec has its discard run" {
	mount_ram
	fill
	py write_and_exec
	is_zero buffers/f
}

@test "a discard whose later pieces are wrong changes nothing" {
	mount_ram
	fill
	exec {fd}>ctl
	fails_with EINVAL pieces printf 'unmap buffers/f discard' ' lenght=64K' '\n'
	pieces printf 'unmap buffers/f discard' 'pin buffers/f'
	exec {fd}>&-
	matches "$(last_error)" "^2 EINVAL .*unexpected 'discardpin'"
	cmp "$T/f" buffers/f
}

@test "the close refuses a waiting discard if, and only if, its file was written meanwhile" {
	local harmless=(nothing read chmod commit child) writing=(write backdate grow replace mapping)
	for mount in mount_ram mount_store; do
		"$mount"
		py disturb "${harmless[@]}" "${writing[@]}" >"$T/results"
		diff "$T/results" <(
			printf '%s ok zeroed\n' "${harmless[@]}"
			printf '%s EBUSY kept\n' "${writing[@]}"
		)
		contains "$(last_error)" 'EBUSY unmap buffers/f discard: the file was written'
		unmount_fs
	done
}

@test "the close refuses a waiting discard after a change in the store, or to a pinned file" {
	mount_store
	fill
	ctl pin buffers/f
	for path in buffers/f "$STORE/f"; do
		ctl commit buffers/f
		exec {fd}>ctl
		pieces printf 'unmap buffers/f discard'
		poke 0 changed "$T/f"
		printf changed 1<>"$path"
		exec {fd}>&-
		cmp "$T/f" buffers/f
	done
	assert "$(grep -c 'EBUSY unmap.*nothing is discarded' errors)" -eq 2
}

@test "a mirror's discard waits likewise" {
	mount_ram
	fill
	ctl map regions/m from=buffers/f
	poke 0 first regions/m
	poke $((128 * K)) second regions/m "$T/f"
	exec {fd}>ctl
	pieces printf 'invalidate regions/m discard' ' length=64K\n' 'invalidate regions/m discard'
	poke $((192 * K)) third regions/m "$T/f"
	exec {fd}>&-
	matches "$(cat errors)" '^1 EBUSY invalidate'
	cmp "$T/f" regions/m
}
