#!/bin/bash
# Run by umount(8): commits every device, unmounts, and waits for the daemon to exit.
# -l does not wait. -f neither commits nor waits, so it works on a daemon that does not answer.
set -u
PATH=${PATH:+$PATH:}/usr/sbin:/usr/bin:/sbin:/bin
export LC_ALL=C

readonly USAGE='usage: umount.devmemfs MOUNTPOINT [-flnrv] [-N NAMESPACE]'
readonly EX_USAGE=1 EX_FAILED=32

# Seconds after which a daemon that still serves is taken to have a user that we cannot see.
readonly PATIENCE=30

say() {
	printf 'umount.devmemfs: %s\n' "$1" >&2
}

die() {
	say "$2"
	exit "$1"
}

# Not even root may enter another user's FUSE mount, nor should it trust the paths there.
as_owner() {
	if ((EUID == 0 && owner != 0)); then
		setpriv --reuid "$owner" --regid "$group" --clear-groups "$@"
	else
		"$@"
	fi
}

daemon_is_dead() {
	local answer
	answer=$(as_owner stat --file-system -- "$target" 2>&1) && return 1
	[[ $answer == *'not connected' || $answer == *'connection abort' ]]
}

# Fills `devices` with the device directories that this mount shows: none, in a bound subtree.
find_devices() {
	devices=()
	case $root in
	/) mapfile -d '' devices < <(as_owner find "$target" -mindepth 1 -maxdepth 1 -print0) ;;
	/*/*) ;;
	*) devices=("$target") ;;
	esac
}

refuse() {
	die $EX_FAILED "$target stays mounted, because the commit failed: $1"
}

# commit_device DEVICE [again]
commit_device() {
	local failure sentence
	# shellcheck disable=SC2016 # The inner shell expands it.
	failure=$(as_owner bash -c 'echo "commit ." >"$1/ctl"' - "$1" 2>&1) && return
	sentence=$(as_owner tail -n 1 -- "$1/errors" 2>/dev/null)
	[[ $sentence == *' commit .'* ]] || sentence=${failure##*: }
	if (($# > 1)) || ! as_owner grep -qx 'store none' -- "$1/info"; then
		refuse "${1##*/}: $sentence"
	fi
	# A lost write is reported once, and with no store it leaves nothing to save.
	commit_device "$1" again
	say "${1##*/}: $sentence"
}

# A subtree has no ctl. Without setfattr, fsync does the same, one file at a time.
commit_subtree() {
	local failure command=(setfattr -n user.devmem.ctl -v commit -- "$target")
	type -P setfattr >/dev/null || command=(find "$target" -xdev -type f -exec sync -- {} +)
	failure=$(as_owner "${command[@]}" 2>&1) || refuse "${failure##*: }"
}

commit() {
	local device
	[[ ,$options, != *,ro,* ]] || return 0
	if [[ $root =~ ^/[^/]+/(buffers|regions)(/|$) ]]; then
		[[ $root == *//deleted ]] || commit_subtree
	elif [[ $root == / ]] && ((${#devices[@]} == 0)); then
		refuse 'its devices cannot be listed'
	fi
	((${#devices[@]})) || return 0
	# A device's mirrors flush into the buffers of others, so all but the last go twice.
	for device in "${devices[@]}" "${devices[@]:0:${#devices[@]}-1}"; do
		commit_device "$device"
	done
}

# A subtree has no info, so it needs getfattr.
daemon_pid() {
	if ((${#devices[@]})); then
		as_owner sed -n 's/^pid \([0-9]*\)$/\1/p' -- "${devices[0]}/info"
	else
		as_owner getfattr --only-values -n user.devmem.pid -- "$target" 2>/dev/null
	fi
}

# Every mount of this filesystem, in every namespace that we can see. The daemon knows of none but
# its first.
all_mounts() {
	grep -shE "^[0-9]+ [0-9]+ $number .* - fuse\.devmemfs " /proc/[0-9]*/mountinfo |
		cut -d ' ' -f 1-5 | sort -u
}

# Prints the start time of a devmemfs that is running, which tells it from an heir to its pid.
incarnation() {
	local -a stat
	read -ra stat 2>/dev/null <"/proc/$1/stat" || return
	[[ ${stat[1]} == '(devmemfs)' && (${stat[2]} != Z || ${stat[19]} -gt 1) ]] &&
		echo "${stat[21]}"
}

# Unlike $SECONDS, this does not step with the wall clock.
uptime_seconds() {
	local uptime
	read -r uptime _ </proc/uptime
	echo "${uptime%.*}"
}

wait_for_daemon() {
	local deadline=$(($(uptime_seconds) + PATIENCE))
	while [[ $(incarnation "$pid") == "$started" ]]; do
		if (($(uptime_seconds) > deadline)) &&
			[[ $(find "/proc/$pid/fd" -lname /dev/fuse 2>/dev/null) ]]; then
			say "$target is unmounted, but its daemon (pid $pid) is still in use elsewhere"
			return
		fi
		sleep 0.02
	done
}

unmount() {
	if ((EUID == 0)); then
		umount --internal-only --no-canonicalize "${flags[@]}" -- "$target"
	else
		fusermount3 -u ${lazy:+-z} -- "$target"
	fi || exit $EX_FAILED
}

parsed=$(getopt -n umount.devmemfs -o flnrvhN:t: -l help -- "$@") || die $EX_USAGE "$USAGE"
eval "set -- $parsed"

flags=() force='' lazy='' namespace=''
while [[ $1 != -- ]]; do
	case $1 in
	-N) namespace=$2 && shift 2 && continue ;;
	-t) shift 2 && continue ;;
	-f) force=1 ;;
	-l) lazy=1 ;;
	-h | --help) echo "$USAGE" && exit ;;
	esac
	flags+=("$1")
	shift
done
(($# == 2)) || die $EX_USAGE "$USAGE"

[[ -z $namespace ]] ||
	exec nsenter --mount="$namespace" "$(readlink -f "$0")" "${flags[@]}" -- "$2"

IFS= read -rd '' target < <(realpath --zero --canonicalize-missing -- "$2")
read -r type number root options < <(findmnt --kernel --raw --noheadings --nocanonicalize \
	--output FSTYPE,MAJ:MIN,FSROOT,OPTIONS --mountpoint "$target" | tail -n 1)
[[ $type == fuse.devmemfs && $options =~ user_id=([0-9]+),group_id=([0-9]+) ]] ||
	die $EX_FAILED "$target is not a devmemfs mount"
owner=${BASH_REMATCH[1]} group=${BASH_REMATCH[2]}

if [[ -n $force ]] || daemon_is_dead; then
	unmount
	exit 0
fi

find_devices
commit
pid=$(daemon_pid)
started=$(incarnation "${pid:-0}")
before=$(all_mounts)
unmount

# A new filesystem may take the device number at once, so only mounts seen before count.
survivors=$(comm -12 <(echo "$before") <(all_mounts))
[[ -n $lazy || -n $survivors || -z $started ]] || wait_for_daemon
exit 0
