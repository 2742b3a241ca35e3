/* Soft holds: what lets a resident file be direct with no pin.
 *
 * Unlike a hold, a soft hold refuses nothing. The file's pages can be evicted, but while the kernel
 * may map them their memory stays, as the device's overdraft. So that this always works, the files
 * under soft holds together fit in the overdraft's limit. A file has one, for all its opens, until
 * they are closed and unmapped. */
#pragma once

#include <dm/node.h>
#include <dm/tasks.h>

struct dm_soft_hold {
	struct dm_file *file; /* in use, with a reference to its node */
	uint64_t charged;     /* under the node's lock, as is the next */
	bool writable;
	LIST_ENTRY(dm_soft_hold) link;
};

struct dm_soft_holds {
	pthread_mutex_t lock;
	LIST_HEAD(, dm_soft_hold) all;
	_Atomic uint64_t charged;
};

/* These hold the node's lock. */

bool dm_soft_hold_would_fit(const struct dm_file *file);
/* The file is resident and in use. Gives -ENOSPC past the limit. */
int dm_soft_hold_begin(struct dm_file *file);
/* An open that can be mapped for writing has joined. */
void dm_soft_hold_add_writer(struct dm_file *file);
void dm_soft_hold_follow_size(struct dm_file *file);

/* These hold no lock. */

/* Ends the file's soft hold, if it has one that is over. Returns whether one is left. */
bool dm_soft_hold_reap(struct dm_file *file);
/* The same for a device. Returns whether any is left on a file that is closed. */
bool dm_soft_holds_reap(struct dm_soft_holds *holds);
/* At unmount, with no requests left. */
void dm_soft_holds_free(struct dm_soft_holds *holds);
