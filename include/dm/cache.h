/* One device's cache: what its cached files (cached_file.h) share. */
#pragma once

#include <dm/backend.h>
#include <dm/throttle.h>

struct dm_reclaim;

struct dm_cache_stats {
	_Atomic uint64_t dirty, hits, misses, evictions, dirty_evictions;
};

/* Bytes that cannot be evicted, to explain a refusal. */
struct dm_unevictable {
	uint64_t pinned, held;
};

struct dm_cache {
	/* Set by the owner, before dm_cache_init(). */
	struct dm_memory *memory;
	uint64_t page_size;
	uint64_t commit_interval_ms; /* 0: no write-back on the timer */
	bool has_pages;              /* otherwise there are only mirrors to evict */
	struct dm_unevictable (*unevictable)(struct dm_cache *cache);
	/* Evicts a mirror that `reclaim` may have. Returns whether there may be more room now. */
	bool (*evict_mirror)(struct dm_reclaim *reclaim);

	struct dm_cache_stats stats;
	struct dm_eviction_policy *policy;
	struct dm_load_throttle throttle;
	_Atomic uint64_t ceiling; /* clean pages go while the device uses more than this */
	atomic_bool trimming;
	atomic_bool hurry;        /* eviction is meeting dirty pages; the flusher clears it */
	_Atomic unsigned rescans; /* files whose pages will be evictable after a scan */
	/* Searches that have claimed all the room; and the loads that a claim keeps from starting.
	 */
	_Atomic unsigned claims, optional_loads;
	_Atomic unsigned mirrors; /* resident ones */
};

int dm_cache_init(struct dm_cache *cache);
void dm_cache_free(struct dm_cache *cache);
