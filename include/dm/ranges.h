/* A set of byte ranges, for sets that stay small. The caller locks. */
#pragma once

#include <dm/base.h>

/* All zeros is the empty set. Items are sorted, and no two touch. */
struct dm_ranges {
	struct dm_range *items;
	size_t count;
	uint64_t total;
};

#define DM_FOR_RANGES(range, set)                                                                  \
	for (const struct dm_range *(range) = (set)->items;                                        \
	     (range) && (range) < (set)->items + (set)->count; (range)++)

void dm_ranges_free(struct dm_ranges *set);
#define DM_AUTO_RANGES DM_CLEANUP(dm_ranges_free)

/* Each returns 0, or -ENOMEM with the set unchanged. Only a removal that splits an item needs
 * memory. */
int dm_ranges_add(struct dm_ranges *set, struct dm_range range);
int dm_ranges_remove(struct dm_ranges *set, struct dm_range range);

/* Adds each range of `other`, widened to `unit` and clipped to `size`. A failure adds only some. */
int dm_ranges_add_widened(struct dm_ranges *set, const struct dm_ranges *other, uint64_t unit,
			  uint64_t size);

/* How many bytes of `range` are in the set. */
uint64_t dm_ranges_overlap(const struct dm_ranges *set, struct dm_range range);

/* Whether `offset` is in the set. Sets `*until` to where the answer next changes. */
bool dm_ranges_at(const struct dm_ranges *set, uint64_t offset, uint64_t *until);
