#include "extents.h"

static uint64_t end_of(const struct dm_extent *extent)
{
	return dm_end(dm_extent_range(extent));
}

static uint64_t key_for(uint64_t end)
{
	return end / DM_POOL_BLOCK - 1;
}

struct dm_extent *dm_extents_next(const struct dm_extents *extents, uint64_t position)
{
	uint64_t block = position / DM_POOL_BLOCK;

	return dm_radix_pointer(dm_radix_next(&extents->by_last_block, &block));
}

static int insert(struct dm_extents *extents, uint64_t start, struct dm_lot lot)
{
	struct dm_extent *extent = malloc(sizeof(*extent));

	if (!extent ||
	    dm_radix_set(&extents->by_last_block, key_for(start + lot.length), (uintptr_t)extent)) {
		free(extent);
		return -ENOMEM;
	}
	*extent = (struct dm_extent){ start, lot };
	extents->bytes += lot.length;
	return 0;
}

/* Forgets an extent, but not its lot. */
static void forget(struct dm_extents *extents, struct dm_extent *extent)
{
	uint64_t key = key_for(end_of(extent));

	/* Its replacement may have the same key. */
	if (dm_radix_pointer(dm_radix_get(&extents->by_last_block, key)) == extent)
		dm_radix_set(&extents->by_last_block, key, 0);
	extents->bytes -= extent->lot.length;
	free(extent);
}

void dm_extents_remove(struct dm_extents *extents, struct dm_extent *extent)
{
	dm_pool_give(extents->pool, extent->lot);
	forget(extents, extent);
}

/* Enters a new lot, as part of the extent before it where they adjoin. */
static int append(struct dm_extents *extents, uint64_t start, struct dm_lot lot)
{
	struct dm_pool *pool = extents->pool;
	struct dm_extent *before = start ? dm_extents_next(extents, start - 1) : NULL;
	bool may_join = dm_pool_is_exact(pool) || start % pool->granule;
	struct dm_lot joined;

	if (!may_join || !before || end_of(before) != start ||
	    !dm_lot_adjoins(pool, &before->lot, &lot))
		return insert(extents, start, lot);
	joined = dm_lot_part(&before->lot, dm_span(0, before->lot.length + lot.length));
	if (insert(extents, before->start, joined))
		return -ENOMEM;
	forget(extents, before);
	return 0;
}

/* Where an extent for `position` should start: at its granule, or a little further back if that
 * closes a gap which a slower thread is about to fill. */
static uint64_t best_start(const struct dm_extents *extents, uint64_t position, uint64_t reach)
{
	uint64_t start = dm_round_down(position, extents->pool->granule);

	for (const struct dm_extent *extent =
		     dm_extents_next(extents, dm_min(start, position - dm_min(position, reach)));
	     extent && extent->start < position; extent = dm_extents_next(extents, end_of(extent)))
		start = dm_round_up(end_of(extent), extents->pool->granule);
	return start;
}

/* Where the extent should lie that holds the first block of `needed`, in free positions that run
 * up to `free_end`. */
static struct dm_range plan(const struct dm_extents *extents, struct dm_range needed,
			    uint64_t free_end, struct dm_foresight foresight)
{
	uint64_t granule = extents->pool->granule;
	uint64_t start = needed.offset;
	uint64_t end = dm_end(needed);

	if (foresight.length >= granule) {
		start = best_start(extents, needed.offset, foresight.length / 4);
		end = dm_max(end, dm_min(start + foresight.length, foresight.limit));
	}
	end = dm_min(dm_min(end, free_end), start + dm_pool_longest_lot(extents->pool));
	end = dm_round_down(end, granule);
	if (start % granule == 0 && start <= needed.offset && end > needed.offset)
		return dm_span(start, end);
	return dm_clip(needed, dm_round_down(needed.offset, granule) + granule);
}

/* Adds an extent that holds at least the first block of `needed`. A device that is nearly full, or
 * in fragments, is asked for less and less. */
static int add_extent(struct dm_extents *extents, struct dm_range needed, uint64_t free_end,
		      struct dm_foresight foresight, struct dm_error *error)
{
	struct dm_range range;
	struct dm_lot lot;
	int result;

	for (;;) {
		range = plan(extents, needed, free_end, foresight);
		result = dm_pool_take(extents->pool, range.length, 0, &lot, error);
		if (result != -ENOSPC || range.length == DM_POOL_BLOCK)
			break;
		foresight.length = dm_min(foresight.length, range.length) / 2;
		needed.length = dm_min(needed.length, dm_round_up(range.length / 2, DM_POOL_BLOCK));
	}
	if (result)
		return result;
	result = append(extents, range.offset, lot);
	if (result)
		dm_pool_give(extents->pool, lot);
	return result;
}

int dm_extents_cover(struct dm_extents *extents, struct dm_range range,
		     struct dm_foresight foresight, struct dm_error *error)
{
	int result = 0;

	while (range.length && !result) {
		const struct dm_extent *next = dm_extents_next(extents, range.offset);
		uint64_t free_end = next ? next->start : UINT64_MAX;

		if (next && next->start <= range.offset)
			range = dm_span(end_of(next), dm_end(range));
		else
			result = add_extent(extents, dm_clip(range, free_end), free_end, foresight,
					    error);
	}
	return result;
}

