/* Making a sparse space fit to be mapped by another process. */
#include "space.h"

/* The granules from `position` that belong together: an allocation, or one granule of packed lots.
 */
static struct dm_range unit_at(const struct dm_sparse *space, uint64_t position, bool *is_packed)
{
	const struct dm_extent *extent = dm_extents_next(&space->extents, position);

	*is_packed = !extent || extent->start != position || extent->lot.slab_address;
	if (*is_packed)
		return (struct dm_range){ position, space->extents.pool->granule };
	return dm_extent_range(extent);
}

/* Each piece costs the importer a descriptor and several driver calls, so runs of short extents
 * become one. Should that fail, there are only more pieces. */
static void merge_short_extents(struct dm_sparse *space, struct dm_range positions)
{
	uint64_t longest = dm_pool_longest_lot(space->extents.pool);
	uint64_t end = dm_end(positions);
	bool is_packed;

	for (uint64_t position = positions.offset; position < end;) {
		struct dm_range first = unit_at(space, position, &is_packed);
		struct dm_range run = first;

		while (first.length < longest / 4 && run.length < longest && dm_end(run) < end) {
			struct dm_range next = unit_at(space, dm_end(run), &is_packed);

			if (next.length >= longest / 4)
				break;
			run.length += next.length;
		}
		if (run.length > first.length)
			dm_extents_replace(&space->extents, run, run, NULL);
		position = dm_end(run);
	}
}

/* Moves what shares a slab with other files to granules of its own. */
static int unpack(struct dm_sparse *space, struct dm_range positions, struct dm_error *error)
{
	int result = 0;

	for (uint64_t position = positions.offset; position < dm_end(positions) && !result;) {
		bool is_packed;
		struct dm_range unit = unit_at(space, position, &is_packed);

		if (is_packed)
			result = dm_extents_replace(&space->extents, unit, unit, error);
		position = dm_end(unit);
	}
	return result;
}

/* The extent that has both the granule `position` and the one before it, or NULL. */
static struct dm_extent *straddling(const struct dm_sparse *space, uint64_t position)
{
	struct dm_extent *extent = dm_extents_next(&space->extents, position);

	return extent && extent->start < position ? extent : NULL;
}

/* An importer maps whole extents, and would keep the memory beside its part from being freed. If
 * the extent cannot be split, it does. */
static void split_at(struct dm_sparse *space, uint64_t position)
{
	struct dm_extent *extent = straddling(space, position);

	if (!extent || dm_sparse_is_imported(space, extent) ||
	    dm_extents_split(&space->extents, extent, position))
		return;
	dm_sparse_drop_if_unused(space, dm_extents_next(&space->extents, position - 1));
	dm_sparse_drop_if_unused(space, extent);
}

static struct dm_range granules_of(const struct dm_sparse *space, struct dm_range range)
{
	range.offset += space->shift;
	return dm_widen(range, space->extents.pool->granule);
}

/* Gives `range` extents that can be exported. */
static int lay_out(struct dm_sparse *space, struct dm_range range, bool is_part,
		   struct dm_error *error)
{
	struct dm_range positions = granules_of(space, range);
	const struct dm_extent *first;

	if (is_part) {
		split_at(space, positions.offset);
		split_at(space, dm_end(positions));
	}
	first = straddling(space, positions.offset);
	if (first)
		positions = dm_span(first->start, dm_end(positions));
	if (!space->exports)
		merge_short_extents(space, positions);
	return unpack(space, positions, error);
}

/* The importer may write to any block of its range, so they all count as written afterwards. */
static int fill_in(struct dm_sparse *space, struct dm_range range, struct dm_error *error)
{
	return dm_sparse_zero_where(space, dm_widen(range, DM_POOL_BLOCK), false, error)
		       ?: dm_bits_set(&space->written, dm_blocks_of(range));
}

/* Zeroes the positions that hold none of the file's bytes. */
static int scrub(struct dm_sparse *space, struct dm_range positions, struct dm_error *error)
{
	struct dm_range bytes = dm_span(positions.offset - dm_min(positions.offset, space->shift),
					dm_end(positions) - space->shift);

	return dm_sparse_zero(space, dm_clip(positions, space->shift), error)
		       ?: dm_sparse_zero_where(space, bytes, false, error);
}

/* Adds the extents of `range` that an earlier range has not. */
static int add_pieces(struct dm_sparse *space, struct dm_range range, struct dm_export *export,
		      struct dm_error *error)
{
	struct dm_pool *pool = space->extents.pool;
	struct dm_range positions = granules_of(space, range);
	int result = 0;

	for (uint64_t at = dm_max(positions.offset, export->length);
	     at < dm_end(positions) && !result; at = export->length) {
		const struct dm_extent *extent = dm_extents_next(&space->extents, at);
		int fd = scrub(space, dm_extent_range(extent), error)
				 ?: pool->driver->export(pool, extent->lot.spot.allocation, error);

		result = fd < 0 ? fd : dm_export_add(export, fd, dm_extent_range(extent));
	}
	return result;
}

static int export_ranges(struct dm_sparse *space, const struct dm_ranges *ranges,
			 const struct dm_part *part, struct dm_export *export,
			 struct dm_error *error)
{
	struct dm_pool *pool = space->extents.pool;
	int result = 0;

	DM_FOR_RANGES(range, ranges)
		result = result ?: dm_sparse_take(space, *range, error);
	if (!result && !space->exports)
		result = dm_sparse_realign(space, part, error);
	DM_FOR_RANGES(range, ranges)
		result = result ?: lay_out(space, *range, part, error) ?: fill_in(space, *range, error);
	DM_FOR_RANGES(range, ranges)
		result = result ?: add_pieces(space, *range, export, error);
	if (result)
		return result;
	export->start = space->shift;
	export->length = dm_max(export->length, granules_of(space, dm_span(0, space->size)).length);
	return pool->driver->finish(pool, error);
}

int dm_sparse_export(struct dm_space *base, struct dm_part *part, bool writable,
		     struct dm_export *export, struct dm_error *error)
{
	struct dm_sparse *space = dm_sparse_from(base);

	DM_LOCK_EXCLUSIVE(&space->layout);
	const struct dm_ranges all = { &(struct dm_range){ 0, space->size }, 1, space->size };
	int result =
		space->size ? export_ranges(space, part ? &part->ranges : &all, part, export, error)
			    : 0;

	if (result)
		return result;
	space->exports++;
	if (part)
		LIST_INSERT_HEAD(&space->parts, part, link);
	else
		space->whole_exports++;
	return 0;
}

void dm_sparse_unexport(struct dm_space *base, struct dm_part *part)
{
	struct dm_sparse *space = dm_sparse_from(base);

	DM_LOCK_EXCLUSIVE(&space->layout);
	space->exports--;
	if (part)
		LIST_REMOVE(part, link);
	else
		space->whole_exports--;
}
