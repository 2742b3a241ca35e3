/* Seeded random numbers for the model checkers, races and fuzzers: SplitMix64, so that a seed means
 * the same everywhere. A state starts as its seed. */
#pragma once

#include "dm/base.h"

static inline uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
	return value ^ (value >> 31);
}

/* Returns 0 if `limit` is 0. */
static inline uint64_t random_below(uint64_t *state, uint64_t limit)
{
	return limit ? random_next(state) % limit : 0;
}

/* Never writes a zero byte, so that lost data cannot pass for a hole. */
static inline void random_fill(uint64_t *state, void *data, size_t size)
{
	for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
		uint64_t word = random_next(state) | UINT64_C(0x0101010101010101);

		memcpy((char *)data + done, &word, dm_min(sizeof(word), size - done));
	}
}
