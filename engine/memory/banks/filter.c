#include "front.h"

uint64_t dm_front_seek(struct dm_space *space, uint64_t offset, bool hole)
{
	if (!dm_behind(space))
		return hole ? DM_SIZE_MAX : offset;
	return dm_space_seek(dm_behind(space), offset, hole);
}

void *dm_front_map(struct dm_space *space, struct dm_range range)
{
	return dm_behind(space) ? dm_space_map(dm_behind(space), range) : NULL;
}

bool dm_front_settle(struct dm_space *space)
{
	return dm_behind(space) && dm_space_settle(dm_behind(space));
}

void dm_front_unexport(struct dm_space *space)
{
	dm_space_unexport(dm_behind(space));
}

void dm_front_preview(struct dm_space *space, const void *head, size_t length)
{
	if (dm_behind(space))
		dm_space_preview(dm_behind(space), head, length);
}
