#include "changes.h"

#define BLOCK (4 * DM_KIB)
#define HALF 32

/* A block's value is the start and the length of its changed part. */
static struct dm_range decode(uint64_t index, uint64_t value)
{
	return (struct dm_range){ index * BLOCK + (value >> HALF), (uint32_t)value };
}

static int replace(struct dm_changes *changes, struct dm_range old, struct dm_range part)
{
	int result = dm_radix_set(&changes->blocks, old.offset / BLOCK,
				  part.length ? part.offset % BLOCK << HALF | part.length : 0);

	if (!result)
		changes->total += part.length - old.length;
	return result;
}

int dm_changes_add(struct dm_changes *changes, struct dm_range range)
{
	DM_FOR_PIECES(piece, range, BLOCK) {
		uint64_t index = piece.offset / BLOCK;
		struct dm_range old = decode(index, dm_radix_get(&changes->blocks, index));
		struct dm_range both = dm_span(dm_min(old.offset, piece.offset),
					       dm_max(dm_end(old), dm_end(piece)));

		if (old.length < BLOCK && replace(changes, old, old.length ? both : piece))
			return -ENOMEM;
	}
	return 0;
}

void dm_changes_remove(struct dm_changes *changes, struct dm_range range)
{
	uint64_t end = dm_div_up(dm_end(range), BLOCK);
	uint64_t value;

	for (uint64_t i = range.offset / BLOCK;
	     (value = dm_radix_next(&changes->blocks, &i)) && i < end; i++) {
		struct dm_range old = decode(i, value);
		struct dm_range before = dm_clip(old, range.offset);
		struct dm_range after = dm_overlap(old, dm_span(dm_end(range), DM_SIZE_MAX));

		if (!before.length || !after.length)
			replace(changes, old, before.length ? before : after);
	}
	if (!changes->total)
		dm_radix_clear(&changes->blocks);
}

struct dm_range dm_changes_first(const struct dm_changes *changes, struct dm_range range)
{
	uint64_t end = dm_div_up(dm_end(range), BLOCK);
	struct dm_range run = { 0 };
	uint64_t value;

	for (uint64_t i = range.offset / BLOCK;
	     (value = dm_radix_next(&changes->blocks, &i)) && i < end; i++) {
		struct dm_range part = dm_overlap(decode(i, value), range);

		if (run.length && part.offset != dm_end(run))
			break;
		run = dm_span(run.length ? run.offset : part.offset, dm_end(part));
	}
	return run;
}
