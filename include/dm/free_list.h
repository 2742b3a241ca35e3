/* A first-fit allocator of address ranges. It keeps only what is free, and every call takes time
 * logarithmic in the number of free ranges. Calls may come from any thread. */
#pragma once

#include <dm/base.h>

/* All zeros has nothing free. Ranges are as aligned as those that were given and taken. */
struct dm_free_list {
	pthread_mutex_t lock;
	struct dm_free_range *root;
};

/* Where something may lie: one channel, or several of one size side by side. */
struct dm_area {
	struct dm_range range;
	uint64_t channel_size;
};

#define DM_ANYWHERE ((struct dm_area){ { 0, UINT64_MAX }, UINT64_MAX })

/* Adds a range, none of which is free yet. After -ENOMEM it stays in use. */
int dm_free_list_give(struct dm_free_list *list, struct dm_range range);

/* Takes the lowest `length` bytes that lie in one channel, or failing that, the lowest that lie
 * across neighbours. Gives -ENOSPC if there are none. */
int dm_free_list_take(struct dm_free_list *list, struct dm_area area, uint64_t length,
		      uint64_t *address);

/* Takes exactly `range`, or gives -ENOSPC if part of it is in use or outside the area. */
int dm_free_list_take_at(struct dm_free_list *list, struct dm_area area, struct dm_range range);

/* The most that dm_free_list_take() could give. At worst, it visits every free range there. */
uint64_t dm_free_list_longest(struct dm_free_list *list, struct dm_area area);

void dm_free_list_clear(struct dm_free_list *list);
