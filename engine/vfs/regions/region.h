/* What the kinds of region share. */
#pragma once

#include "source.h"

#include <dm/regions.h>

/* Makes a region with no name: `size` zeroed bytes that start with its struct dm_file. Until it is
 * published, dm_region_drop() takes it through `unlinked` and `abandon`, however little of it has
 * been set up. Afterwards that only drops a reference. */
int dm_region_new(const struct dm_region_plan *plan, const struct dm_file_ops *ops, size_t size,
		  struct dm_file **file, struct dm_error *error);
void dm_region_drop(struct dm_file **dropped);
#define DM_AUTO_REGION DM_CLEANUP(dm_region_drop)

/* Gives the region its tensor, its mode and its name. */
int dm_region_publish(struct dm_file *file, const struct dm_region_plan *plan, mode_t mode,
		      struct dm_error *error);

/* The part that the plan means of a source of `size` bytes. */
int dm_region_range(const struct dm_region_plan *plan, uint64_t size, struct dm_range *range,
		    struct dm_error *error);

/* Passes `result` on, and notes a change to the contents if that is 0. */
int dm_region_note_write(struct dm_file *file, int result);
