#include "filter.h"

uint64_t dm_filter_seek(struct dm_space *space, uint64_t offset, bool hole)
{
	if (!dm_lower(space))
		return hole ? DM_SIZE_MAX : offset;
	return dm_space_seek(dm_lower(space), offset, hole);
}

void *dm_filter_map(struct dm_space *space, struct dm_range range)
{
	return dm_lower(space) ? dm_space_map(dm_lower(space), range) : NULL;
}

bool dm_filter_settle(struct dm_space *space)
{
	return dm_lower(space) && dm_space_settle(dm_lower(space));
}

void dm_filter_unexport(struct dm_space *space)
{
	dm_space_unexport(dm_lower(space));
}

void dm_filter_preview(struct dm_space *space, const void *head, size_t length)
{
	if (dm_lower(space))
		dm_space_preview(dm_lower(space), head, length);
}
