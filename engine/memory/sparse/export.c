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
static void merge_short_extents(struct dm_sparse *space, uint64_t end)
{
	uint64_t longest = dm_pool_longest_lot(space->extents.pool);
	bool is_packed;

	for (uint64_t position = 0; position < end;) {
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

/* Moves what shares a slab with other files to granules of its own, and rounds `*end` up to the end
 * of its extent. */
static int unpack(struct dm_sparse *space, uint64_t *end, struct dm_error *error)
{
	uint64_t position = 0;
	int result = 0;

	while (position < *end && !result) {
		bool is_packed;
		struct dm_range unit = unit_at(space, position, &is_packed);

		if (is_packed)
			result = dm_extents_replace(&space->extents, unit, unit, error);
		position = dm_end(unit);
	}
	*end = position;
	return result;
}

/* Zeroes every position below `end` that holds none of the file's bytes. The importer may write to
 * any block of the file, so they all count as written afterwards. */
static int scrub(struct dm_sparse *space, uint64_t end, struct dm_error *error)
{
	struct dm_pool *pool = space->extents.pool;
	uint64_t reach = dm_max(end - space->shift, dm_round_up(space->size, DM_POOL_BLOCK));
	int result = dm_sparse_zero(space, dm_span(0, space->shift), error);

	result = result ?: dm_sparse_zero_where(space, dm_span(0, reach), false, error);
	result = result ?: pool->driver->finish(pool, error);
	return result ?: dm_bits_set(&space->written, dm_blocks_of(dm_span(0, space->size)));
}

static int describe(struct dm_sparse *space, uint64_t end, struct dm_export *export,
		    struct dm_error *error)
{
	struct dm_pool *pool = space->extents.pool;
	int result = 0;

	export->start = space->shift;
	for (uint64_t position = 0; position < end && !result;) {
		const struct dm_lot *lot = &dm_extents_next(&space->extents, position)->lot;
		int fd = pool->driver->export(pool, lot->spot.allocation, error);

		result = fd < 0 ? fd : dm_export_add(export, fd, lot->length);
		position += lot->length;
	}
	return result;
}

int dm_sparse_export(struct dm_space *base, bool writable, struct dm_export *export,
		     struct dm_error *error)
{
	struct dm_sparse *space = dm_sparse_from(base);
	uint64_t end;
	int result = 0;

	DM_LOCK_EXCLUSIVE(&space->layout);
	if (space->size) {
		result = dm_sparse_take(space, dm_span(0, space->size), error);
		if (!result && !space->exports)
			result = dm_sparse_realign(space, error);
		end = space->size + space->shift;
		if (!result && !space->exports)
			merge_short_extents(space, end);
		result = result ?: unpack(space, &end, error);
		result = result ?: scrub(space, end, error);
		result = result ?: describe(space, end, export, error);
	}
	if (!result)
		space->exports++;
	return result;
}

void dm_sparse_unexport(struct dm_space *base)
{
	DM_LOCK_EXCLUSIVE(&dm_sparse_from(base)->layout);
	dm_sparse_from(base)->exports--;
}
