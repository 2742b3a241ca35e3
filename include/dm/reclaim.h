/* The reclaimer: makes room on a device, one victim at a time.
 *
 * Whoever needs memory tries to take it, and after -ENOSPC calls dm_reclaim() and tries again. The
 * cache's eviction policy says which page goes. Nobody waits for a pin or a reservation to end.
 * A search that waits, and finds that others take the room that it makes, *claims* all room until
 * it ends: meanwhile reads and writes that miss go through to the source. These functions may hold
 * a file's I/O lock, and no later one. */
#pragma once

#include <dm/error.h>

struct dm_admission;
struct dm_cache;
struct dm_job;
struct dm_page;
struct dm_space;

/* What a search for room may do. */
enum {
	DM_EVICT_CLEAN = 1,
	DM_EVICT_DIRTY = 2, /* writes a page back, and then evicts it */
	DM_EVICT_WAIT = 4,  /* waits for pages that are in use, or being written back or scanned */
	DM_EVICT_MIRRORS = 8, /* when no page can go: see dm_cache.evict_mirror */

	/* For a read or a write, which can go through to the store instead. */
	DM_RECLAIM_NOWAIT = DM_EVICT_CLEAN | DM_EVICT_DIRTY,
	DM_RECLAIM_PAGES = DM_RECLAIM_NOWAIT | DM_EVICT_WAIT,
	DM_RECLAIM_ALL = DM_RECLAIM_PAGES | DM_EVICT_MIRRORS,
};

/* One caller's search for room. */
struct dm_reclaim {
	struct dm_cache *cache;
	unsigned flags;
	struct dm_job *job;             /* or NULL */
	struct dm_admission *admission; /* if the room is for a mirror */
	const struct dm_page *page;     /* if it is for a page */

	/* Private. */
	uint64_t evicted, found, most_evictions; /* pages; `found` were evictable at its start */
	unsigned pauses;                         /* since the last eviction */
	bool claims;
};

#define DM_RECLAIM(cache_, flags_, job_)                                                           \
	((struct dm_reclaim){ .cache = (cache_), .flags = (flags_), .job = (job_) })

/* Evicts one victim. Gives what dm_job_check() does, or -ENOSPC if nothing can go or the search has
 * evicted about twice what the device holds. Where there are no pages, the caller's sentence
 * stands. */
int dm_reclaim(struct dm_reclaim *reclaim, struct dm_error *error);
/* Every search that may wait must be ended. The functions below end their own. */
void dm_reclaim_end(struct dm_reclaim *reclaim);
#define DM_AUTO_RECLAIM DM_CLEANUP(dm_reclaim_end)

/* After overdraft has been repaid, evicts until the device is within its size again. */
int dm_reclaim_settle(struct dm_reclaim reclaim, struct dm_error *error);

/* Takes memory for `range` of a space, evicting as needed. */
int dm_reclaim_populate(struct dm_reclaim reclaim, struct dm_space *space, struct dm_range range,
			struct dm_error *error);

/* Evicts clean pages down to the cache's ceiling, and waits for none. Unless the cache `is_idle`,
 * enough of them stay for readers and their readahead. */
void dm_reclaim_headroom(struct dm_cache *cache, bool is_idle);
