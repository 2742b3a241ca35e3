/* The eviction policy: the order in which a cache's pages go. It only orders; reclaim.c evicts.
 * s3fifo.c is the one that there is. */
#pragma once

#include "../page.h"

/* Returns NULL without memory. The caller frees it. */
struct dm_eviction_policy *dm_policy_new(const struct dm_cache *cache);

enum dm_victim_order {
	DM_FOR_COMMAND,
	DM_FOR_MISS,    /* must leave readers some pages to work in */
	DM_SECOND_PASS, /* the first choices are all busy */
};

/* The next page to try: its file, with a reference, and its index; or NULL. The page goes to the
 * back, in case it cannot be evicted. */
struct dm_cached_file *dm_policy_next_victim(struct dm_eviction_policy *policy,
					     enum dm_victim_order order, uint64_t *index);
uint64_t dm_policy_evictable_pages(struct dm_eviction_policy *policy);
uint64_t dm_policy_evictable_bytes(struct dm_eviction_policy *policy);

/* These hold the lock of the page's file. */
void dm_policy_update(struct dm_page *page, bool evictable);
void dm_policy_note_use(struct dm_page *page, struct dm_range range);
void dm_policy_note_eviction(const struct dm_page *page);
