# shellcheck shell=bash
# What tests on real mounts share. A .bats file needs only to load this; one with a setup or
# teardown of its own calls common_setup first, or common_teardown last.
#
# From the environment:
#   BUILD         where devmemfs and the test tools are (default: build/ of this tree)
#   ACCESS        the `access` that mount_ram and mount_store force (default: auto)
#   RIG           what mount_device mounts: ram (the default), cuda-gpu, cuda-stand-in, opencl,
#                 mapped-file, mapped-loop, dma-file or dma-loop
#   STORED        if set, mount_device gives the device a store
#   TIERED        if set, a device that is mounted with a store gets it through a tier: see `tiered`
#   SEED          for random workloads (default: 1)
#   TEST_TIMEOUT  seconds after which a test's mounts are aborted (default: 120)
#   PATIENCE      seconds that `eventually` waits (default: 30)
#   SOAK          if set, the long runs
#   SHARE         the percentage of its usual work that a long run does (default: 100)
#
# Each test gets a scratch directory $T, with an empty mount point $MNT and an empty store $STORE
# in it. $DEV is the device that the helpers talk to. Everything mounted under $T is unmounted
# afterwards, even if the test hangs or is killed. A daemon that exits uncleanly, or a sanitizer
# report, fails the test.

SOURCE=$(cd "${BASH_SOURCE[0]%/*}/../.." && pwd)
TOOLS=$SOURCE/tests/common
BUILD=$(realpath -m "${BUILD:-$SOURCE/build}")
DEVMEMFS=$BUILD/devmemfs
PYTHON=/usr/bin/python3
[[ -x $PYTHON ]] || PYTHON=python3
CALL=("$PYTHON" -BS "$TOOLS/call.py")
PY=("${CALL[@]}" "${BATS_TEST_FILENAME%.bats}.py")
: "${ACCESS:=auto}" "${RIG:=ram}" "${SEED:=1}" "${TEST_TIMEOUT:=120}" "${PATIENCE:=30}"

K=1024
M=$((1024 * K))
G=$((1024 * M))

# An ordinary user and a second one. Neither needs an account, except to run fusermount3.
NOBODY=65534
STRANGER=65533

setup() { common_setup; }
teardown() { common_teardown; }

common_setup() {
	[[ -r /dev/fuse && -w /dev/fuse ]] || skip "needs access to /dev/fuse"
	T=$(realpath "$(mktemp -d "${TMPDIR:-/tmp}/devmemfs-test.XXXXXX")")
	MNT=$T/mnt STORE=$T/store DEV=$T/mnt/ram0
	DEVICE='' NODE='' LOOP='' RIG_OPTIONS=''
	export T MNT STORE DEV BUILD RIG LC_ALL=C
	declare -gA DAEMONS=()
	unset SUDO_UID SUDO_GID
	umask 022
	chmod 755 "$T"
	mkdir "$MNT" "$STORE"
	mkdir -m 1777 "$T/reports"
	local sanitizer
	for sanitizer in ASAN_OPTIONS UBSAN_OPTIONS TSAN_OPTIONS; do
		export "$sanitizer=${!sanitizer:+${!sanitizer}:}log_path=$T/reports/sanitizer"
	done
	# Mesa's OpenCL drivers leak as soon as they are loaded.
	if [[ -e /etc/OpenCL/vendors/pocl.icd ]] && is_sanitized; then
		export OCL_ICD_VENDORS=${OCL_ICD_VENDORS:-pocl.icd}
	fi
	setsid "$TOOLS/sweep" "$T" $$ "$TEST_TIMEOUT" </dev/null &>/dev/null 3>&- 4>&- &
	WATCHDOG=$!
	disown
	cd "$T" || return
}

