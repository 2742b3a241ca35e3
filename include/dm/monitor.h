/* Watches a GPU, which changes without telling us: other programs take its memory, and it can fail.
 *
 * CUDA has no notice of memory pressure, so the monitor polls. It turns the driver's free memory
 * into the cache's `ceiling`, which loads keep to between polls. */
#pragma once

#include <dm/tasks.h>

struct dm_device;

struct dm_monitor {
	struct dm_ticker ticker;
	uint64_t headroom; /* in bytes; set once */

	/* The ticker's own. */
	uint64_t accesses, accessed_ms; /* the device's hits and misses, and when they last grew */
	bool has_reported_failure;
};

/* Settles the headroom, once the device's memory is open. */
int dm_monitor_init(struct dm_device *device, struct dm_error *error);
/* Does nothing for a device that is not a GPU. */
int dm_monitor_start(struct dm_device *device);
void dm_monitor_stop(struct dm_device *device);
