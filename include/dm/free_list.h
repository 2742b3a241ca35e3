/* A first-fit allocator of address ranges. It keeps only what is free, and every call takes time
 * logarithmic in the number of free ranges. The caller locks. */
#pragma once

#include <dm/base.h>

/* All zeros has nothing free. Ranges are as aligned as those that were given and taken. */
struct dm_free_list {
	struct dm_free_range *root;
};

/* Adds a range, none of which is free yet. Returns 0 or -ENOMEM. */
int dm_free_list_give(struct dm_free_list *list, struct dm_range range);

/* Takes the lowest `length` contiguous bytes. Returns 0 or -ENOSPC. */
int dm_free_list_take(struct dm_free_list *list, uint64_t length, uint64_t *address);

/* Takes exactly `range`. Returns 0, -ENOSPC if part of it is not free, or -ENOMEM. */
int dm_free_list_take_at(struct dm_free_list *list, struct dm_range range);

/* The most that dm_free_list_take() could give. */
uint64_t dm_free_list_longest(const struct dm_free_list *list);

/* The same two questions, about a part of the addresses. Nothing is taken. The second visits every
 * free range there at worst. */
bool dm_free_list_find_within(const struct dm_free_list *list, struct dm_range within,
			      uint64_t length, uint64_t *address);
uint64_t dm_free_list_longest_within(const struct dm_free_list *list, struct dm_range within);

void dm_free_list_clear(struct dm_free_list *list);
