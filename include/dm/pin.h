/* The pins of one file, and the device's budget for them. Pins cover whole pages, up to the end of
 * the file. Without a store nothing can be evicted, and the budget refuses nothing. */
#pragma once

#include <dm/file.h>

/* Sets `bytes` aside, or gives -EDQUOT; dm_pins_uncharge() gives them back. */
int dm_pins_charge(struct dm_device *device, uint64_t bytes, struct dm_error *error);
void dm_pins_uncharge(struct dm_device *device, uint64_t bytes);

/* These two hold the node's lock. What is newly pinned is taken from `*charged`. */
int dm_pins_add(struct dm_file *file, struct dm_range range, uint64_t *charged);
int dm_pins_remove(struct dm_file *file, struct dm_range range);

/* The size may have changed: cuts pins past the end, and lets a whole pin follow growth. Holds no
 * lock, and has the file in use. */
void dm_pins_fit(struct dm_file *file);

/* The same for a file with no store, whose growth has only now been seen. Holds the node's lock. */
void dm_pins_follow_growth(struct dm_file *file);

/* Pins that are between two files, and off the budget. */
struct dm_pin_set {
	struct dm_ranges ranges;
	bool whole;
};

/* These three hold no lock. */

struct dm_pin_set dm_pins_take(struct dm_file *file);
/* Adds `pins` to those of `heir`, frees them, and loads in the background. If that cannot be done,
 * `errors` says so. */
void dm_pins_give(struct dm_file *heir, struct dm_pin_set *pins);
/* Both: `heir` has taken the name of `old`. */
void dm_pins_inherit(struct dm_file *heir, struct dm_file *old);
