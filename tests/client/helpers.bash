# shellcheck shell=bash
# The kit for real mounts, and clients to run on them. RIG is ram (the default), cuda-stand-in or
# cuda-gpu.

# shellcheck source=../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../common/helpers.bash"
: "${RIG:=ram}"
HOLDERS=()

# What a client needs is copied to $T/kit, where any user can reach it.
setup() {
	[[ $RIG != cuda-gpu || -e /dev/nvidiactl ]] || skip "needs an NVIDIA GPU"
	common_setup
	DEVICE=${RIG%%-*}0
	DEV=$MNT/$DEVICE
	mkdir "$T/kit"
	cp -r "$SOURCE/client/python/devmemfs" "$SOURCE/tests/client/tools/kit.py" \
		"$TOOLS/prelude.py" "$BUILD/libdevmemfs.so.0" "$T/kit"
	[[ $RIG != cuda-stand-in ]] || cp "$BUILD/tests/stand-in/libcuda.so.1" "$T/kit"
	chmod -R a+rX "$T/kit"
	export RIG PYTHONPATH=$T/kit LD_LIBRARY_PATH=$T/kit${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

teardown() {
	((${#HOLDERS[@]} == 0)) || kill "${HOLDERS[@]}" 2>/dev/null || true
	common_teardown
}

# mount_device [OPTIONS]
mount_device() {
	local options=${1-}
	[[ ,$options == *,size=* ]] || options+=,size=64M
	mount_fs "$DEVICE" -o "${options#,}" && cd "$DEV" || return
}

# mount_stored [OPTIONS]
mount_stored() {
	mount_device "store=$STORE,commit_interval=0${1:+,$1}"
}

# client [WRAPPER...] <<PROGRAM: like py, with devmemfs and the names of tools/kit.py at hand.
client() {
	"$@" "$PYTHON" -BS "$T/kit/prelude.py" < <(echo 'from kit import *' && cat)
}

# scene FILE FUNCTION: runs a function of tools/FILE.py, in the device's directory.
scene() {
	"$PYTHON" -BS "$SOURCE/tests/client/tools/$1.py" "$2"
}

# client_as UID <<PROGRAM
client_as() {
	client setpriv --reuid "$1" --regid "$1" --clear-groups
}

is_client() {
	grep -q "^$1 " "$DEV/clients" && [[ -e $T/attached.$1 ]]
}

# hold PATH [writable]: attaches it in a process that stays, and leaves its pid in $HOLDER.
hold() {
	spawn "$PYTHON" -BS -c 'import kit, sys; kit.hold(*sys.argv[1:])' "$@"
	HOLDER=$!
	HOLDERS+=("$HOLDER")
	disown
	eventually is_client "$HOLDER"
}

needs_stand_in() {
	[[ $RIG == cuda-stand-in ]] || skip "needs the stand-in's $1"
}

needs_cuda() {
	[[ $RIG == cuda-* ]] || skip "is about GPUs"
}