common_teardown() {
	[[ -n ${T-} ]] || return 0
	local failed=0 point report
	cd /
	if [[ -n ${BATS_TEST_COMPLETED-} ]]; then
		for point in "${!DAEMONS[@]}"; do
			unmount_fs "$point" || failed=1
		done
	fi
	cd /
	"$TOOLS/sweep" "$T" || failed=1
	[[ -z $LOOP ]] || losetup --detach "$LOOP"
	kill -KILL -- "-$WATCHDOG" "$WATCHDOG" 2>/dev/null || true
	for report in "$T"/reports/*; do
		[[ -e $report ]] || continue
		cat "$report"
		failed=1
	done
	[[ ! -s $T/log ]] || tail -n 20 "$T/log" | sed 's/^/log: /'
	rm -rf --one-file-system "$T" 2>/dev/null || { chmod -R u+rwx "$T" && rm -rf "$T"; }
	return $failed
}

# Assertions

fail() {
	printf '%s\n' "$*" >&2
	return 1
}

# assert EXPRESSION: test(1), but shows the values when it is false.
assert() {
	test "$@" || fail "not true: $*"
}

# refute COMMAND...: `! COMMAND` never fails a bats test.
refute() {
	! "$@" || fail "succeeded, but should not: $*"
}

# contains TEXT PIECE...
contains() {
	local piece
	for piece in "${@:2}"; do
		[[ $1 == *"$piece"* ]] || fail "no '$piece' in: $1" || return
	done
}

# matches TEXT REGEX
matches() {
	[[ $1 =~ $2 ]] || fail "no match for '$2' in: $1"
}

declare -gA STRERROR=(
	[E2BIG]='Argument list too long' [EACCES]='Permission denied' [EBADF]='Bad file descriptor'
	[EBUSY]='Device or resource busy' [EDQUOT]='Disk quota exceeded' [EEXIST]='File exists'
	[EFBIG]='File too large' [EINTR]='Interrupted system call' [EINVAL]='Invalid argument'
	[EIO]='Input/output error' [EISDIR]='Is a directory' [ENAMETOOLONG]='File name too long'
	[ELOOP]='Too many levels of symbolic links' [ENODATA]='No such attribute'
	[ENOENT]='No such file or directory' [ENOSPC]='No space left on device'
	[ENOTCONN]='Transport endpoint is not connected' [ENOTDIR]='Not a directory'
	[ENOTEMPTY]='Directory not empty' [ENXIO]='No such device or address'
	[EOPNOTSUPP]='Operation not supported' [EPERM]='Operation not permitted'
	[ERANGE]='Numerical result out of range' [EROFS]='Read-only file system'
	[EXDEV]='Invalid cross-device link'
)

# fails_with ERRNO COMMAND...: the command fails and prints that errno's text.
fails_with() {
	local said
	if said=$("${@:2}" 2>&1 >/dev/null); then
		fail "succeeded, but should give $1: ${*:2}"
	else
		[[ $said == *"${STRERROR[$1]:?}"* ]] || fail "should give $1: ${*:2}: $said"
	fi
}

# exits_with STATUS PIECE COMMAND...
exits_with() {
	local said status=0
	said=$("${@:3}" 2>&1 3>&- 4>&-) || status=$?
	((status == $1)) || fail "exit status $status, not $1: ${*:3}: $said" || return
	contains "$said" "$2"
}

# eventually COMMAND...: polls until the command succeeds.
eventually() {
	local deadline=$((SECONDS + PATIENCE)) pause=0.005
	while ((SECONDS < deadline)); do
		"$@" 2>/dev/null && return
		sleep "$pause"
		pause=0.02
	done
	"$@" || fail "still not so after $PATIENCE s: $*"
}

# quick_or_long QUICK LONG: how much to do.
quick_or_long() {
	local long=$(($2 * ${SHARE:-100} / 100))
	if [[ -n ${SOAK-} ]] && ((long > $1)); then echo "$long"; else echo "$1"; fi
}

# Skipping

needs_root() {
	((EUID == 0)) || skip "needs root"
}

needs_program() {
	command -v "$1" >/dev/null || skip "needs $1"
}

# For as-fuse-user.
needs_fuse_user() {
	needs_root
	getent passwd "$NOBODY" >/dev/null || skip "needs an account with uid $NOBODY"
	[[ -u $(command -v fusermount3) ]] || skip "needs a set-uid fusermount3"
}

# For `register`: Yama keeps an ordinary user's daemon from taking a descriptor.
needs_ptrace() {
	((EUID == 0)) || ! grep -qsvx 0 /proc/sys/kernel/yama/ptrace_scope ||
		skip "needs root, or Yama's ptrace_scope=0"
}

is_sanitized() {
	grep -qE '__(a|t)san_init' "$DEVMEMFS"
}

kernel_at_least() {
	local major minor
	IFS=.- read -r major minor _ </proc/sys/kernel/osrelease
	((major > $1 || (major == $1 && minor >= $2)))
}

# Judged from the machine, never by asking devmemfs, so that a fault cannot hide as a skip.
needs_access() {
	[[ $1 == direct || $1 == copy ]] || return 0
	kernel_at_least 6 9 || skip "access=$1 needs Linux 6.9"
	pkg-config --atleast-version=3.14 fuse3 || skip "access=$1 needs libfuse 3.14"
	[[ $1 != direct ]] || needs_root
}

# Mounting

is_mounted() {
	[[ $(</proc/self/mounts) == *" ${1// /\\040} "* ]]
}

# A zombie counts as gone.
is_gone() {
	local status
	! { read -r status <"/proc/$1/stat"; } 2>/dev/null || [[ ${status##*) } == Z* ]]
}

# track PID: has the process killed when the test ends, if it is still there.
track() {
	local status fields
	{ read -r status <"/proc/$1/stat"; } 2>/dev/null || return 0
	read -ra fields <<<"${status##*) }"
	echo "$1 ${fields[19]}" >>"$T/pids"
}

# spawn COMMAND...: runs it in the background; its pid is in $!.
spawn() {
	"$@" <&0 3>&- 4>&- &
	track $!
}

mounted_or_gone() {
	is_mounted "$1" || is_gone "$2"
}

# mount_fs ARGUMENT...: runs `devmemfs ARGUMENT... $MNT -f`, and leaves its pid in $DAEMON.
# Its stderr goes to $T/log. For a second mount: MNT=$T/other mount_fs ...
mount_fs() {
	cd "$T" || return
	mkdir -p "$MNT"
	if [[ -n ${TIERED-} && $# == 3 && ,$3 == *,store=* ]]; then
		set -- "$1,tier0" -o "$("$TOOLS/tiered" "$1" "$3")"
	fi
	spawn "$DEVMEMFS" "$@" "$MNT" -f &>>"$T/log"
	DAEMON=$!
	eventually mounted_or_gone "$MNT" "$DAEMON" || return
	is_mounted "$MNT" || fail "devmemfs $* did not mount" || return
	DAEMONS[$MNT]=$DAEMON
}

# mount_ram [OPTIONS]: mounts ram0, of 64M unless told, and enters its directory.
mount_ram() {
	local options=${1-} default
	for default in size=64M "access=$ACCESS"; do
		[[ ,$options == *,${default%=*}=* ]] || options+=,$default
	done
	[[ ,$options =~ ,access=([a-z]+) ]] && needs_access "${BASH_REMATCH[1]}"
	mount_fs ram0 -o "${options#,}" && cd "$MNT/ram0" || return
}

# mount_store [OPTIONS]: the same over $STORE, with no write-back timer unless told.
mount_store() {
	local options=store=$STORE${1:+,$1}
	[[ $options == *,commit_interval=* ]] || options+=,commit_interval=0
	mount_ram "$options"
}

# use_stand_in: programs find the stand-in for NVIDIA's driver from now on.
use_stand_in() {
	export LD_LIBRARY_PATH=$BUILD/tests/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# use_rig: prepares what RIG needs, once, or skips. Sets $DEV, the name $DEVICE, and for a file or
# a loop device $NODE.
use_rig() {
	[[ -z $DEVICE ]] || return 0
	DEVICE=${RIG%%-*}0
	DEV=$MNT/$DEVICE
	case $RIG in
	ram) ;;
	cuda-gpu) [[ -e /dev/nvidiactl ]] || skip "needs an NVIDIA GPU" ;;
	cuda-stand-in) use_stand_in ;;
	opencl) compgen -G '/etc/OpenCL/vendors/*.icd' >/dev/null || skip "needs an OpenCL driver" ;;
	*-file) truncate -s 512M "$T/node" && NODE=$T/node ;;
	*-loop)
		truncate -s 512M "$T/node"
		LOOP=$(losetup --find --show "$T/node" 2>/dev/null) || skip "needs root and a loop device"
		NODE=$LOOP
		;;
	*) fail "no rig is called $RIG" ;;
	esac
}

# mount_device [OPTIONS]: like mount_ram, for the device that RIG and STORED ask for. It also gets
# $RIG_OPTIONS.
mount_device() {
	use_rig
	local options=${NODE:+,path=$NODE}${RIG_OPTIONS:+,$RIG_OPTIONS}${1:+,$1}
	options+=${STORED:+,store=$STORE,commit_interval=1}
	if [[ $RIG == ram ]]; then
		mount_ram "${options#,}"
	else
		[[ $options == *,size=* ]] || options+=,size=64M
		mount_fs "$DEVICE" -o "${options#,}" && cd "$DEV" || return
	fi
}

# await_daemon [MOUNTPOINT]: waits for the daemon to end, and returns its exit status.
await_daemon() {
	local point=${1:-$MNT} pid
	pid=${DAEMONS[$point]}
	unset 'DAEMONS[$point]'
	cd "$T" || return
	wait "$pid"
}

# unmount_fs [MOUNTPOINT]: unmounts, with no umount helper, and expects a clean exit.
unmount_fs() {
	local point=${1:-$MNT}
	cd "$T" || return
	eventually fusermount3 -u "$point" || return
	await_daemon "$point" || fail "devmemfs exited with status $?"
}

# kill_daemon: SIGKILL. The stale mount stays; `fusermount3 -uz "$MNT"` removes it.
kill_daemon() {
	kill -KILL "${DAEMONS[$MNT]}"
	await_daemon "$MNT" 2>/dev/null || true
}

# mount_background ARGUMENT...: runs devmemfs as a user would, and leaves its pid in $DAEMON.
mount_background() {
	"$DEVMEMFS" "$@" 3>&- 4>&- || return
	DAEMON=$(info_of pid)
	track "$DAEMON"
}

unmount_background() {
	cd "$T" || return
	eventually fusermount3 -u "$MNT" && eventually is_gone "$DAEMON"
}

# mount_refused PIECE ARGUMENT...: devmemfs exits 1 with one sentence that contains PIECE.
mount_refused() {
	local said status=0
	said=$("$DEVMEMFS" "${@:2}" 2>&1 3>&- 4>&-) || status=$?
	((status == 1)) || fail "devmemfs ${*:2}: exit status $status: $said" || return
	[[ $said == 'devmemfs: '* && $said != *$'\n'* ]] || fail "not one sentence: $said" || return
	contains "$said" "$1"
}

# Talking to $DEV

# ctl WORD...: one command.
ctl() {
	printf '%s\n' "$*" >"$DEV/ctl"
}

# ctl_write FORMAT [ARGUMENT...]: printf, in a single write. (The shell writes line by line.)
ctl_write() {
	# shellcheck disable=SC2059
	printf "$@" | dd of="$DEV/ctl" bs=1M iflag=fullblock status=none
}

# xctl PATH WORD...: one command, through the extended attribute.
xctl() {
	setfattr -n user.devmem.ctl -v "${*:2}" "$1"
}

# put PATH TEXT: `echo TEXT >PATH` as a command, for fails_with and as_user.
put() {
	printf '%s\n' "$2" >"$1"
}

value_of() {
	sed -n "s/^$1 //p" "$2"
}

stat_of() { value_of "$1" "$DEV/stats"; }
info_of() { value_of "$1" "$DEV/info"; }
last_error() { tail -n 1 "$DEV/errors"; }

# attr NAME PATH: prints user.devmem.NAME.
attr() {
	getfattr --absolute-names --only-values -n "user.devmem.$1" "$2"
}

# These two read afresh each time, so they suit `eventually`.
# assert_stat KEY OPERATOR VALUE
assert_stat() {
	assert "$(stat_of "$1")" "${@:2}" || fail "(stats: $1)"
}

# assert_attr NAME PATH OPERATOR VALUE
assert_attr() {
	assert "$(attr "$1" "$2")" "${@:3}" || fail "($1 of $2)"
}

# Data

# random_file PATH SIZE
random_file() {
	head -c "$2" /dev/urandom >"$1"
}

# stored NAME SIZE: a random file in the store, and a copy of it in $T to compare with.
stored() {
	random_file "$T/$1" "$2" && cp "$T/$1" "$STORE/$1"
}

# poke OFFSET TEXT PATH...: overwrites some bytes of each file.
poke() {
	local path
	for path in "${@:3}"; do
		printf %s "$2" | dd of="$path" seek="$1" oflag=seek_bytes conv=notrunc status=none ||
			return
	done
}

# peek OFFSET LENGTH PATH
peek() {
	dd if="$3" skip="$1" count="$2" bs=1M iflag=skip_bytes,count_bytes status=none
}

# is_zero PATH [OFFSET LENGTH]
is_zero() {
	cmp -i "${2:-0}:0" -n "${3:-$(stat -c %s "$1")}" "$1" /dev/zero
}

# saved_as FORM <FILE: the file as some editor would have saved it.
saved_as() {
	case $1 in
	crlf) sed 's/$/\r/' ;;
	cr) tr '\n' '\r' ;;
	marked) printf '\xef\xbb\xbf' && tr '\n' '\r' | sed 's/\r/\r\n/g' ;;
	unended) head -c -1 ;;
	padded) printf '\n\n' && sed 's/^/ \t/; s/$/\t /' ;;
	blank-lines) sed G ;;
	tabs) sed '/["\\]/!s/ /\t/g' ;;
	latin-1-comments) sed '/#\|<!--/s/\xc3\xa9/\xe9/g' ;;
	no-break-spaces) sed 's/ /\xc2\xa0/g' ;;
	spaced-equals) sed 's/=/ = /g' ;;
	tight-equals) sed 's/ *= */=/g' ;;
	commented) sed "s/\$/ # it's so/" ;;
	utf-16be-marked) printf '\xfe\xff' && iconv -f UTF-8 -t UTF-16BE ;;
	utf-*) sed 's/$/\r/' | iconv -f UTF-8 -t "$1" ;;
	*) fail "no form $1" ;;
	esac
}

