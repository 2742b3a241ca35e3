/* One record of the `bind` file: CUDA's CUarrayMapInfo on a 64-bit host, with ids for handles. */
#pragma once

#include <stdint.h>

enum {
	DM_RESOURCE_ARRAY = 0,
	DM_RESOURCE_MIPMAPPED_ARRAY = 1,
	DM_SUBRESOURCE_LEVEL = 0,
	DM_SUBRESOURCE_MIPTAIL = 1,
	DM_OPERATION_MAP = 1,
	DM_OPERATION_UNMAP = 2,
	DM_HANDLE_GENERIC = 0,
};

struct dm_bind_record {
	uint32_t resource_type;
	_Alignas(8) uint64_t array;
	uint32_t subresource_type;
	union {
		struct {
			uint32_t level, layer;
			uint32_t origin[3], extent[3];
		} level;
		struct {
			uint32_t layer;
			_Alignas(8) uint64_t offset;
			uint64_t size;
		} tail;
	};
	uint32_t operation;
	uint32_t handle_type;
	uint64_t pool;
	uint64_t offset;
	uint32_t device_mask;
	uint32_t flags;
	uint32_t reserved[2];
};

_Static_assert(sizeof(struct dm_bind_record) == 96, "the size of CUarrayMapInfo");
