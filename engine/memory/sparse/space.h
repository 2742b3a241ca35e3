/* The inside of a sparse space, shared by the files of this directory.
 *
 * A file's byte at some offset lies at position offset + `shift` of the extents. New memory is not
 * zeroed: a block reads as zeros until it is written, and is only then filled in. */
#pragma once

#include "extents.h"
#include "sparse.h"

struct dm_sparse {
	struct dm_space space;
	/* Shared by whoever copies bytes or adds memory. Exclusive to move memory, to take it away
	 * or to fill in a block; then `lock` is not needed. */
	pthread_rwlock_t layout;
	pthread_mutex_t lock; /* for the members below; never held while copying */
	struct dm_extents extents;
	struct dm_radix populated; /* bits: the file's blocks that are sure of their memory */
	struct dm_radix written;   /* bits: those of them whose memory holds their bytes */
	uint64_t size;
	uint64_t growth; /* of `size`, since the space was last quiet */
	unsigned shift;
	/* Changed with `layout` exclusive. */
	unsigned exports, whole_exports;
	LIST_HEAD(, dm_part) parts; /* of the other exports */
};

static inline struct dm_sparse *dm_sparse_from(struct dm_space *space)
{
	return DM_CONTAINER(space, struct dm_sparse, space);
}

/* Sets of blocks, addressed by bytes. */

/* The blocks that `bytes` touches. */
static inline struct dm_range dm_blocks_of(struct dm_range bytes)
{
	bytes = dm_widen(bytes, DM_POOL_BLOCK);
	return (struct dm_range){ bytes.offset / DM_POOL_BLOCK, bytes.length / DM_POOL_BLOCK };
}

/* The first run of bytes in `within` whose blocks are in the set, or are not. If there is none,
 * the empty range at the end of `within`. */
struct dm_range dm_blocks_find(const struct dm_radix *blocks, struct dm_range within, bool is_set);

/* The functions below need `layout`. */

/* Populates every block that `range` touches, or nothing. Takes `lock`. */
int dm_sparse_take(struct dm_sparse *space, struct dm_range range, struct dm_error *error);

/* The spot of the first byte of `positions`, and how many of them follow it there. */
uint64_t dm_sparse_locate(struct dm_sparse *space, struct dm_range positions, struct dm_spot *spot);
/* Reads a range of the file. */
int dm_sparse_fetch(struct dm_sparse *space, struct dm_range range, void *data,
		    struct dm_error *error);

/* Zeroes the memory at `positions`, all of which have some. */
int dm_sparse_zero(struct dm_sparse *space, struct dm_range positions, struct dm_error *error);
/* Zeroes the bytes of `range` whose blocks are written, or are not. */
int dm_sparse_zero_where(struct dm_sparse *space, struct dm_range range, bool is_written,
			 struct dm_error *error);

/* Whether an importer has the extent mapped, so that it must stay as it is. */
bool dm_sparse_is_imported(const struct dm_sparse *space, const struct dm_extent *extent);
/* Frees an extent in which no populated block lies. `layout` is exclusive. */
void dm_sparse_drop_if_unused(struct dm_sparse *space, struct dm_extent *extent);

/* Moves the data if `part`, which may be NULL, or else its header asks for another shift. `layout`
 * is exclusive, and nobody has the space exported. */
int dm_sparse_realign(struct dm_sparse *space, const struct dm_part *part, struct dm_error *error);

/* Notes a larger size. The caller holds `lock`, or `layout` exclusively. */
void dm_sparse_grow(struct dm_sparse *space, uint64_t size);
