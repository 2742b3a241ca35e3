# shellcheck shell=bash
# On top of the kit for load tests.

# shellcheck source=../load/helpers.bash
source "${BASH_SOURCE[0]%/*}/../load/helpers.bash"

# scene NAME [ARGUMENT]: one of tools/scenes.py.
scene() {
	"$PYTHON" -BS "$SOURCE/tests/coherence/tools/scenes.py" "$@"
}
