#include "space.h"

#define WORD_BITS 64

/* The first block from `block` on that is in the set, or is not; `end` or more if none is below. */
static uint64_t next_block(const struct dm_radix *blocks, uint64_t block, uint64_t end, bool is_set)
{
	if (is_set)
		return dm_bits_next(blocks, &block) ? block : end;
	for (; block < end; block = dm_round_up(block + 1, WORD_BITS)) {
		uint64_t clear = ~dm_radix_get(blocks, block / WORD_BITS) >> block % WORD_BITS;

		if (clear)
			return block + (unsigned)__builtin_ctzll(clear);
	}
	return end;
}

struct dm_range dm_blocks_find(const struct dm_radix *blocks, struct dm_range within, bool is_set)
{
	uint64_t end = dm_div_up(dm_end(within), DM_POOL_BLOCK);
	uint64_t first = next_block(blocks, within.offset / DM_POOL_BLOCK, end, is_set);

	if (first >= end || !within.length)
		return (struct dm_range){ dm_end(within), 0 };
	end = dm_min(end, next_block(blocks, first, end, !is_set));
	return dm_overlap(dm_span(first * DM_POOL_BLOCK, end * DM_POOL_BLOCK), within);
}
