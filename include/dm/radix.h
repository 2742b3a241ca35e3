/* A sparse array of 64-bit values, where 0 means absent, and a bitmap built on it. An array that
 * uses only index 0 allocates nothing, which keeps small files small. The caller locks. */
#pragma once

#include <dm/base.h>

/* All zeros is the empty array. */
struct dm_radix {
	uint64_t root;
	unsigned height;
};

uint64_t dm_radix_get(const struct dm_radix *radix, uint64_t index);

/* Returns 0 or -ENOMEM. Storing 0, or replacing a value, cannot fail. */
int dm_radix_set(struct dm_radix *radix, uint64_t index, uint64_t value);

/* Moves `*index` up to the first value at or after it and returns that value, or 0. */
uint64_t dm_radix_next(const struct dm_radix *radix, uint64_t *index);

/* Removes the values from `first` up to, but not including, `end`. */
void dm_radix_erase(struct dm_radix *radix, uint64_t first, uint64_t end);

static inline void dm_radix_clear(struct dm_radix *radix)
{
	dm_radix_erase(radix, 0, UINT64_MAX);
}

static inline void *dm_radix_pointer(uint64_t value)
{
	return (void *)(uintptr_t)value;
}

/* The same array as bits. After -ENOMEM only some of them are set. */
int dm_bits_set(struct dm_radix *bits, struct dm_range range);
void dm_bits_clear(struct dm_radix *bits, struct dm_range range);
uint64_t dm_bits_count(const struct dm_radix *bits, struct dm_range range);
/* Moves `*index` up to the first bit that is set, or returns false. */
bool dm_bits_next(const struct dm_radix *bits, uint64_t *index);
