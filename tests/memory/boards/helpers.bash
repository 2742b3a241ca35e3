# shellcheck shell=bash
# A card for the stand-in drivers of tools/drivers.c, which describes its directory.

# shellcheck source=../../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../../common/helpers.bash"

BOARD_TOOLS=$BUILD/tests/memory/boards/tools
BAR_ADDRESS=$((0xfd000000))

setup() {
	common_setup
	kernel_at_least 5 14 || skip "the stand-in needs MADV_POPULATE_WRITE, of Linux 5.14"
	export BOARD=$T/board
	DEV=$MNT/card
	NODES=$BOARD/dev
	mkdir -p "$NODES" "$BOARD/pci"
	truncate -s 64M "$BOARD/memory"
	truncate -s 16M "$BOARD"/pci/resource2{,_wc}
	printf '0x%016x 0x0 0x0\n' 0 0 "$BAR_ADDRESS" >"$BOARD/pci/resource"
	: >"$BOARD/log"
	cat >"$T/preloaded" <<-END
		#!/bin/sh
		export LD_PRELOAD='$BOARD_TOOLS/drivers.so' ASAN_OPTIONS=\$ASAN_OPTIONS:verify_asan_link_order=0
		exec "\$@"
	END
	printf '#!/bin/sh\nexec %q %q "$@"\n' "$T/preloaded" "$DEVMEMFS" >"$T/devmemfs"
	chmod +x "$T/preloaded" "$T/devmemfs"
	DEVMEMFS=$T/devmemfs
}

# add_nodes NAME...
add_nodes() {
	local name
	for name; do
		: >"$NODES/$name"
		mkdir -p "$BOARD/class/$name"
		ln -s ../../pci "$BOARD/class/$name/device"
	done
}

# add_map NUMBER ADDRESS OFFSET SIZE: to uio0.
add_map() {
	local map=$BOARD/class/uio0/maps/map$1
	mkdir -p "$map"
	printf '0x%016x\n' "$2" >"$map/addr"
	printf '0x%x\n' "$3" >"$map/offset"
	printf '0x%016x\n' "$4" >"$map/size"
}

mount_card() {
	mount_fs card -o "$1" && cd "$DEV" || return
}

# card_refused PIECE OPTIONS
card_refused() {
	mkdir -p "$T/second"
	mount_refused "$1" card "$T/second" -o "$2"
}

# Files of ragged sizes, with holes, go in and come back, and the driver refuses nothing.
files_work() {
	put buffers/short hello
	assert "$(<buffers/short)" = hello
	random_file "$T/file" 300001
	cp "$T/file" buffers
	poke 4093 across "$T/file" buffers/file
	poke 400003 far "$T/file" buffers/file
	cmp "$T/file" buffers/file
	cmp <(peek 77 9999 "$T/file") <(peek 77 9999 buffers/file)
	refute grep refused "$BOARD/log"
}

# transfers_work TYPE NODE
transfers_work() {
	SEED=$SEED "$T/preloaded" "$BOARD_TOOLS/transfers" "$@"
}

# doctor_says PIECE...
doctor_says() {
	contains "$("$BUILD/devmemctl" doctor --json "$DEV")" "$@"
}