void dm_extents_cut(struct dm_extents *extents, struct dm_extent *extent, struct dm_range range)
{
	struct dm_lot lot = extent->lot;
	struct dm_range cut = dm_overlap(range, dm_extent_range(extent));
	struct dm_range tail;

	if (!cut.length)
		return;
	cut.offset -= extent->start;
	tail = dm_span(dm_end(cut), lot.length);
	/* With no host memory to split the extent, it stays whole. */
	if (cut.offset && insert(extents, extent->start, dm_lot_part(&lot, dm_span(0, cut.offset))))
		return;
	dm_pool_give(extents->pool, dm_lot_part(&lot, cut));
	if (!tail.length) {
		forget(extents, extent);
		return;
	}
	extents->bytes -= tail.offset;
	*extent = (struct dm_extent){ extent->start + tail.offset, dm_lot_part(&lot, tail) };
}

/* The first extent from `position` on that starts below `end`, or NULL. */
static struct dm_extent *next_below(const struct dm_extents *extents, uint64_t position,
				    uint64_t end)
{
	struct dm_extent *extent = dm_extents_next(extents, position);

	return extent && extent->start < end ? extent : NULL;
}

static int copy_into(struct dm_extents *extents, struct dm_range range, struct dm_spot spot,
		     struct dm_error *error)
{
	struct dm_pool *pool = extents->pool;

	for (const struct dm_extent *extent = next_below(extents, range.offset, dm_end(range));
	     extent; extent = next_below(extents, end_of(extent), dm_end(range))) {
		struct dm_range part = dm_overlap(range, dm_extent_range(extent));
		int result = pool->driver->copy(
			pool, dm_spot_plus(spot, part.offset - range.offset),
			dm_spot_plus(extent->lot.spot, part.offset - extent->start), part.length,
			error);

		if (result)
			return result;
	}
	/* The originals go next, so a late failure must show now. */
	return pool->driver->finish(pool, error);
}

/* Gives back an extent that `heir` replaces, which takes over what it lacks of its charge. */
static void bequeath(struct dm_extents *extents, struct dm_extent *extent, struct dm_lot *heir)
{
	uint64_t owed = heir->slab_address ? 0 : heir->length - heir->charge;
	uint64_t moved = dm_min(owed, extent->lot.charge);

	heir->charge += moved;
	extent->lot.charge -= moved;
	dm_extents_remove(extents, extent);
}

int dm_extents_replace(struct dm_extents *extents, struct dm_range old, struct dm_range range,
		       struct dm_error *error)
{
	uint64_t key = key_for(dm_end(range));
	struct dm_extent *displaced = dm_radix_pointer(dm_radix_get(&extents->by_last_block, key));
	struct dm_extent *extent, *heir;
	uint64_t prepaid = 0;
	struct dm_lot lot;
	int result;

	for (extent = next_below(extents, old.offset, dm_end(old)); extent;
	     extent = next_below(extents, end_of(extent), dm_end(old)))
		prepaid += extent->lot.charge;
	result = dm_pool_take(extents->pool, range.length, prepaid, &lot, error);
	if (result)
		return result;
	result = copy_into(extents, range, lot.spot, error) ?: insert(extents, range.offset, lot);
	if (result) {
		dm_pool_give(extents->pool, lot);
		return result;
	}
	heir = dm_radix_pointer(dm_radix_get(&extents->by_last_block, key));
	if (displaced)
		bequeath(extents, displaced, &heir->lot);
	for (uint64_t i = old.offset / DM_POOL_BLOCK;
	     (extent = dm_radix_pointer(dm_radix_next(&extents->by_last_block, &i))) &&
	     i <= key_for(dm_end(old));
	     i++)
		if (extent != heir)
			bequeath(extents, extent, &heir->lot);
	return 0;
}

/* A copy of `range` in a lot that is not charged yet. */
static int duplicate(struct dm_extents *extents, struct dm_range range, struct dm_lot *lot)
{
	int result = dm_pool_take(extents->pool, range.length, range.length, lot, NULL);

	if (!result && (result = copy_into(extents, range, lot->spot, NULL)))
		dm_pool_give(extents->pool, *lot);
	return result;
}

int dm_extents_split(struct dm_extents *extents, struct dm_extent *extent, uint64_t position)
{
	struct dm_lot head, tail, old = extent->lot;
	int result = duplicate(extents, dm_span(extent->start, position), &head);

	if (result)
		return result;
	result = duplicate(extents, dm_span(position, end_of(extent)), &tail);
	if (!result && (result = insert(extents, extent->start, head)))
		dm_pool_give(extents->pool, tail);
	if (result) {
		dm_pool_give(extents->pool, head);
		return result;
	}
	tail.charge = dm_min(old.charge, tail.length);
	dm_extents_next(extents, extent->start)->lot.charge = old.charge - tail.charge;
	old.charge = 0;
	dm_pool_give(extents->pool, old);
	extents->bytes -= head.length;
	*extent = (struct dm_extent){ position, tail };
	return 0;
}
