/* The eviction policy: which resident page goes when a device needs room.
 *
 * It is essentially S3-FIFO (Yang et al., SOSP 2023), with a small queue of a fifth. New pages wait
 * in that queue, probation. One that is used again there, or that a ghost shows to have come back
 * soon after its eviction, joins the main queue, a clock in which each use, up to three, buys one
 * more round. A scan uses each page once, so it churns only probation. Pages that are pinned or
 * reserved are in neither queue. reclaim.h does the evicting. */
#pragma once

#include <dm/error.h>
#include <dm/throttle.h>

#include <sys/queue.h>

struct dm_device;
struct dm_node;
struct dm_page;
struct dm_reclaim;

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
	struct dm_load_throttle throttle;
	_Atomic uint64_t ceiling; /* clean pages go while the device uses more than this */
	atomic_bool trimming;
	_Atomic unsigned rescans; /* files whose pages will be evictable after a scan */
	/* Set by the regions: how many mirrors are resident, and the way to evict one that
	 * `reclaim` may have. That returns whether there may be more room now. */
	_Atomic unsigned mirrors;
	bool (*evict_mirror)(struct dm_reclaim *reclaim);
};

int dm_cache_init(struct dm_cache *cache, uint64_t pages);
void dm_cache_free(struct dm_cache *cache);

/* The next page to try: a reference to its node, or NULL. The page goes to the back of its queue,
 * in case it cannot be evicted. */
struct dm_node *dm_cache_next_victim(struct dm_cache *cache, bool main_first, uint64_t *index);
uint64_t dm_cache_evictable_pages(struct dm_cache *cache);
uint64_t dm_cache_evictable_bytes(struct dm_cache *cache);

/* These hold the lock of the page's node. */
void dm_cache_place(struct dm_device *device, struct dm_page *page, bool evictable);
void dm_cache_note_use(struct dm_page *page, struct dm_range range);
void dm_cache_note_eviction(const struct dm_page *page);
