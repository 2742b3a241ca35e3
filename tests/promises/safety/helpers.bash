# shellcheck shell=bash
# On top of the kit for mounts. From the environment:
#   SEED   for the workloads, and for the faults that a quick run picks (default: 1)

[[ -z ${SOAK-} ]] || : "${TEST_TIMEOUT:=1800}"
: "${SEED:=1}"

load ../../common/helpers

SAFETY=$BATS_TEST_DIRNAME/tools
export BUILD

# tool NAME ARGUMENT...: runs tools/NAME.py, and shows its figures.
tool() {
	local figures
	figures=$("$PYTHON" -BS "$SAFETY/$1.py" "${@:2}" 3>&- 4>&-) || return
	echo "# $figures" >&3
}

# rig STATEMENT: Python, with the names of tools/rig.py at hand.
rig() {
	PYTHONPATH=$SAFETY "$PYTHON" -BS -c "from rig import *; $1"
}

# preloaded COMMAND...: the daemon that it mounts has tools/inject.c, and obeys rig.py's Injector.
preloaded() {
	cat >"$T/preloaded" <<-EOF
		#!/bin/sh
		export INJECT_PLAN='$T/plan' LD_PRELOAD='$BUILD/tests/promises/safety/inject.so'
		ASAN_OPTIONS=\$ASAN_OPTIONS:verify_asan_link_order=0 exec '$DEVMEMFS' "\$@"
	EOF
	chmod +x "$T/preloaded"
	DEVMEMFS=$T/preloaded "$@"
}
