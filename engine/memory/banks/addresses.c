#include "addresses.h"

int dm_addresses_give(struct dm_addresses *addresses, struct dm_range range)
{
	DM_LOCK(&addresses->lock);
	return range.length ? dm_free_list_give(&addresses->unused, range) : 0;
}

static bool find_room(const struct dm_free_list *unused, struct dm_area area, uint64_t length,
		      uint64_t *address)
{
	for (struct dm_range channel = { area.range.offset, area.channel_size };
	     channel.offset < dm_end(area.range); channel.offset += channel.length)
		if (dm_free_list_find_within(unused, channel, length, address))
			return true;
	return dm_free_list_find_within(unused, area.range, length, address);
}

int dm_addresses_take(struct dm_addresses *addresses, struct dm_area area, uint64_t length,
		      uint64_t *address)
{
	DM_LOCK(&addresses->lock);
	if (!find_room(&addresses->unused, area, length, address))
		return -ENOSPC;
	return dm_free_list_take_at(&addresses->unused, (struct dm_range){ *address, length });
}

int dm_addresses_take_at(struct dm_addresses *addresses, struct dm_area area, struct dm_range range)
{
	DM_LOCK(&addresses->lock);
	if (dm_overlap(range, area.range).length != range.length)
		return -ENOSPC;
	return dm_free_list_take_at(&addresses->unused, range);
}

uint64_t dm_addresses_longest(struct dm_addresses *addresses, struct dm_area area)
{
	DM_LOCK(&addresses->lock);
	return dm_free_list_longest_within(&addresses->unused, area.range);
}
