# shellcheck shell=bash
# On top of the kit for load tests.

# shellcheck source=../../promises/load/helpers.bash
source "${BASH_SOURCE[0]%/*}/../../promises/load/helpers.bash"

SCENES=("${CALL[@]}" "$BATS_TEST_DIRNAME/tools/scenes.py")

# scene NAME [ARGUMENT]: one of tools/scenes.py.
scene() {
	"${SCENES[@]}" "$@"
}
