/* How a sparse space takes memory and gives it back. */
#include "space.h"

#define BLOCK DM_POOL_BLOCK

int dm_sparse_create(struct dm_memory *memory, struct dm_space **created, struct dm_error *error)
{
	struct dm_sparse *space = calloc(1, sizeof(*space));

	if (!space)
		return -ENOMEM;
	dm_rwlock_init(&space->layout);
	pthread_mutex_init(&space->lock, NULL);
	space->extents.pool = dm_pool_from(memory);
	*created = &space->space;
	return 0;
}

void dm_sparse_destroy(struct dm_space *base)
{
	struct dm_sparse *space = dm_sparse_from(base);

	for (struct dm_extent *extent; (extent = dm_extents_next(&space->extents, 0));)
		dm_extents_remove(&space->extents, extent);
	dm_radix_clear(&space->populated);
	dm_radix_clear(&space->written);
	pthread_mutex_destroy(&space->lock);
	pthread_rwlock_destroy(&space->layout);
	free(space);
}

/* The blocks of the extents in which some whole blocks of the file lie. */
static struct dm_range positions_of(const struct dm_sparse *space, struct dm_range range)
{
	return dm_widen((struct dm_range){ range.offset + space->shift, range.length }, BLOCK);
}

static bool is_populated(const struct dm_sparse *space, uint64_t offset)
{
	return dm_bits_count(&space->populated, (struct dm_range){ offset / BLOCK, 1 });
}

/* The first run of `within` in which populated blocks lie; empty if there is none. */
static struct dm_range first_in_use(const struct dm_sparse *space, struct dm_range within)
{
	uint64_t start = within.offset - (space->shift && within.offset ? BLOCK : 0);
	struct dm_range run =
		dm_blocks_find(&space->populated, dm_span(start, dm_end(within)), true);

	return dm_overlap(positions_of(space, run), within);
}

bool dm_sparse_is_imported(const struct dm_sparse *space, const struct dm_extent *extent)
{
	struct dm_range bytes = dm_span(extent->start - dm_min(extent->start, space->shift),
					dm_end(dm_extent_range(extent)) - space->shift);
	const struct dm_part *part;

	LIST_FOREACH(part, &space->parts, link)
		if (dm_ranges_overlap(&part->ranges, bytes))
			return true;
	return space->whole_exports;
}

/* Whether the byte at `offset` was exported. Sets `*until` to how far that holds at least. */
static bool is_exported(const struct dm_sparse *space, uint64_t offset, uint64_t *until)
{
	const struct dm_part *part;
	uint64_t next;

	*until = UINT64_MAX;
	if (space->whole_exports)
		return true;
	LIST_FOREACH(part, &space->parts, link) {
		bool inside = dm_ranges_at(&part->ranges, offset, &next);

		*until = dm_min(*until, next);
		if (inside)
			return true;
	}
	return false;
}

void dm_sparse_drop_if_unused(struct dm_sparse *space, struct dm_extent *extent)
{
	if (!first_in_use(space, dm_extent_range(extent)).length)
		dm_extents_remove(&space->extents, extent);
}

/* Moves what is in use of an extent to a smaller one, if that is at most `worthwhile` bytes. */
static void shrink(struct dm_sparse *space, const struct dm_extent *extent, uint64_t worthwhile)
{
	struct dm_range whole = dm_extent_range(extent);
	struct dm_range used = first_in_use(space, whole);
	struct dm_range granules;

	for (struct dm_range run = used; run.length;
	     run = first_in_use(space, dm_span(dm_end(run), dm_end(whole))))
		used = dm_span(used.offset, dm_end(run));
	granules = dm_widen(used, space->extents.pool->granule);
	if (granules.length > space->extents.pool->granule)
		used = granules;
	/* Should this fail, the extent only stays as large as it is. */
	if (used.length && used.length <= worthwhile)
		dm_extents_replace(&space->extents, whole, used, NULL);
}

/* Gives back what it can of the memory behind `hole`, a run of blocks that are not populated. */
static void sweep(struct dm_sparse *space, struct dm_range hole, bool may_move)
{
	struct dm_range unused = hole;
	struct dm_extent *extent;

	/* A shifted block spills into the next position. */
	if (space->shift && !is_populated(space, dm_end(hole)))
		unused.length += BLOCK;
	if (space->shift && hole.offset && is_populated(space, hole.offset - 1))
		unused = dm_span(unused.offset + BLOCK, dm_end(unused));
	for (uint64_t position = unused.offset;
	     (extent = dm_extents_next(&space->extents, position)) &&
	     extent->start < dm_end(unused);) {
		struct dm_range whole = dm_extent_range(extent);

		position = dm_end(whole);
		if (!LIST_EMPTY(&space->parts) && dm_sparse_is_imported(space, extent))
			continue;
		if (dm_lot_is_divisible(space->extents.pool, &extent->lot))
			dm_extents_cut(&space->extents, extent, unused);
		else if (!first_in_use(space, whole).length)
			dm_extents_remove(&space->extents, extent);
		else if (may_move)
			shrink(space, extent, whole.length / 2);
	}
}

/* A new extent is about as long as what is populated just before it: a file that is filled in order
 * soon gets the longest, and one that is touched here and there gets no more than it needs. */
static struct dm_foresight foresee(const struct dm_sparse *space, struct dm_range range)
{
	struct dm_pool *pool = space->extents.pool;
	uint64_t longest = dm_pool_longest_lot(pool);
	struct dm_range behind =
		dm_span(range.offset - dm_min(range.offset, 2 * longest), range.offset);
	uint64_t length;

