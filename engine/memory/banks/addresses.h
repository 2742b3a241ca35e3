/* Which addresses of a device are free. Calls may come from any thread. */
#pragma once

#include <dm/free_list.h>

/* All zeros but the lock has nothing free. */
struct dm_addresses {
	pthread_mutex_t lock;
	struct dm_free_list unused;
};

/* Where something may lie: one channel, or several of one size side by side. */
struct dm_area {
	struct dm_range range;
	uint64_t channel_size;
};

/* Frees a range, none of which is free yet. After -ENOMEM it stays in use. */
int dm_addresses_give(struct dm_addresses *addresses, struct dm_range range);

/* Takes the lowest `length` bytes that lie in one channel, or failing that, the lowest that lie
 * across neighbours. Gives -ENOSPC if there are none. */
int dm_addresses_take(struct dm_addresses *addresses, struct dm_area area, uint64_t length,
		      uint64_t *address);

/* Takes exactly `range`, or gives -ENOSPC if part of it is in use or outside the area. */
int dm_addresses_take_at(struct dm_addresses *addresses, struct dm_area area,
			 struct dm_range range);

/* The most that dm_addresses_take() could give. */
uint64_t dm_addresses_longest(struct dm_addresses *addresses, struct dm_area area);
