/* A bank's space in front of one of the device's: the calls that only pass through. */
#pragma once

#include "banks.h"

struct dm_front {
	struct dm_space space;
	struct dm_space *behind; /* NULL if the bytes lie at their address in a node */
};

static inline struct dm_space *dm_behind(struct dm_space *space)
{
	return DM_CONTAINER(space, struct dm_front, space)->behind;
}

#define DM_FRONT_CALLS                                                                             \
	.explains_full = true, .seek = dm_front_seek, .map = dm_front_map,                         \
	.settle = dm_front_settle, .unexport = dm_front_unexport, .preview = dm_front_preview

uint64_t dm_front_seek(struct dm_space *space, uint64_t offset, bool hole);
void *dm_front_map(struct dm_space *space, struct dm_range range);
bool dm_front_settle(struct dm_space *space);
void dm_front_unexport(struct dm_space *space);
void dm_front_preview(struct dm_space *space, const void *head, size_t length);
