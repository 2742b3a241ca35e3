/* Which resident page goes when a device needs room.
 *
 * New pages wait in a probation queue. One that is used again there, or that comes back soon after
 * it was evicted, joins the main queue, a clock in which each use, up to three, buys one more
 * round. A scan uses each page once, so it churns only the probation queue. Pages that are pinned
 * or reserved are in neither. */
#pragma once

#include <dm/error.h>
#include <dm/gate.h>

#include <sys/queue.h>

struct dm_device;
struct dm_page;
struct dm_space;

enum dm_queue {
	DM_NO_QUEUE,
	DM_PROBATION,
	DM_MAIN,
	DM_QUEUES
};

/* A page that was evicted from probation, and when. */
struct dm_ghost {
	uint64_t key;
	uint64_t evicted_before;
};

struct dm_cache {
	pthread_mutex_t lock;
	TAILQ_HEAD(dm_pages, dm_page) queues[DM_QUEUES];
	uint64_t bytes[DM_QUEUES];
	uint64_t count;
	uint64_t evicted_bytes;
	struct dm_ghost *ghosts;
	size_t ghost_count;
	struct dm_gate gate;
	_Atomic uint64_t ceiling; /* clean pages go while the device uses more than this */
	atomic_bool trimming;
	_Atomic unsigned rescans; /* files whose pages will be evictable once they are examined */
};

int dm_cache_init(struct dm_cache *cache, uint64_t pages);
void dm_cache_free(struct dm_cache *cache);

/* Evicts one page, after writing it back if need be, or gives -ENOSPC. A `patient` caller waits
 * for pages that are busy; nobody waits for a pin or a hold. Holds no lock past the first. */
int dm_cache_evict(struct dm_device *device, bool patient, struct dm_error *error);

/* Evicts clean pages down to the ceiling, and waits for none. Unless the cache `is_idle`, enough of
 * them stay for readers and their readahead. Holds no lock past the first. */
void dm_cache_trim(struct dm_device *device, bool is_idle);

/* Takes memory for `range` of a space, evicting as needed. */
int dm_cache_populate(struct dm_device *device, struct dm_space *space, struct dm_range range,
		      bool patient, struct dm_error *error);

/* These hold the lock of the page's node. */
void dm_cache_place(struct dm_device *device, struct dm_page *page, bool evictable);
void dm_cache_note_use(struct dm_page *page, struct dm_range range);

/* How many pages to evict for one purpose before giving up. That may never free a whole granule: a
 * pinned page may lie in each, and readers fill the gaps again. */
uint64_t dm_cache_most_evictions(struct dm_device *device);
