/* The reclaimer: see reclaim.h. */
#include "policy.h"

/* A victim's dirty neighbours go with it, so that one sync pays for many evictions. */
#define WRITE_BACK_SPAN (32 * DM_MIB)
#define NOWAIT_TRIES 256
/* Others may take the room that one has made, which on a small device is all of it. */
#define SPARE_EVICTIONS 256
#define MOST_FAILED_WRITES 2
/* Pauses of 1 ms. Pages that other commands are loading are in no queue yet. */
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
	struct dm_cache *cache;
	unsigned flags;
	const struct dm_page *wanted;
	bool saw_io, saw_use; /* in the last sweep */
	unsigned failed_writes;
	struct dm_error failure;
};

static enum verdict evict_if_clean(struct search *search, struct dm_cached_file *cached,
				   uint64_t index)
{
	struct dm_page *page;

	DM_LOCK(cached->lock);
	page = dm_page_await(cached, index);
	/* Someone else has made the room. */
	if (!page || page->overdrawn)
		return EVICTED;
	if (!dm_page_is_evictable(page))
		return UNEVICTABLE;
	if (!page->resident || (page->users && !cached->held.soft))
		return IN_USE;
	if (page->unsaved && !cached->held.soft)
		return DIRTY;
	dm_policy_note_eviction(page);
	return dm_page_evict(page, &search->failure) ? UNEVICTABLE : EVICTED;
}

static enum verdict write_and_evict(struct search *search, struct dm_cached_file *cached,
				    uint64_t index)
{
	struct dm_range span = { index * cached->cache->page_size,
				 dm_max(WRITE_BACK_SPAN, cached->cache->page_size) };
	DM_AUTO_LEASE struct dm_lease *locked = dm_lease_try(&cached->writeback, DM_LOCK_WRITEBACK);
	enum verdict verdict;
	int result;

	if (!locked)
		return IN_IO;
	search->cache->hurry = true;
	result = dm_cached_write_back(cached, span, NULL, &search->failure);
	if (result) {
		search->failed_writes++;
		cached->owner->name_error(cached, result, &search->failure);
	}
	verdict = evict_if_clean(search, cached, index);
	search->cache->stats.dirty_evictions += verdict == EVICTED;
	/* A writer has made it dirty again. */
	return verdict == DIRTY && !result ? IN_USE : verdict;
}

/* A file that fits is likely to be read on to its end. Of models that are used in turn, each would
 * otherwise evict what it is about to read. */
static bool is_ahead(const struct search *search, const struct dm_cached_file *cached,
		     uint64_t index)
{
	return search->wanted && search->wanted->cached == cached &&
	       index > search->wanted->index && cached->size <= search->cache->memory->capacity;
}

static enum verdict try_next_page(struct search *search, enum dm_victim_order order)
{
	uint64_t index = 0;
	struct dm_cached_file *cached = dm_policy_next_victim(search->cache->policy, order, &index);
	enum verdict verdict;

	if (!cached || !cached->owner->use(cached))
		return cached ? IN_IO : UNEVICTABLE;
	verdict = order != DM_SECOND_PASS && is_ahead(search, cached, index)
			  ? UNEVICTABLE
			  : evict_if_clean(search, cached, index);
	if (verdict == DIRTY && search->flags & DM_EVICT_DIRTY &&
	    search->failed_writes < MOST_FAILED_WRITES)
		verdict = write_and_evict(search, cached, index);
	cached->owner->unuse(cached);
	return verdict;
}

static bool sweep(struct search *search)
{
	enum dm_victim_order order = search->flags & DM_EVICT_WAIT ? DM_FOR_COMMAND : DM_FOR_MISS;
	uint64_t tries;

	search->saw_use = search->cache->optional_loads;
	search->saw_io = search->cache->rescans;
	tries = dm_policy_evictable_pages(search->cache->policy);
	if (!(search->flags & DM_EVICT_WAIT))
		tries = dm_min(tries, NOWAIT_TRIES);
	for (uint64_t i = 0; i < 2 * tries; i++) {
		enum verdict verdict = try_next_page(search, i < tries ? order : DM_SECOND_PASS);

		if (verdict == EVICTED)
			return true;
		search->saw_io |= verdict == IN_IO;
		search->saw_use |= verdict == IN_USE;
	}
	return false;
}

static int explain_full(const struct search *search, struct dm_error *error)
{
	struct dm_cache *cache = search->cache;
	struct dm_unevictable fixed;

	if (!error)
		return -ENOSPC;
	if (search->failure.text[0])
		return dm_error_from(error, -ENOSPC, "the device is full, and cannot evict ",
				     &search->failure);
	fixed = cache->unevictable(cache);
	if (dm_memory_explain_driver_full(cache->memory, error))
		return dm_error_prefix(error, -ENOSPC,
				       "nothing more can be evicted (%s is pinned and %s held)",
				       DM_HUMAN(fixed.pinned), DM_HUMAN(fixed.held));
	return dm_fail(error, ENOSPC,
		       "the device (%s) is full, and nothing more can be evicted: %s is "
		       "pinned and %s held%s",
		       DM_HUMAN(cache->memory->capacity), DM_HUMAN(fixed.pinned),
		       DM_HUMAN(fixed.held),
		       cache->mirrors ? "; its mirrors go only with evict or rm" : "");
}

