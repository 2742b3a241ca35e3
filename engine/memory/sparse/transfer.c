/* Reading and writing a sparse space. */
#include "space.h"

uint64_t dm_sparse_locate(struct dm_sparse *space, struct dm_range positions, struct dm_spot *spot)
{
	const struct dm_extent *extent;

	DM_LOCK(&space->lock);
	extent = dm_extents_next(&space->extents, positions.offset);
	*spot = dm_spot_plus(extent->lot.spot, positions.offset - extent->start);
	return dm_clip(positions, dm_end(dm_extent_range(extent))).length;
}

/* Copies to `into`, or else from `from`, or else zeroes. */
static int transfer(struct dm_sparse *space, struct dm_range positions, char *into,
		    const char *from, struct dm_error *error)
{
	struct dm_pool *pool = space->extents.pool;
	int result = 0;

	for (uint64_t done = 0, length; done < positions.length && !result; done += length) {
		struct dm_spot spot;

		length = dm_sparse_locate(
			space, dm_span(positions.offset + done, dm_end(positions)), &spot);
		if (into)
			result = pool->driver->read(pool, spot, length, into + done, error);
		else if (from)
			result = pool->driver->write(pool, spot, length, from + done, error);
		else
			result = dm_pool_zero(pool, spot, length, error);
	}
	/* An importer does not wait in the driver's queue as our own reads do. */
	if (!result && !into && space->exports)
		result = pool->driver->finish(pool, error);
	return result;
}

static struct dm_range shifted(const struct dm_sparse *space, struct dm_range range)
{
	return (struct dm_range){ range.offset + space->shift, range.length };
}

int dm_sparse_zero(struct dm_sparse *space, struct dm_range positions, struct dm_error *error)
{
	return positions.length ? transfer(space, positions, NULL, NULL, error) : 0;
}

static struct dm_range find_written(struct dm_sparse *space, struct dm_range within,
				    bool is_written)
{
	DM_LOCK(&space->lock);
	return dm_blocks_find(&space->written, within, is_written);
}

int dm_sparse_zero_where(struct dm_sparse *space, struct dm_range range, bool is_written,
			 struct dm_error *error)
{
	int result = 0;

	while (range.length && !result) {
		struct dm_range run = find_written(space, range, is_written);

		result = dm_sparse_zero(space, shifted(space, run), error);
		range = dm_span(dm_end(run), dm_end(range));
	}
	return result;
}

int dm_sparse_fetch(struct dm_sparse *space, struct dm_range range, void *data,
		    struct dm_error *error)
{
	char *into = data;
	int result = dm_memory_check(space->space.memory, error);

	for (uint64_t at = range.offset; at < dm_end(range) && !result;) {
		struct dm_range run = find_written(space, dm_span(at, dm_end(range)), true);

		memset(into + (at - range.offset), 0, run.offset - at);
		result = transfer(space, shifted(space, run), into + (run.offset - range.offset),
				  NULL, error);
		at = dm_end(run);
	}
	return result;
}

int dm_sparse_read(struct dm_space *base, struct dm_range range, void *data, struct dm_error *error)
{
	DM_LOCK_SHARED(&dm_sparse_from(base)->layout);
	return dm_sparse_fetch(dm_sparse_from(base), range, data, error);
}

bool dm_sparse_lend(struct dm_space *base, struct dm_range range, dm_sink *sink, void *context)
{
	struct dm_sparse *space = dm_sparse_from(base);
	struct dm_pool *pool = space->extents.pool;
	struct dm_spot spot;

	DM_LOCK_SHARED(&space->layout);
	return pool->driver->lend && range.length && !dm_memory_has_failed(base->memory) &&
	       !find_written(space, range, false).length &&
	       dm_sparse_locate(space, shifted(space, range), &spot) == range.length &&
	       pool->driver->lend(pool, spot, range.length, sink, context);
}

/* What `range` leaves of its first block, and of its last. */
static struct dm_range head_of(struct dm_range range)
{
	return dm_span(dm_round_down(range.offset, DM_POOL_BLOCK), range.offset);
}

static struct dm_range tail_of(struct dm_range range)
{
	return dm_span(dm_end(range), dm_round_up(dm_end(range), DM_POOL_BLOCK));
}

static int write_range(struct dm_sparse *space, struct dm_range range, const void *data,
		       struct dm_error *error)
{
	int result = dm_sparse_take(space, range, error);

	if (result)
		return result;
	result = dm_sparse_zero_where(space, head_of(range), false, error);
	result = result ?: dm_sparse_zero_where(space, tail_of(range), false, error);
	result = result ?: transfer(space, shifted(space, range), NULL, data, error);
	DM_LOCK(&space->lock);
	result = result ?: dm_bits_set(&space->written, dm_blocks_of(range));
	if (!result)
		dm_sparse_grow(space, dm_end(range));
	return result;
}

int dm_sparse_write(struct dm_space *base, struct dm_range range, const void *data,
		    struct dm_error *error)
{
	struct dm_sparse *space = dm_sparse_from(base);

	if (!range.offset)
		dm_sparse_preview(base, data, range.length);
	{
		DM_LOCK_SHARED(&space->layout);
		if (!find_written(space, head_of(range), false).length &&
		    !find_written(space, tail_of(range), false).length)
			return write_range(space, range, data, error);
	}
	/* Filling in a new block would wipe what another thread is writing to the rest of it. */
	DM_LOCK_EXCLUSIVE(&space->layout);
	return write_range(space, range, data, error);
}

uint64_t dm_sparse_seek(struct dm_space *base, uint64_t offset, bool hole)
{
	struct dm_sparse *space = dm_sparse_from(base);

	DM_LOCK_SHARED(&space->layout);
	return find_written(space, dm_span(offset, DM_SIZE_MAX), !hole).offset;
}
