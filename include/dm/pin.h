/* The pins of one file, and the device's budget for them. Pins cover whole pages, up to the end of
 * the file. Without a store nothing can be evicted, and the budget refuses nothing. */
#pragma once

#include <dm/file.h>

/* Sets `bytes` aside, or gives -EDQUOT; dm_pins_unreserve() gives them back. */
int dm_pins_reserve(struct dm_device *device, uint64_t bytes, struct dm_error *error);
void dm_pins_unreserve(struct dm_device *device, uint64_t bytes);

/* These two hold the node's lock. What is newly pinned is taken from `*reserved`. */
int dm_pins_add(struct dm_file *file, struct dm_range range, uint64_t *reserved);
int dm_pins_remove(struct dm_file *file, struct dm_range range);

/* The size may have changed: cuts pins past the end, and lets a whole pin follow growth. Holds no
 * lock, and has the file in use. */
void dm_pins_fit(struct dm_file *file);

/* `heir` has taken the name of `old`: moves the pins over, and loads them in the background. */
void dm_pins_inherit(struct dm_file *heir, struct dm_file *old);