static void claim_room(struct dm_reclaim *reclaim)
{
	if (reclaim->claims || !(reclaim->flags & DM_EVICT_WAIT))
		return;
	reclaim->claims = true;
	reclaim->cache->claims++;
}

void dm_reclaim_end(struct dm_reclaim *reclaim)
{
	if (reclaim->claims)
		reclaim->cache->claims--;
}

static int64_t free_room(struct dm_cache *cache)
{
	return (int64_t)(cache->memory->capacity - dm_memory_used(cache->memory));
}

/* Write-back and scans are waited for as long as they run, like any other I/O, and not once they
 * have failed. Every other wait has a limit. */
static int evict_page(struct dm_reclaim *reclaim, struct dm_error *error)
{
	struct search search = { .cache = reclaim->cache,
				 .flags = reclaim->flags,
				 .wanted = reclaim->page };
	int64_t least_room = INT64_MAX;

	for (; !sweep(&search); dm_sleep_ms(1)) {
		unsigned most = search.saw_use ? PAUSES_FOR_USERS : PAUSES_FOR_LOADS;
		int result = dm_job_check(reclaim->job, error);
		int64_t room = free_room(reclaim->cache);

		if (result)
			return result;
		/* As after a removal. Under the claim, nobody else can use that room. */
		if (room > least_room)
			break;
		least_room = room;
		if (!(reclaim->flags & DM_EVICT_WAIT) ||
		    (!search.saw_io && reclaim->pauses++ >= most))
			return explain_full(&search, error);
		claim_room(reclaim);
	}
	reclaim->pauses = 0;
	return 0;
}

/* Evicting may never free a whole granule: a pinned page may lie in each, and others fill the gaps
 * again. */
static bool may_evict_page(struct dm_reclaim *reclaim)
{
	struct dm_cache *cache = reclaim->cache;
	uint64_t pages = cache->memory->capacity / cache->page_size;

	if (!cache->has_pages || !(reclaim->flags & DM_EVICT_CLEAN))
		return false;
	if (!reclaim->most_evictions) {
		reclaim->found = dm_policy_evictable_pages(cache->policy);
		reclaim->most_evictions = 2 * (reclaim->found + pages) + SPARE_EVICTIONS;
	}
	if (reclaim->evicted >= reclaim->found)
		claim_room(reclaim);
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
	if (reclaim->cache->evict_mirror(reclaim)) {
		reclaim->evicted = 0;
		return 0;
	}
	/* They are before a refusal, though. */
	reclaim->pauses = 0;
	return waited_earlier ? 0 : result;
}

int dm_reclaim_settle(struct dm_reclaim reclaim, struct dm_error *error)
{
	int result;

	while ((result = dm_memory_settle(reclaim.cache->memory)) == -EBUSY &&
	       !(result = dm_reclaim(&reclaim, error)))
		;
	dm_reclaim_end(&reclaim);
	return result;
}

int dm_reclaim_populate(struct dm_reclaim reclaim, struct dm_space *space, struct dm_range range,
			struct dm_error *error)
{
	int result = dm_reclaim_settle(reclaim, error);

	if (result)
		return result;
	do
		result = dm_space_populate(space, range, error);
	while (result == -ENOSPC && range.length <= reclaim.cache->memory->capacity &&
	       !(result = dm_reclaim(&reclaim, error)));
	dm_reclaim_end(&reclaim);
	if (!result && !reclaim.evicted)
		dm_reclaim_headroom(reclaim.cache, false);
	return result;
}

/* At most: a page with one dirty block counts for the rest. */
static uint64_t clean_bytes(struct dm_cache *cache)
{
	uint64_t evictable = dm_policy_evictable_bytes(cache->policy);

	return evictable - dm_min(evictable, cache->stats.dirty);
}

static uint64_t working_set(const struct dm_cache *cache)
{
	return dm_max(dm_min(WORKING_SET, cache->memory->capacity / WORKING_SHARE),
		      WORKING_PAGES * cache->page_size);
}

static bool is_over_ceiling(struct dm_cache *cache)
{
	return cache->ceiling != UINT64_MAX && dm_memory_used(cache->memory) > cache->ceiling;
}

void dm_reclaim_headroom(struct dm_cache *cache, bool is_idle)
{
	struct dm_reclaim reclaim = DM_RECLAIM(cache, DM_EVICT_CLEAN, NULL);
	uint64_t spared = is_idle ? 0 : working_set(cache);

	/* Several at once would each evict for the same excess. */
	if (!is_over_ceiling(cache) || atomic_exchange(&cache->trimming, true))
		return;
	reclaim.most_evictions = dm_policy_evictable_pages(cache->policy);
	while (is_over_ceiling(cache) && clean_bytes(cache) > spared && !dm_reclaim(&reclaim, NULL))
		;
	cache->trimming = false;
}
