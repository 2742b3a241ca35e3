/* Which lot of a pool lies at which position of one space. Positions and lengths are whole blocks.
 * An extent either starts on a granule and is an allocation of its own, or is packed and lies
 * within one granule; so any run of granules can be replaced whole. The caller locks. */
#pragma once

#include "pool.h"

struct dm_extent {
	uint64_t start;
	struct dm_lot lot;
};

struct dm_extents {
	struct dm_pool *pool;
	struct dm_radix by_last_block;
	uint64_t bytes; /* in all of them */
};

/* How much more than was asked for is worth taking, so that a file gets few, large extents. */
struct dm_foresight {
	uint64_t length; /* of a new extent */
	uint64_t limit;  /* nothing is expected past this position */
};

static inline struct dm_range dm_extent_range(const struct dm_extent *extent)
{
	return (struct dm_range){ extent->start, extent->lot.length };
}

/* The first extent that ends after the byte at `position`, or NULL. */
struct dm_extent *dm_extents_next(const struct dm_extents *extents, uint64_t position);

/* Gives extents to the parts of `range` that have none. After a failure some may be left. */
int dm_extents_cover(struct dm_extents *extents, struct dm_range range,
		     struct dm_foresight foresight, struct dm_error *error);

void dm_extents_remove(struct dm_extents *extents, struct dm_extent *extent);

/* Gives back what a divisible extent has of `range`. `extent` may be gone afterwards. */
void dm_extents_cut(struct dm_extents *extents, struct dm_extent *extent, struct dm_range range);

/* Replaces the extents in `old` by a single one at `range`, which lies within `old`, and carries
 * their bytes over. `old` cuts through no extent. A failure changes nothing. */
int dm_extents_replace(struct dm_extents *extents, struct dm_range old, struct dm_range range,
		       struct dm_error *error);

/* Moves an extent of several granules into two, which meet at the granule `position`. The second is
 * still `extent`. A failure changes nothing. */
int dm_extents_split(struct dm_extents *extents, struct dm_extent *extent, uint64_t position);