# file_model NUMBER OPERATIONS MAX_SIZE [STORE]: runs model.c on $DEV and on plain files in
# $T/plain. MODEL_SEED varies the run, and MODEL_OPERATIONS overrides its length.
file_model() {
	mkdir -p "$T/plain"
	"$BUILD/tests/common/model" $((${MODEL_SEED:-0} * 10 + $1)) "${MODEL_OPERATIONS:-$2}" "$3" \
		"$DEV" "$T/plain" "${@:4}" | tail -n 30 >"$T/trace"
	((PIPESTATUS[0] == 0)) || fail "$(<"$T/trace")"
}

# as_user UID COMMAND...: the command may be one of the simpler functions here.
as_user() {
	setpriv --reuid "$1" --regid "$1" --clear-groups \
		bash -c "$(declare -f ctl xctl put attr peek poke last_error); \"\$@\"" bash "${@:2}"
}

# Python

# py FUNCTION [ARGUMENT...]: calls a function of the .py file that is named like the .bats file,
# which may import prelude and devmemfs. For spawn, unshare and the like, "${PY[@]}" is the same as
# a command, without devmemfs.
py() {
	PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$SOURCE/client/python \
		LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$BUILD "${PY[@]}" "$@"
}

# tool NAME [ARGUMENT...]: runs tools/NAME.py, from beside the .bats file. It may import prelude.
tool() {
	PYTHONPATH=$TOOLS${PYTHONPATH:+:$PYTHONPATH} "$PYTHON" -BS "$BATS_TEST_DIRNAME/tools/$1.py" "${@:2}"
}

