# shellcheck shell=bash
# On top of the kit for mounts. SEED also varies the faults that a quick run picks.

[[ -z ${SOAK-} ]] || : "${TEST_TIMEOUT:=1800}"

load ../../common/helpers

# trial NAME ARGUMENT...: runs that tool, and shows its figures.
trial() {
	local said
	said=$(tool "$@" 3>&- 4>&-) || return
	figures "$said"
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
