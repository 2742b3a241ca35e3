/* A set of byte ranges, for sets that stay small. The caller locks. */
#pragma once

#include <dm/base.h>

/* All zeros is the empty set. Items are sorted, and no two touch. */
struct dm_ranges {
	struct dm_range *items;
	size_t count;
	uint64_t total;
};

/* Each returns 0, or -ENOMEM with the set unchanged. Only a removal that splits an item needs
 * memory. */
int dm_ranges_add(struct dm_ranges *set, struct dm_range range);
int dm_ranges_remove(struct dm_ranges *set, struct dm_range range);

/* How many bytes of `range` are in the set. */
uint64_t dm_ranges_overlap(const struct dm_ranges *set, struct dm_range range);

/* Whether `offset` is in the set. Sets `*until` to where the answer next changes. */
bool dm_ranges_at(const struct dm_ranges *set, uint64_t offset, uint64_t *until);
