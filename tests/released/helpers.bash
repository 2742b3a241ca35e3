# shellcheck shell=bash
# On top of the kit for mounts. RELEASE is the released version's source with its build/, which
# run.py makes.

# shellcheck source=../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../common/helpers.bash"

setup() {
	[[ -n ${RELEASE-} ]] || skip "is run by make check-released"
	common_setup
}

# released COMMAND...: runs it with the released version as its build and its source.
released() {
	DEVMEMFS=$RELEASE/build/devmemfs BUILD=$RELEASE/build SOURCE=$RELEASE "$@"
}
