#!/bin/bash
# Run by mount(8) for the types devmemfs and fuse.devmemfs.
set -u
PATH=${PATH:+$PATH:}/usr/sbin:/usr/bin:/sbin:/bin

# `make install` rewrites this line.
daemon=$(dirname "$(readlink -f "$0")")/devmemfs

readonly USAGE='usage: mount.devmemfs SOURCE MOUNTPOINT [-sfnv] [-N NAMESPACE] [-o OPTIONS]'
readonly EX_USAGE=1 EX_SYSTEM=2 EX_FAILED=32

die() {
	printf 'mount.devmemfs: %s\n' "$2" >&2
	exit "$1"
}

parsed=$(getopt -n mount.devmemfs -o sfnvhN:o:t: -l help -- "$@") || die $EX_USAGE "$USAGE"
eval "set -- $parsed"

flags=() again=() fake='' verbose='' namespace=''
while [[ $1 != -- ]]; do
	case $1 in
	-N) namespace=$2 && shift 2 && continue ;;
	-t) shift 2 && continue ;;
	-o)
		[[ ,$2, != *,remount,* ]] || die $EX_FAILED "a live mount cannot be reconfigured: \
write to a device's size or pin_limit, or change mount flags with -o remount,bind"
		flags+=(-o "$2") again+=(-o "$2")
		shift 2 && continue
		;;
	-s) flags+=(-s) ;;
	-f) flags+=(--check) fake=1 ;;
	-v) verbose=1 ;;
	-h | --help) echo "$USAGE" && exit ;;
	esac
	again+=("$1")
	shift
done
(($# == 3)) || die $EX_USAGE "$USAGE"
source=$2 target=$3

[[ -z $namespace ]] ||
	exec nsenter --mount="$namespace" "$(readlink -f "$0")" "${again[@]}" -- "$source" "$target"
[[ -x $daemon ]] || die $EX_SYSTEM "$daemon is missing"

# mount(8) turns a device's name into a path if the working directory has an entry of that name.
[[ ! -d $source ]] || source=${source##*/}

"$daemon" "${flags[@]}" -- "$source" "$target" || exit $EX_FAILED
[[ -z $fake ]] || exit 0
[[ -z $verbose ]] || printf 'mount.devmemfs: %s mounted on %s\n' "$source" "$target"
exit 0