	if (dm_pool_is_exact(pool))
		return (struct dm_foresight){ 0 };
	length = dm_bits_count(&space->populated, dm_blocks_of(behind)) * BLOCK;
	return (struct dm_foresight){ dm_min(length, longest),
				      space->size + dm_min(space->growth, longest) + space->shift };
}

/* Covers and marks whole blocks. Holds `lock`. */
static int populate(struct dm_sparse *space, struct dm_range range, struct dm_error *error)
{
	struct dm_range positions = positions_of(space, range);
	const struct dm_extent *extent = dm_extents_next(&space->extents, positions.offset);
	int result = 0;

	if (!extent || extent->start > positions.offset ||
	    dm_end(dm_extent_range(extent)) < dm_end(positions))
		result = dm_extents_cover(&space->extents, positions, foresee(space, range), error);
	return result ?: dm_bits_set(&space->populated, dm_blocks_of(range));
}

int dm_sparse_take(struct dm_sparse *space, struct dm_range range, struct dm_error *error)
{
	struct dm_range hole;
	int result = dm_memory_check(space->space.memory, error);

	if (result)
		return result;
	DM_LOCK(&space->lock);
	range = dm_widen(range, BLOCK);
	hole = dm_blocks_find(&space->populated, range, false);
	if (!hole.length)
		return 0;
	result = populate(space, dm_span(hole.offset, dm_end(range)), error);
	for (; result && hole.length;
	     hole = dm_blocks_find(&space->populated, dm_span(dm_end(hole), dm_end(range)), false))
		sweep(space, hole, false);
	return result;
}

int dm_sparse_populate(struct dm_space *base, struct dm_range range, struct dm_error *error)
{
	DM_LOCK_SHARED(&dm_sparse_from(base)->layout);
	return dm_sparse_take(dm_sparse_from(base), range, error);
}

/* `layout` is exclusive, here and in the next. */
static int release_private(struct dm_sparse *space, struct dm_range range, bool may_move,
			   struct dm_error *error)
{
	struct dm_range blocks;
	int result;

	/* Nothing follows the last byte in its block. */
	if (dm_end(range) >= space->size)
		range = dm_span(range.offset, dm_round_up(dm_end(range), BLOCK));
	blocks = dm_narrow(range, BLOCK);
	if (!blocks.length)
		return dm_sparse_zero_where(space, range, true, error);
	result = dm_sparse_zero_where(space, dm_span(range.offset, blocks.offset), true, error)
			 ?: dm_sparse_zero_where(space, dm_span(dm_end(blocks), dm_end(range)),
						 true, error);
	if (result)
		return result;
	dm_bits_clear(&space->written, dm_blocks_of(blocks));
	dm_bits_clear(&space->populated, dm_blocks_of(blocks));
	sweep(space, blocks, may_move);
	return 0;
}

static int release(struct dm_sparse *space, struct dm_range range, bool may_move,
		   struct dm_error *error)
{
	int result = 0;

	for (uint64_t until; range.length && !result; range = dm_span(until, dm_end(range))) {
		if (is_exported(space, range.offset, &until))
			result = dm_sparse_zero_where(space, dm_clip(range, until), true, error);
		else
			result = release_private(space, dm_clip(range, until), may_move, error);
	}
	return result;
}

int dm_sparse_release(struct dm_space *base, struct dm_range range, struct dm_error *error)
{
	struct dm_sparse *space = dm_sparse_from(base);

	DM_LOCK_EXCLUSIVE(&space->layout);
	/* A cache is about to evict the rest of the extent too, so moving that would be wasted. */
	return release(space, range, !space->extents.pool->is_cache, error);
}

void dm_sparse_grow(struct dm_sparse *space, uint64_t size)
{
	if (size <= space->size)
		return;
	if (space->extents.bytes)
		space->growth += size - space->size;
	space->size = size;
}

int dm_sparse_resize(struct dm_space *base, uint64_t size, struct dm_error *error)
{
	struct dm_sparse *space = dm_sparse_from(base);
	int result;

	DM_LOCK_EXCLUSIVE(&space->layout);
	if (size >= space->size) {
		dm_sparse_grow(space, size);
		return 0;
	}
	result = release(space, dm_span(size, DM_SIZE_MAX), true, error);
	if (!result) {
		space->size = size;
		space->growth = 0;
	}
	return result;
}

uint64_t dm_sparse_allocated(struct dm_space *base)
{
	struct dm_sparse *space = dm_sparse_from(base);

	DM_LOCK_SHARED(&space->layout);
	DM_LOCK(&space->lock);
	return space->extents.bytes;
}

/* A file that has stopped growing no longer needs the room that was taken ahead of it. */
void dm_sparse_idle(struct dm_space *base)
{
	struct dm_sparse *space = dm_sparse_from(base);
	const struct dm_extent *last;

	DM_LOCK_EXCLUSIVE(&space->layout);
	if (!space->growth || space->exports)
		return;
	space->growth = 0;
	last = dm_extents_next(&space->extents, space->size - 1 + space->shift);
	if (last && !dm_lot_is_divisible(space->extents.pool, &last->lot))
		shrink(space, last, last->lot.length - BLOCK);
}

bool dm_sparse_settle(struct dm_space *base)
{
	dm_sparse_idle(base);
	return false;
}
