#include "paging.h"

#include <dm/rights.h>

/* A victim's dirty neighbours go with it, so that one sync pays for many evictions. */
#define WRITE_BACK_SPAN (32 * DM_MIB)
#define NOWAIT_TRIES 256
/* Others may take the room that one has made, which on a small device is all of it. */
#define SPARE_EVICTIONS 256
#define MOST_FAILED_WRITES 2
/* Pauses of 1 ms. Pages that others are loading are in no queue yet. */
#define PAUSES_FOR_LOADS 20
/* Not for ever: the user of a page may be the caller. */
#define PAUSES_FOR_USERS 3000
/* What trimming leaves to readers, so that no page is evicted between its load and its read. */
#define WORKING_SET (256 * DM_MIB)
#define WORKING_PAGES 4
#define WORKING_SHARE 2

enum verdict {
	EVICTED,
	DIRTY,
	IN_USE,
	IN_IO, /* someone else is writing its file back */
	UNEVICTABLE
};

/* The search for one page to evict. */
struct search {
	struct dm_device *device;
	unsigned flags;
	bool saw_io, saw_use; /* in the last sweep */
	unsigned failed_writes;
	struct dm_error failure;
};

static enum verdict evict_if_clean(struct search *search, struct dm_paged *paged, uint64_t index)
{
	struct dm_page *page;

	DM_LOCK(dm_paged_lock(paged));
	page = dm_page_find(paged, index);
	/* Someone else has made the room. */
	if (!page)
		return EVICTED;
	if (!dm_page_is_evictable(page))
		return UNEVICTABLE;
	if (page->users)
		return IN_USE;
	if (page->unsaved)
		return DIRTY;
	dm_cache_note_eviction(page);
	if (dm_page_drop(page, &search->failure))
		return UNEVICTABLE;
	search->device->stats.evictions++;
	return EVICTED;
}

static enum verdict write_and_evict(struct search *search, struct dm_paged *paged, uint64_t index)
{
	struct dm_range span = { index * dm_page_size(paged),
				 dm_max(WRITE_BACK_SPAN, dm_page_size(paged)) };
	DM_AUTO_TURN struct dm_paged *turn = dm_paged_take_turn(paged, false);
	enum verdict verdict;
	int result;

	if (!turn)
		return IN_IO;
	search->device->flusher.hurry = true;
	result = dm_paged_write_back(paged, span, NULL, &search->failure);
	if (result) {
		search->failed_writes++;
		dm_node_error(paged->file.node, result, &search->failure);
	}
	verdict = evict_if_clean(search, paged, index);
	search->device->stats.dirty_evictions += verdict == EVICTED;
	/* A writer has made it dirty again. */
	return verdict == DIRTY && !result ? IN_USE : verdict;
}

static enum verdict try_next_page(struct search *search, bool main_first)
{
	uint64_t index = 0;
	DM_AUTO_NODE struct dm_node *node =
		dm_cache_next_victim(&search->device->cache, main_first, &index);
	DM_AUTO_USE struct dm_file *file = node ? dm_file_use(node->file) : NULL;
	enum verdict verdict;

	if (!file)
		return node ? IN_IO : UNEVICTABLE;
	verdict = evict_if_clean(search, dm_paged_from(file), index);
	if (verdict == DIRTY && search->flags & DM_EVICT_DIRTY &&
	    search->failed_writes < MOST_FAILED_WRITES)
		verdict = write_and_evict(search, dm_paged_from(file), index);
	return verdict;
}

/* Tries the queues in their order; then the main one, in case probation is stuck. */
static bool sweep(struct search *search)
{
	uint64_t tries;

	search->saw_use = false;
	search->saw_io = search->device->cache.rescans;
	tries = dm_cache_evictable_pages(&search->device->cache);
	if (!(search->flags & DM_EVICT_WAIT))
		tries = dm_min(tries, NOWAIT_TRIES);
	for (uint64_t i = 0; i < 2 * tries; i++) {
		enum verdict verdict = try_next_page(search, i >= tries);

		if (verdict == EVICTED)
			return true;
		search->saw_io |= verdict == IN_IO;
		search->saw_use |= verdict == IN_USE;
	}
	return false;
}

