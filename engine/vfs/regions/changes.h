/* Which bytes of a mirror have changed. It is exact, except that two changes within one 4 KiB block
 * also cover what lies between them. The caller locks. */
#pragma once

#include <dm/radix.h>

/* All zeros is the empty set. */
struct dm_changes {
	struct dm_radix blocks;
	_Atomic uint64_t total; /* may be read without the lock */
};

/* After -ENOMEM only some of the range has been added. */
int dm_changes_add(struct dm_changes *changes, struct dm_range range);
void dm_changes_remove(struct dm_changes *changes, struct dm_range range);

/* The first run of changes inside `range`; empty if there is none. */
struct dm_range dm_changes_first(const struct dm_changes *changes, struct dm_range range);
