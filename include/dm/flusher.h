/* A device's background work: write-back on the timer, sealing checksums, settling memory. */
#pragma once

#include <dm/job.h>
#include <dm/tasks.h>

/* How long a file must go unchanged to count as quiet. */
#define DM_QUIET_MS 1000

struct dm_flusher {
	struct dm_ticker ticker;
	struct dm_job job; /* listed nowhere; cancelled to stop */
	atomic_bool hurry; /* write back now: eviction is meeting dirty pages */
	pthread_mutex_t lock;
	struct dm_file *watched; /* each with a reference to its node */
	struct dm_file *unasked; /* the same, for the rest of a pass; the ticker's own */
};

void dm_flusher_init(struct dm_flusher *flusher);
void dm_flusher_stop(struct dm_flusher *flusher);

/* Has the file's `background_due` asked from now on, until it answers DM_DUE_NEVER. Holds the
 * node's lock. */
void dm_flusher_watch(struct dm_file *file);
