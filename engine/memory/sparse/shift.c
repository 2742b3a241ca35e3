/* Choosing a sparse space's shift, which aligns the tensors of a safetensors file.
 *
 * The shift is guessed from the first bytes that are seen, before any data is placed. A header that
 * is long, comes late or is rewritten makes that guess wrong, so an export reads the header that is
 * really there, and if need be moves the data within the device. */
#include "space.h"

#include <dm/safetensors.h>

#define HEADER_PIECE (256 * DM_KIB)

/* A shifted block spills into the next position, so each populated run needs one more. */
static int cover_spills(struct dm_sparse *space, struct dm_error *error)
{
	int result = 0;

	for (struct dm_range run = dm_blocks_find(&space->populated, DM_WHOLE, true);
	     run.length && !result;
	     run = dm_blocks_find(&space->populated, dm_span(dm_end(run), DM_SIZE_MAX), true))
		result = dm_extents_cover(&space->extents,
					  (struct dm_range){ dm_end(run), DM_POOL_BLOCK },
					  (struct dm_foresight){ 0 }, error);
	return result;
}

static bool is_one_run(const struct dm_radix *blocks)
{
	struct dm_range first = dm_blocks_find(blocks, DM_WHOLE, true);

	return !dm_blocks_find(blocks, dm_span(dm_end(first), DM_SIZE_MAX), true).length;
}

void dm_sparse_preview(struct dm_space *base, const void *head, size_t length)
{
	struct dm_sparse *space = dm_sparse_from(base);
	struct dm_range header = dm_safetensors_header(head, length);
	struct dm_safetensors_scan scan;
	unsigned shift = 0;

	if (!base->memory->exports || length < DM_SAFETENSORS_START)
		return;
	if (header.length) {
		scan = (struct dm_safetensors_scan){ 0 };
		dm_safetensors_feed(&scan, (const char *)head + header.offset,
				    dm_clip(header, length).length);
		shift = dm_safetensors_shift(&scan, header);
	}
	DM_LOCK_EXCLUSIVE(&space->layout);
	/* Memory may have been taken ahead, as by fallocate(2), but none may be written. */
	if (!space->extents.bytes ||
	    (shift && !space->written.root && !space->exports &&
	     (space->shift || (is_one_run(&space->populated) && !cover_spills(space, NULL)))))
		space->shift = shift;
}

static bool has_memory(const struct dm_sparse *space, struct dm_range range)
{
	return !dm_blocks_find(&space->populated, dm_clip(range, space->size), false).length;
}

/* The shift that suits the space's bytes: 0 unless they have a whole header. A cache that lacks the
 * start of its file keeps the shift that it has. */
static int find_shift(struct dm_sparse *space, unsigned *shift, struct dm_error *error)
{
	struct dm_safetensors_scan scan = { 0 };
	char head[DM_SAFETENSORS_START + 1];
	DM_AUTO_FREE char *text = NULL;
	struct dm_range header;
	int result = dm_sparse_fetch(space, dm_span(0, sizeof(head)), head, error);

	*shift = space->shift;
	if (result)
		return result;
	header = dm_safetensors_header(head, sizeof(head));
	if (!has_memory(space, dm_span(0, dm_max(sizeof(head), dm_end(header)))))
		return 0;
	*shift = 0;
	if (!header.length || dm_end(header) > space->size)
		return 0;
	text = malloc(dm_min(header.length, HEADER_PIECE));
	if (!text)
		return -ENOMEM;
	DM_FOR_PIECES(piece, header, HEADER_PIECE) {
		result = dm_sparse_fetch(space, piece, text, error);
		if (result || !dm_safetensors_feed(&scan, text, piece.length))
			return result;
	}
	if (dm_safetensors_is_whole(&scan))
		*shift = dm_safetensors_shift(&scan, header);
	return 0;
}

/* Copies `positions` into the start of `scratch`, or with `back`, out of it. */
static int bounce(struct dm_sparse *space, struct dm_range positions, struct dm_spot scratch,
		  bool back, struct dm_error *error)
{
	struct dm_pool *pool = space->extents.pool;
	int result = 0;

	for (uint64_t done = 0, length; done < positions.length && !result; done += length) {
		struct dm_spot there = dm_spot_plus(scratch, done), here;

		length = dm_sparse_locate(
			space, dm_span(positions.offset + done, dm_end(positions)), &here);
		result = pool->driver->copy(pool, back ? here : there, back ? there : here, length,
					    error);
	}
	return result;
}

/* A memmove(3) of one written run. Drivers do not copy between ranges that overlap. */
static int move_run(struct dm_sparse *space, struct dm_range run, unsigned shift,
		    const struct dm_lot *scratch, struct dm_error *error)
{
	int result = 0;

	for (uint64_t done = 0, length; done < run.length && !result; done += length) {
		uint64_t offset;

		length = dm_min(run.length - done, scratch->length);
		offset = shift > space->shift ? dm_end(run) - done - length : run.offset + done;
		result = bounce(space, (struct dm_range){ offset + space->shift, length },
				scratch->spot, false, error)
				 ?: bounce(space, (struct dm_range){ offset + shift, length },
					   scratch->spot, true, error);
	}
	return result;
}

static int move_data(struct dm_sparse *space, unsigned shift, const struct dm_lot *scratch,
		     struct dm_error *error)
{
	struct dm_pool *pool = space->extents.pool;
	int result = 0;

	for (struct dm_range run = dm_blocks_find(&space->written, DM_WHOLE, true);
	     run.length && !result;
	     run = dm_blocks_find(&space->written, dm_span(dm_end(run), DM_SIZE_MAX), true))
		result = move_run(space, run, shift, scratch, error);
	result = result ?: pool->driver->finish(pool, error);
	/* Half of the file may have moved, and nobody knows which. */
	if (result)
		dm_memory_set_failed(&pool->memory, dm_error_text(error, result));
	else
		space->shift = shift;
	return result;
}

/* Beyond the capacity, as the new extent is whenever data moves. */
static int take_scratch(struct dm_sparse *space, struct dm_lot *scratch, struct dm_error *error)
{
	struct dm_pool *pool = space->extents.pool;
	int result = -ENOSPC;

	for (uint64_t length =
		     dm_min(dm_round_up(space->size, pool->granule), dm_pool_longest_lot(pool));
	     result == -ENOSPC && length; length = dm_round_down(length / 2, pool->granule))
		result = dm_pool_take(pool, length, length, scratch, error);
	return result;
}

int dm_sparse_realign(struct dm_sparse *space, const struct dm_part *part, struct dm_error *error)
{
	struct dm_pool *pool = space->extents.pool;
	struct dm_lot scratch;
	bool is_given = part && part->has_start && part->start < DM_POOL_BLOCK;
	unsigned shift = is_given ? (unsigned)part->start : 0;
	int result = is_given ? 0 : find_shift(space, &shift, error);

	if (result || shift == space->shift)
		return result;
	result = space->shift ? 0 : cover_spills(space, error);
	/* A cache can make room. Otherwise poor alignment is better than no export. */
	if (result == -ENOSPC && pool->is_cache)
		return result;
	result = result ?: take_scratch(space, &scratch, error);
	if (result)
		return result == -ENOSPC ? 0 : result;
	result = move_data(space, shift, &scratch, error);
	dm_pool_give(pool, scratch);
	return result;
}
