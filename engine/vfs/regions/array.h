/* The inside of a sparse array. Its I/O lock is shared to use the tiles, and exclusive to bind.
 */
#pragma once

#include "geometry.h"
#include "region.h"

#include <dm/radix.h>

/* A buffer that tiles are bound to, with the rights of whoever bound them. */
struct dm_tile_pool {
	struct dm_region_source source;
	uint64_t references; /* tiles, also those that a rebinding may bring back */
	uintptr_t key;
	UT_hash_handle hh;
};

struct dm_tile {
	struct dm_tile_pool *pool; /* NULL if unbound */
	uint64_t offset;
};

struct dm_array {
	struct dm_file file;
	struct dm_geometry geometry;
	struct dm_tile_pool *pools;
	struct dm_radix tile_pools, tile_offsets;
	_Atomic uint64_t bound; /* tiles */
	uint64_t pending;       /* tiles in rebindings that have not ended */
};

static inline struct dm_array *dm_array_from(struct dm_file *file)
{
	return DM_CONTAINER(file, struct dm_array, file);
}

struct dm_tile dm_array_tile(const struct dm_array *array, uint64_t index);
/* Unbinds everything. */
void dm_array_clear(struct dm_array *array);
