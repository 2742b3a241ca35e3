#include "space.h"

#define WORD_BITS 64

/* The first block from `block` on that is in the set, or is not; `end` or more if none is below. */
static uint64_t next_block(const struct dm_radix *blocks, uint64_t block, uint64_t end, bool is_set)
{
	while (block < end) {
		uint64_t word = block / WORD_BITS;
		uint64_t bits = is_set ? dm_radix_next(blocks, &word) : ~dm_radix_get(blocks, word);

		if (is_set && !bits)
			return end;
		if (word == block / WORD_BITS)
			bits &= UINT64_MAX << block % WORD_BITS;
		if (bits)
			return word * WORD_BITS + (unsigned)__builtin_ctzll(bits);
		block = (word + 1) * WORD_BITS;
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
	return dm_span(dm_max(first * DM_POOL_BLOCK, within.offset),
		       dm_min(end * DM_POOL_BLOCK, dm_end(within)));
}
