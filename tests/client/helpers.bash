# shellcheck shell=bash
# The kit for real mounts, and clients to run on them.

# shellcheck source=../common/helpers.bash
source "${BASH_SOURCE[0]%/*}/../common/helpers.bash"
HOLDERS=()
PYTHON_AS=()
EXTRA_MODULES=()

# What a client needs is copied to $T/kit, where any user can reach it.
setup() {
	common_setup
	use_rig
	mkdir "$T/kit"
	cp -r "$SOURCE/client/python/devmemfs" "$SOURCE"/tests/client/tools/{clients,driver}.py \
		"$TOOLS"/{call,prelude}.py "$BUILD/libdevmemfs.so.0" "${EXTRA_MODULES[@]}" "$T/kit"
	[[ ! -e ${PY[-1]} ]] || cp "${PY[-1]}" "$T/kit/test-functions.py"
	PY=("$PYTHON" -BS "$T/kit/call.py" "$T/kit/test-functions.py")
	[[ $RIG != cuda-stand-in ]] || cp "$BUILD/tests/stand-in/libcuda.so.1" "$T/kit"
	chmod -R a+rX "$T/kit"
	export PYTHONPATH=$T/kit LD_LIBRARY_PATH=$T/kit${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

teardown() {
	((${#HOLDERS[@]} == 0)) || kill "${HOLDERS[@]}" 2>/dev/null || true
	common_teardown
}

# mount_stored [OPTIONS]
mount_stored() {
	mount_device "store=$STORE,commit_interval=0${1:+,$1}"
}

# py_as UID FUNCTION [ARGUMENT...]
py_as() {
	setpriv --reuid "$1" --regid "$1" --clear-groups "${PY[@]}" "${@:2}"
}

is_client() {
	grep -q "^$1 " "$DEV/clients" && [[ -e $T/attached.$1 ]]
}

# hold PATH [writable]: attaches it in a process that stays, and leaves its pid in $HOLDER. That
# runs under the command $PYTHON_AS, if any.
hold() {
	spawn "${PYTHON_AS[@]}" "$PYTHON" -BS "$T/kit/call.py" "$T/kit/clients.py" hold "$@"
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
