# shellcheck shell=bash
# On top of the kit for mounts. From the environment:
#   SOAK   if set, the long runs
#   SEED   for the workloads, and for the faults that a quick run picks (default: 1)

[[ -z ${SOAK-} ]] || : "${TEST_TIMEOUT:=1800}"
: "${SEED:=1}"

load ../mount/helpers

SAFETY=$BATS_TEST_DIRNAME/tools
export BUILD

# quick_or_long QUICK LONG
quick_or_long() {
	if [[ -n ${SOAK-} ]]; then echo "$2"; else echo "$1"; fi
}

# tool NAME ARGUMENT...: runs tools/NAME.py, and shows its figures.
tool() {
	local figures
	figures=$("$PYTHON" -BS "$SAFETY/$1.py" "${@:2}" 3>&- 4>&-) || return
	echo "# $figures" >&3
}

# disk_store ext4|xfs: puts $STORE on a disk image, whose power can be cut.
disk_store() {
	needs_root
	needs_program "mkfs.$1"
	grep -qw "$1" /proc/filesystems || skip "needs $1 in the kernel"
	if [[ $1 == xfs ]]; then truncate -s 300M "$T/image"; else truncate -s 96M "$T/image"; fi
	if [[ $1 == xfs ]]; then mkfs.xfs -q "$T/image"; else mkfs.ext4 -q -b 4096 "$T/image"; fi
	mount -o loop "$T/image" "$STORE" || skip "needs a loop device"
}

# rig STATEMENT: Python, with the names of tools/rig.py at hand.
rig() {
	PYTHONPATH=$SAFETY "$PYTHON" -BS -c "from rig import *; $1"
}

# preloaded COMMAND...: the daemon that it mounts has tools/inject.c, and obeys rig.py's Injector.
preloaded() {
	cat >"$T/preloaded" <<-EOF
		#!/bin/sh
		export INJECT_PLAN='$T/plan' LD_PRELOAD='$BUILD/tests/safety/inject.so'
		ASAN_OPTIONS=\$ASAN_OPTIONS:verify_asan_link_order=0 exec '$DEVMEMFS' "\$@"
	EOF
	chmod +x "$T/preloaded"
	DEVMEMFS=$T/preloaded "$@"
}
