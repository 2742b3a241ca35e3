/* A bank's space as a filter over one of the device's: the calls that only pass through. */
#pragma once

#include "banks.h"

struct dm_filter {
	struct dm_space space;
	struct dm_space *lower; /* NULL if the device's memory is reached by address */
};

static inline struct dm_space *dm_lower(struct dm_space *space)
{
	return DM_CONTAINER(space, struct dm_filter, space)->lower;
}

#define DM_FILTER_CALLS                                                                            \
	.explains_full = true, .seek = dm_filter_seek, .map = dm_filter_map,                       \
	.settle = dm_filter_settle, .unexport = dm_filter_unexport, .preview = dm_filter_preview

uint64_t dm_filter_seek(struct dm_space *space, uint64_t offset, bool hole);
void *dm_filter_map(struct dm_space *space, struct dm_range range);
bool dm_filter_settle(struct dm_space *space);
void dm_filter_unexport(struct dm_space *space);
void dm_filter_preview(struct dm_space *space, const void *head, size_t length);
