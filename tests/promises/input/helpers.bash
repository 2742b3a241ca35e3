# shellcheck shell=bash
# The kit for real mounts, and caps on what bad input may cost.

# shellcheck source=../../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../../common/helpers.bash"
export SOURCE

# Time on a processor, which a loaded machine does not stretch.
CAP_SECONDS=5
# Neither cap applies under a sanitizer, which reserves terabytes and is several times slower.
CAP_BYTES=$((128 * M))

# cap_daemon [BYTES]: from now on it may take so much more memory, and so much time in all.
cap_daemon() {
	local taken
	taken=$(awk '/^VmData/ { print $2 }' "/proc/$DAEMON/status")
	is_sanitized || prlimit --pid "$DAEMON" --cpu=$CAP_SECONDS --data=$((taken * K + ${1:-$CAP_BYTES}))
}

# capped COMMAND...: for a program, or a function that runs one.
capped() (
	is_sanitized || ulimit -t $CAP_SECONDS -d $((${CAP:-$CAP_BYTES} / K))
	"$@"
)

# pour FILE: standard input goes into a control file in large writes, and the close is checked.
pour() {
	timeout 60 dd of="$1" bs=128K iflag=fullblock status=none
}

# refused ERRNO PIECE COMMAND...: it fails so, and the newest line of `errors` has the piece.
refused() {
	fails_with "$1" "${@:3}" && contains "$(last_error)" " $1 " "$2"
}

# repeated TEXT COUNT
repeated() {
	yes "$1" | head -n "$2" | tr -d '\n'
}
