/* A device's background work: write-back on the timer, sealing checksums, settling memory. */
#pragma once

#include <dm/job.h>
#include <dm/tasks.h>

struct dm_flusher {
	struct dm_ticker ticker;
	struct dm_job job; /* listed nowhere; cancelled to stop */
	pthread_mutex_t lock;
	struct dm_file *watched; /* each with a reference to its node */
	struct dm_file *unasked; /* the same, for the rest of a pass; the ticker's own */
};

void dm_flusher_init(struct dm_flusher *flusher);
void dm_flusher_stop(struct dm_flusher *flusher);

/* Has the file's `background_due` asked from now on, until it answers DM_DUE_NEVER. Holds the
 * node's lock. */
void dm_flusher_watch(struct dm_file *file);
