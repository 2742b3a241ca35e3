#!/usr/bin/env bats
# Sparse arrays, by commands and by records. tools/model.py checks where each byte lands.

load helpers

# geometry KEY ARGUMENT...
geometry() {
	ctl array regions/probe "${@:2}" && attr geometry regions/probe | sed -n "s/^$1 //p" &&
		rm regions/probe
}

@test "tiles have the standard shapes" {
	mount_ram
	while read -r flat solid element; do
		assert "$(geometry tile "$element" extent=512x512)" = "$flat"
		assert "$(geometry tile "$element" extent=64x64x64)" = "$solid"
	done <<-'EOF'
		256x256 64x32x32 dtype=uint8
		256x128 32x32x32 dtype=float16
		128x128 32x32x16 dtype=uint8 channels=4
		128x64 32x16x16 dtype=int32 channels=2
		64x64 16x16x16 dtype=float32 channels=4
	EOF
}

@test "the mip tail holds every level with a side below the tile's, for each layer or for all" {
	mount_ram
	assert "$(geometry miptail_first_level dtype=uint8 extent=2048x512 levels=12)" -eq 2
	assert "$(geometry miptail_size dtype=uint8 extent=2048x512 levels=12)" -eq $((128 * K))
	assert "$(geometry miptail_size dtype=uint8 extent=2048x512 levels=2)" -eq 0
	assert "$(geometry miptail_first_level dtype=uint8 extent=256x256x32 levels=3)" -eq 1
	assert "$(geometry miptail_size dtype=uint8 extent=256x256 levels=9 layers=6)" -eq $((64 * K))
	assert "$(geometry miptail_size dtype=uint8 extent=256x256 levels=9 layers=6 single-miptail)" \
		-eq $((128 * K))
}

@test "an array owns no memory: unbound tiles read as zeros and refuse writes whole" {
	mount_ram
	buffer pool $((64 * K))
	ctl array regions/a dtype=uint8 extent=65536x65536
	assert "$(stat -c '%s %b' regions/a)" = "$((4 * G)) 0"
	is_zero regions/a $((4 * G - M)) "$M"
	fails_with ENXIO poke 0 x regions/a
	ctl bind regions/a origin=65280,65280 extent=256x256 from=buffers/pool
	cmp <(tail -c 256 regions/a) <(tail -c 256 "$T/pool")
	fails_with ENXIO poke $((4 * G - 257)) xx regions/a
	cmp buffers/pool "$T/pool"
	assert "$(stat_of used) $(attr resident regions/a)" = '65536 65536'
}

@test "binding again replaces, tiles may share memory, and the last unbind frees the pool" {
	mount_ram
	buffer one $((128 * K)) && buffer two $((64 * K))
	ctl array regions/a dtype=uint8 extent=512x256
	ctl bind regions/a origin=0,0 extent=512x256 from=buffers/one
	assert_attr tiles regions/a = 'level=0 layer=0 origin=0,0 extent=512x256 from=buffers/one offset=0'
	cmp <(peek 256 256 regions/a) <(peek 65536 256 "$T/one")
	ctl bind regions/a origin=0,0 extent=256x256 from=buffers/two
	fails_with EBUSY rm buffers/one
	ctl bind regions/a origin=256,0 extent=256x256 from=buffers/two
	rm buffers/one
	poke 512 shared regions/a
	assert "$(peek 768 6 regions/a) $(peek 256 6 buffers/two)" = 'shared shared'
	ctl unbind regions/a origin=0,0 extent=512x256
	is_zero regions/a
	rm buffers/two
}

@test "a bad array is refused with its cause" {
	mount_ram
	while IFS='|' read -r words cause; do
		refused EINVAL "array regions/x $words" "$cause"
	done <<-'EOF'
		extent=8x8|dtype=
		dtype=uint8|extent=
		dtype=uint8 extent=8|WxH
		dtype=uint8 extent=8x0|above 0
		dtype=uint8 extent=8x8x8x8|WxHxD
		dtype=uint8 extent=8x8 channels=3|1, 2 or 4
		dtype=int4 extent=8x8|whole bytes
		dtype=float64 channels=4 extent=8x8|at most 16
		dtype=uint8 extent=8x8 levels=5|1 to 4 levels
		dtype=uint8 extent=8x8 layers=0|2048
		dtype=uint8 extent=8x8x8 layers=2|3D
		dtype=uint8 extent=99999999999x1|side
		dtype=float64 extent=16777216x16777216x16777216|tiles
		dtype=uint8 extent=65536x65536 layers=257|tiles
	EOF
}

