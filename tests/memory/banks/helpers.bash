# shellcheck shell=bash
# What the tests of banks share, on top of the kit for real mounts.

# shellcheck source=../../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../../common/helpers.bash"

SAMPLES=$(cd "${BASH_SOURCE[0]%/*}/samples" && pwd)
HBM=$((0x4000000000))
DDR=$((0x60000000000))
CHANNEL=$((512 * M))
export SAMPLES HBM DDR CHANNEL

# mount_card OPTIONS: mounts a device whose name gives no type, and enters its directory.
mount_card() {
	DEV=$MNT/card
	mount_fs card -o "$1" && cd "$DEV" || return
}

# A sparse file that reaches past the V80's DDR.
make_node() {
	truncate -s 7T "$T/node" 2>/dev/null || skip "needs a filesystem that takes a sparse file of 7 TiB"
}

# mount_v80 [OPTIONS]: on what RIG says. On `ram` it is emulated.
mount_v80() {
	local options=profile=v80${1:+,$1}
	[[ $RIG != mapped-file ]] || ! grep -q __tsan_init "$DEVMEMFS" ||
		skip "TSan has no room for a mapping of 6 TiB"
	case $RIG in
	*-file) make_node && options+=,type=${RIG%-*},path=$T/node ;;
	cuda-stand-in) options+=,type=cuda && use_stand_in ;;
	esac
	mount_card "$options"
}

used_in() {
	sed -n "s/^$1 .*used=//p" "$DEV/banks"
}

# assert_used BANK BYTES: reads afresh each time, so it suits `eventually`.
assert_used() {
	assert "$(used_in "$1")" -eq "$2" || fail "(used in $1)"
}

address_of() {
	local address
	address=$(attr address "$1") && echo $((address))
}

assert_address() {
	assert "$(attr address "$1")" = "$(printf 0x%x "$2")" || fail "(address of $1)"
}

set_bank() {
	setfattr -n user.devmem.bank -v "$1" "$2"
}

# append PATH FILE
append() {
	dd if="$2" of="$1" bs=1M oflag=append conv=notrunc status=none
}

# load_ports [FILE]: from standard input without one. Reports what close(2) says.
load_ports() {
	cat "$@" >"$DEV/ports"
}

# placed BANK WORD...: alloc with those words chooses that bank.
placed() {
	ctl alloc buffers/placed size=4K "${@:2}"
	assert_attr bank buffers/placed = "$1"
	rm buffers/placed
}

# refused ERRNO PIECE [size=N] WORD...
refused() {
	[[ $3 == size=* ]] || set -- "$1" "$2" size=4K "${@:3}"
	fails_with "$1" ctl alloc buffers/refused "${@:3}"
	contains "$(last_error)" "$2"
	assert ! -e buffers/refused
}

# each_is_refused <<ROWS: of LINE|PIECE|FORMAT. The ports that were there stay.
each_is_refused() {
	local line piece format before
	load_ports "$SAMPLES/config.cfg"
	before=$(<ports)
	while IFS='|' read -r line piece format; do
		printf '%b' "$format" >"$T/bad"
		fails_with EINVAL load_ports "$T/bad" || fail "for: $format"
		contains "$(last_error)" "ports: line $line: " "$piece"
		assert "$(<ports)" = "$before"
	done
}

# each_gives <<ROWS: of PORTS|FORMAT.
each_gives() {
	local listed format
	while IFS='|' read -r listed format; do
		printf '%b' "$format" | load_ports
		assert "$(xargs <ports)" = "$listed" || fail "for: $format"
	done
}

# shellcheck disable=SC2034
FORMS=(crlf cr marked utf-16 utf-16be-marked utf-16le utf-16be unended padded)
