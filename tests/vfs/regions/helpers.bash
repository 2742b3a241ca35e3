# shellcheck shell=bash
# What the tests of regions share, beside the kit for real mounts.

# shellcheck source=../../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../../common/helpers.bash"

# buffer NAME SIZE: a random buffer, and a copy of it in $T to compare with.
buffer() {
	random_file "$T/$1" "$2" && cp "$T/$1" "$DEV/buffers/$1"
}

# refused ERRNO COMMAND [PIECE...]: it fails, names the cause in `errors`, and makes no region.
refused() {
	local before
	before=$(ls "$DEV/regions")
	fails_with "$1" ctl "$2" && contains "$(last_error)" "$1" "${@:3}" &&
		assert "$(ls "$DEV/regions")" = "$before"
}

# batch LINE...: the lines between begin and end, in one write.
batch() {
	ctl_write '%s\n' begin "$@" end
}

# The names of the mirrors that are resident, on one line.
resident() {
	local path names=()
	for path in "$DEV"/regions/*; do
		(($(attr resident "$path") == 0)) || names+=("${path##*/}")
	done
	echo "${names[*]}"
}

# model KIND NUMBER: see tools/model.py.
model() {
	tool model "$1" $((${MODEL_SEED:-0} * 100 + $2)) "$DEV" "${@:3}"
}
