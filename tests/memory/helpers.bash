# shellcheck shell=bash
# The kit for real mounts, with a stand-in GPU of 64 MiB that the test's processes share.

# shellcheck source=../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../common/helpers.bash"

setup() {
	common_setup
	mkdir "$T/gpu"
	DEV=$MNT/cuda0
	export STAND_IN_CUDA_MIB=64 STAND_IN_CUDA_STATE=$T/gpu OCL_ICD_VENDORS=$T/none
	export LD_LIBRARY_PATH=$BUILD PYTHONPATH=$SOURCE/client/python
	use_stand_in
	export PATH=$BUILD:$PATH DEVMEMCTL_ROOT=$T
}

# mount_gpu [OPTIONS]
mount_gpu() {
	mount_fs cuda0 ${1:+-o "$1"} && cd "$DEV" || return
}

# mount_cache [OPTIONS]: the same over $STORE, with no write-back timer unless told.
mount_cache() {
	mount_gpu "store=$STORE,commit_interval=0${1:+,$1}"
}