@test "a bad bind is refused with its cause, and changes nothing" {
	mount_fs ram0,ram1 -o ram0.size=8M,ram1.size=8M
	cd "$DEV"
	buffer pool $((200 * K))
	cp buffers/pool ../ram1/buffers/
	ctl array regions/a dtype=uint8 extent=600x512 levels=4 layers=2 single-miptail
	ctl bind regions/a origin=512,0 extent=88x512 from=buffers/pool
	before=$(attr tiles regions/a)
	while IFS='|' read -r code words cause; do
		refused "$code" "bind regions/a from=buffers/pool $words" "$cause"
	done <<-'EOF'
		EINVAL|origin=0,0|extent=
		EINVAL|origin=0 extent=256x256|X,Y
		EINVAL|origin=0,-1 extent=256x256|X,Y
		EINVAL|origin=1,0 extent=256x256|width, 256
		EINVAL|origin=0,0 extent=1x1|edge
		EINVAL|origin=0,0,1 extent=256x256|2D
		EINVAL|origin=0,0 extent=256x256x2|2D
		ERANGE|origin=512,0 extent=256x256|width, 600
		EINVAL|origin=0,0 extent=256x256 level=4|no level 4
		EINVAL|origin=0,0 extent=150x128 level=2|mip tail
		EINVAL|origin=0,0 extent=256x256 layer=2|no layer 2
		EINVAL|origin=0,0 extent=256x256 offset=4K|64 KiB
		ERANGE|origin=0,0 extent=256x256 offset=192K|pool has 204800
		EINVAL|origin=0,0 extent=256x256 length=64K|miptail
		EINVAL|miptail level=2|no level
		EINVAL|miptail layer=1|layer 0
		EINVAL|miptail length=4K|whole tiles
		ERANGE|miptail tail_offset=64K|65536 bytes
	EOF
	refused EINVAL 'bind regions/a miptail' from=
	refused EINVAL 'bind regions/a miptail from=../ram1/buffers/pool' 'own device'
	refused EINVAL 'bind regions/a miptail from=regions/a' buffer
	refused EINVAL 'bind buffers/pool miptail from=buffers/pool' 'not a sparse array'
	refused EINVAL 'unbind regions/a miptail from=buffers/pool'
	assert_attr tiles regions/a = "$before"
}

@test "a bad record is named, and no record of its batch takes effect" {
	mount_ram
	buffer pool $((128 * K))
	ctl array regions/a dtype=uint8 extent=512x512 levels=3
	py bad_records
	rm buffers/pool
}

@test "records are gathered from any writes, and applied at fsync or close" {
	stored pool $((128 * K))
	mount_store
	ctl array regions/a dtype=uint8 extent=256x256
	: >bind
	py gathered_records
}

@test "a batch has up to 65,536 records, and one more spoils it" {
	mount_ram
	buffer pool $((64 * K))
	ctl array regions/a dtype=uint8 extent=65536x65536
	py long_batch
	fails_with E2BIG attr tiles regions/a
}

@test "a record is laid out as cuda.h lays out CUarrayMapInfo" {
	include=${CUDA_HOME:-/usr/local/cuda}/include
	[[ -e $include/cuda.h ]] || skip "needs cuda.h"
	"${CC:-cc}" -fsyntax-only -I"$include" -I"$SOURCE/fs/control" -x c - <<-'EOF'
		#include <bind_record.h>
		#include <cuda.h>
		#include <stddef.h>
		#define EQUAL(a, b) _Static_assert((long)(a) == (long)(b), #a);
		#define SAME(ours, theirs) \
			EQUAL(offsetof(struct dm_bind_record, ours), offsetof(CUarrayMapInfo, theirs)) \
			EQUAL(sizeof((struct dm_bind_record){ 0 }.ours), sizeof((CUarrayMapInfo){ 0 }.theirs))
		#define LEVEL(ours, theirs) SAME(level.ours, subresource.sparseLevel.theirs)
		#define TAIL(name) SAME(tail.name, subresource.miptail.name)
		EQUAL(sizeof(struct dm_bind_record), sizeof(CUarrayMapInfo))
		SAME(resource_type, resourceType) SAME(array, resource)
		SAME(subresource_type, subresourceType) LEVEL(level, level) LEVEL(layer, layer)
		LEVEL(origin[0], offsetX) LEVEL(origin[1], offsetY) LEVEL(origin[2], offsetZ)
		LEVEL(extent[0], extentWidth) LEVEL(extent[1], extentHeight) LEVEL(extent[2], extentDepth)
		TAIL(layer) TAIL(offset) TAIL(size)
		SAME(operation, memOperationType) SAME(handle_type, memHandleType) SAME(pool, memHandle)
		SAME(offset, offset) SAME(device_mask, deviceBitMask) SAME(flags, flags)
		SAME(reserved, reserved)
		EQUAL(DM_RESOURCE_ARRAY, CU_RESOURCE_TYPE_ARRAY)
		EQUAL(DM_RESOURCE_MIPMAPPED_ARRAY, CU_RESOURCE_TYPE_MIPMAPPED_ARRAY)
		EQUAL(DM_SUBRESOURCE_LEVEL, CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_SPARSE_LEVEL)
		EQUAL(DM_SUBRESOURCE_MIPTAIL, CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL)
		EQUAL(DM_OPERATION_MAP, CU_MEM_OPERATION_TYPE_MAP)
		EQUAL(DM_OPERATION_UNMAP, CU_MEM_OPERATION_TYPE_UNMAP)
		EQUAL(DM_HANDLE_GENERIC, CU_MEM_HANDLE_TYPE_GENERIC)
	EOF
}
