/* Keeping pins out of swap.
 *
 * Locked memory counts as the daemon's own when the OOM killer chooses, and costs descriptors. So
 * pins are locked only while the machine has swap. A pin that cannot be locked is still a pin.
 *
 * `pin` and `unpin` bring their files' locks up to date. The locker does so for all files, again
 * and again, and so catches the rest: growth, direct writes, inherited pins and swapon(8). */
#pragma once

#include <dm/tasks.h>

struct dm_file;

struct dm_locker {
	struct dm_ticker ticker; /* awake while anything is pinned or locked */
	uint64_t rests_until_ms;
};

void dm_locker_init(struct dm_locker *locker);

/* Locks the file's pins, and unlocks the rest of it. Holds no lock, and may wait for swap. */
void dm_swap_lock_pins(struct dm_file *file);