# figures TEXT: shows what a test did.
figures() {
	echo "# $*" >&3
}

# Stores that misbehave

# small_store SIZE: makes $STORE a tmpfs of that size.
small_store() {
	needs_root
	mount -t tmpfs -o "size=$1,mode=755" tmpfs "$STORE"
}

# disk_store ext4|xfs [MKFS_OPTION...]: puts $STORE on the disk image $T/image.
# DISK_OPTIONS are for mount(8).
disk_store() {
	needs_root
	needs_program "mkfs.$1"
	grep -qw "$1" /proc/filesystems || skip "needs $1 in the kernel"
	if [[ $1 == xfs ]]; then
		truncate -s 300M "$T/image" && mkfs.xfs -q "${@:2}" "$T/image"
	else
		truncate -s 96M "$T/image" && mkfs.ext4 -q -b 4096 "${@:2}" "$T/image"
	fi
	mount -o "loop${DISK_OPTIONS:+,$DISK_OPTIONS}" "$T/image" "$STORE" || skip "needs a loop device"
}

# faulty_store [FAULT...]: puts faultfs.c over $STORE, whose files move to $T/disk.
faulty_store() {
	mv "$STORE" "$T/disk"
	mkdir "$STORE" "$T/faults"
	fault "$@"
	spawn "$BUILD/tests/common/faultfs" "$T/disk" "$T/faults" "$STORE" &>>"$T/log"
	disown
	eventually is_mounted "$STORE"
}

# fault NAME...: the faults in force from now on, such as hold-read, slow-write or fail-sync.
fault() {
	local name
	for name; do
		: >"$T/faults/$name"
	done
	for name in "$T"/faults/*; do
		[[ " $* " == *" ${name##*/} "* ]] || rm -f "$name"
	done
}

# Succeeds once a hold- fault has stopped a request.
store_is_waiting() {
	[[ -e $T/faults/waiting ]]
}

# The manual

# blocks LANGUAGE PAGE: what is inside the page's code fences of that language.
blocks() {
	awk -v fence="\`\`\`$1" '/^```/ { inside = $0 == fence; next } inside' "$SOURCE/docs/$2"
}

# follow PAGE: its sh blocks, run in turn, print its text blocks.
follow() {
	needs_root
	blocks sh "$1" >script
	blocks text "$1" >expected
	assert -s expected
	PATH=$BUILD:$PATH bash -e -o pipefail script >printed 2>&1 3>&- 4>&- </dev/null
	diff expected printed
	refute is_mounted "$MNT"
}
