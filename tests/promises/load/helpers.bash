# shellcheck shell=bash
# On top of the kit for mounts. From the environment:
#   SEED    for the workloads (default: 1)
#   STORED  if set, the device has a store
#   ACCESS  also takes `cuda`: the stand-in for that driver, with the access that it gets

[[ -z ${SOAK-} ]] || : "${TEST_TIMEOUT:=3600}"
: "${SEED:=1}"

# shellcheck source=../../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../../common/helpers.bash"

# mount_device OPTIONS: mounts what ACCESS and STORED ask for, and enters the device's directory.
mount_device() {
	local options=$1${STORED:+,store=$STORE,commit_interval=1}
	if [[ $ACCESS != cuda ]]; then
		mount_ram "$options"
		return
	fi
	export LD_LIBRARY_PATH=$BUILD/tests/stand-in
	DEV=$MNT/cuda0
	mount_fs cuda0 -o "$options" && cd "$DEV" || return
}

# figures TEXT: shows what a test did.
figures() {
	echo "# $*" >&3
}

# ends_empty: once the files are removed, nothing of them is left, and nothing was found corrupt.
ends_empty() {
	local key
	find "$DEV/buffers" -mindepth 1 -delete
	for key in used dirty pinned held checksum_errors; do
		eventually assert_stat "$key" -eq 0
	done
}
