# shellcheck shell=bash
# The kernels that guests run, and where `fetch` keeps them.

KERNELS=(6.1 6.12)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/devmemfs/kernels
PATH+=:/usr/sbin:/sbin

# missing_for KERNEL: says what this machine lacks to boot it, if anything.
missing_for() {
	local program
	[[ $HOSTTYPE == x86_64 ]] || { echo 'needs an x86-64 machine' && return; }
	for program in qemu-system-x86_64 modprobe mkfs.ext4; do
		type -P "$program" >/dev/null || { echo "needs $program" && return; }
	done
	[[ -d $CACHE/$1 ]] || echo "needs Linux $1, which tests/kernels/fetch downloads"
}