static int explain_full(const struct search *search, struct dm_error *error)
{
	struct dm_device *device = search->device;

	if (!error)
		return -ENOSPC;
	if (search->failure.text[0])
		return dm_error_from(error, -ENOSPC, "the device is full, and cannot evict ",
				     &search->failure);
	if (dm_memory_explain_driver_full(device->memory, error))
		return dm_error_prefix(
			error, -ENOSPC, "nothing more can be evicted (%s is pinned and %s held)",
			DM_HUMAN(device->pins.pinned), DM_HUMAN(dm_holds_bytes(device)));
	return dm_fail(error, ENOSPC,
		       "the device (%s) is full, and nothing more can be evicted: %s is "
		       "pinned and %s held%s",
		       DM_HUMAN(device->memory->capacity), DM_HUMAN(device->pins.pinned),
		       DM_HUMAN(dm_holds_bytes(device)),
		       device->cache.mirrors ? "; its mirrors go only with evict or rm" : "");
}

/* Write-back and scans are waited for as long as they run, like any other I/O, and not once they
 * have failed. Every other wait has a limit. */
static int evict_page(struct dm_reclaim *reclaim, struct dm_error *error)
{
	struct search search = { .device = reclaim->device, .flags = reclaim->flags };

	for (; !sweep(&search); dm_sleep_ms(1)) {
		unsigned most = search.saw_use ? PAUSES_FOR_USERS : PAUSES_FOR_LOADS;
		int result = dm_job_check(reclaim->job, error);

		if (result)
			return result;
		if (!(reclaim->flags & DM_EVICT_WAIT) ||
		    (!search.saw_io && reclaim->pauses++ >= most))
			return explain_full(&search, error);
	}
	reclaim->pauses = 0;
	return 0;
}

/* Evicting may never free a whole granule: a pinned page may lie in each, and readers fill the gaps
 * again. */
static bool may_evict_page(struct dm_reclaim *reclaim)
{
	struct dm_device *device = reclaim->device;
	uint64_t pages = device->memory->capacity / device->config.page_size;

	if (!device->store || !(reclaim->flags & DM_EVICT_CLEAN))
		return false;
	if (!reclaim->most_evictions)
		reclaim->most_evictions =
			2 * (dm_cache_evictable_pages(&device->cache) + pages) + SPARE_EVICTIONS;
	return reclaim->evicted++ < reclaim->most_evictions;
}

int dm_reclaim(struct dm_reclaim *reclaim, struct dm_error *error)
{
	/* Between one mirror and the next, pages are not waited for again. */
	bool waited_earlier = reclaim->pauses;
	int result = dm_job_check(reclaim->job, error);

	if (result)
		return result;
	result = may_evict_page(reclaim) ? evict_page(reclaim, error) : -ENOSPC;
	if (result != -ENOSPC || !(reclaim->flags & DM_EVICT_MIRRORS))
		return result;
	if (reclaim->device->cache.evict_mirror(reclaim)) {
		reclaim->evicted = 0;
		return 0;
	}
	/* They are before a refusal, though. */
	reclaim->pauses = 0;
	return waited_earlier ? 0 : result;
}

int dm_reclaim_populate(struct dm_reclaim reclaim, struct dm_space *space, struct dm_range range,
			struct dm_error *error)
{
	int result;

	do
		result = dm_space_populate(space, range, error);
	while (result == -ENOSPC && range.length <= reclaim.device->memory->capacity &&
	       !(result = dm_reclaim(&reclaim, error)));
	if (!result && !reclaim.evicted)
		dm_reclaim_headroom(reclaim.device, false);
	return result;
}

/* At most: a page with one dirty block counts for the rest. */
static uint64_t clean_bytes(struct dm_device *device)
{
	uint64_t evictable = dm_cache_evictable_bytes(&device->cache);

	return evictable - dm_min(evictable, device->stats.dirty);
}

static uint64_t working_set(const struct dm_device *device)
{
	return dm_max(dm_min(WORKING_SET, device->memory->capacity / WORKING_SHARE),
		      WORKING_PAGES * device->config.page_size);
}

static bool is_over_ceiling(struct dm_device *device)
{
	return device->cache.ceiling != UINT64_MAX &&
	       dm_memory_used(device->memory) > device->cache.ceiling;
}

void dm_reclaim_headroom(struct dm_device *device, bool is_idle)
{
	struct dm_reclaim reclaim = DM_RECLAIM(device, DM_EVICT_CLEAN, NULL);
	uint64_t spared = is_idle ? 0 : working_set(device);

	/* Several at once would each evict for the same excess. */
	if (!is_over_ceiling(device) || atomic_exchange(&device->cache.trimming, true))
		return;
	reclaim.most_evictions = dm_cache_evictable_pages(&device->cache);
	while (is_over_ceiling(device) && clean_bytes(device) > spared &&
	       !dm_reclaim(&reclaim, NULL))
		;
	device->cache.trimming = false;
}
