#!/usr/bin/env bats
# Memory that one user has freed, as the next one gets it. RIG is ram, cuda-gpu, cuda-stand-in,
# opencl, mapped-file or dma-file.
# variants: RIG=ram,cuda-gpu,cuda-stand-in,opencl,mapped-file,dma-file

load helpers

# reuse OPTIONS: see tools/reuse.py.
reuse() {
	needs_root
	local options=size=8M,mode=777,$1
	case $RIG in
	opencl) compgen -G '/etc/OpenCL/vendors/*.icd' >/dev/null || skip "needs an OpenCL driver" ;;
	*-file) head -c 8M /dev/zero | tr '\0' S >"$T/node" && options+=,path=$T/node ;;
	esac
	mount_device "$options"
	scene <"$SOURCE/tests/promises/users/tools/reuse.py"
}

@test "freed memory is never seen again" {
	reuse page_size=2M
}

@test "freed memory is never seen again in a bank with addresses" {
	reuse bank=card:size=8M:address=0
}

@test "evicted memory is never seen again" {
	reuse "store=$STORE,page_size=256K"
}
