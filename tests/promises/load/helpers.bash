# shellcheck shell=bash
# On top of the kit for mounts. ACCESS also takes `cuda`: the stand-in for that driver, with the
# access that it gets.

[[ -z ${SOAK-} ]] || : "${TEST_TIMEOUT:=3600}"
[[ ${ACCESS-} != cuda ]] || RIG=cuda-stand-in

# shellcheck source=../../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../../common/helpers.bash"

# ends_empty: once the files are removed, nothing of them is left, and nothing was found corrupt.
ends_empty() {
	local key device
	find "$DEV/buffers" -mindepth 1 -delete
	for device in "$MNT"/*/; do
		for key in used dirty pinned held checksum_errors; do
			DEV=$device eventually assert_stat "$key" -eq 0
		done
	done
}
