#!/usr/bin/env bats
# Mounting with and without GPU drivers.

load ../../common/helpers

with_stand_in() {
	use_stand_in
	export STAND_IN_CUDA_GPUS=$1
}

@test "with no NVIDIA driver, cuda0 gets one clear sentence" {
	[[ $(PATH=$PATH:/sbin ldconfig -p) != *libcuda.so.1* ]] || skip "needs a machine without the driver"
	LD_LIBRARY_PATH='' mount_refused 'no NVIDIA driver' cuda0 "$MNT"
}

@test "with a driver but no GPU, cuda0 gets one clear sentence and auto goes on" {
	with_stand_in 0
	mount_refused 'no CUDA-capable device' cuda0 "$MNT"
	mount_fs auto
	assert -d "$MNT/ram0"
	assert ! -e "$MNT/cuda0"
}

@test "auto mounts each GPU in PCI order, and no processor through OpenCL" {
	with_stand_in 2
	export OCL_ICD_VENDORS=libpocl.so.2
	mount_fs auto
	assert "$(cd "$MNT" && echo *)" = 'cuda0 cuda1 ram0'
	assert "$(DEV=$MNT/cuda1 info_of model)" = 'Stand-in GPU 1'
}

@test "index chooses a GPU by its UUID" {
	with_stand_in 2
	mount_refused 'no NVIDIA GPU 2' cuda2 "$MNT"
	mount_fs cuda0 -o index=GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1
	assert "$(DEV=$MNT/cuda0 info_of model)" = 'Stand-in GPU 1'
}

@test "a GPU's memory goes back to the driver on evict and rm" {
	with_stand_in 1
	export STAND_IN_CUDA_MIB=32 STAND_IN_CUDA_STATE=$T/gpu
	mkdir "$T/gpu"
	stored file $((20 * M))
	MNT=$T/rival mount_fs cuda0
	mount_fs cuda0 -o "store=$STORE,headroom=0"
	DEV=$MNT/cuda0
	ctl prefetch buffers/file
	fails_with ENOSPC cp "$T/file" "$T/rival/cuda0/buffers"
	ctl evict buffers/file
	cp "$T/file" "$T/rival/cuda0/buffers"
	cmp "$T/file" "$DEV/buffers/file"
	rm "$T/rival/cuda0/buffers/file"
	eventually ctl pin buffers/file
}

@test "a node is used only when it is named, and only within its range" {
	mount_refused 'path=' dma0 "$MNT"
	random_file "$T/before" $((3 * M))
	cp "$T/before" "$T/node"
	mount_fs dma0 -o "path=$T/node,address=0x100000,size=1M"
	fails_with ENOSPC dd if=/dev/zero of="$MNT/dma0/buffers/file" bs=64K count=17 conv=fsync
	unmount_fs
	cmp -n "$M" "$T/before" "$T/node"
	is_zero "$T/node" "$M" "$M"
	cmp -i $((2 * M)) "$T/before" "$T/node"
}
