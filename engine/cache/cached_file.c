/* The life and state of a cached file, and the commands on it. */
#include "eviction/policy.h"

int dm_cache_init(struct dm_cache *cache)
{
	dm_throttle_init(&cache->throttle);
	cache->ceiling = UINT64_MAX;
	cache->policy = dm_policy_new(cache);
	return cache->policy ? 0 : -ENOMEM;
}

void dm_cache_free(struct dm_cache *cache)
{
	free(cache->policy);
}

void dm_cached_init(struct dm_cached_file *cached)
{
	pthread_cond_init(&cached->changed, NULL);
	cached->size = cached->source->size;
	cached->fresh = !cached->size;
}

void dm_cached_free(struct dm_cached_file *cached)
{
	uint64_t page;

	/* Pages are left only when the whole device is closed. */
	for (uint64_t i = 0; (page = dm_radix_next(&cached->pages, &i)); i++)
		free(dm_radix_pointer(page));
	dm_radix_clear(&cached->pages);
	dm_radix_clear(&cached->missed);
	dm_space_destroy(cached->space);
	pthread_cond_destroy(&cached->changed);
}

uint64_t dm_cached_allocated(const struct dm_cached_file *cached)
{
	uint64_t saved = cached->source->allocated;

	return dm_max(saved, dm_min(saved + cached->dirty_bytes, cached->size));
}

unsigned dm_cached_state_at(struct dm_cached_file *cached, uint64_t offset, uint64_t *until)
{
	uint64_t index = offset / cached->cache->page_size;
	const struct dm_page *page = dm_page_next(cached, &index, dm_span(offset, DM_SIZE_MAX));
	struct dm_range whole = page ? dm_page_range(page) : dm_span(DM_SIZE_MAX, 0);

	*until = whole.offset > offset ? whole.offset : dm_end(whole);
	if (!page || whole.offset > offset || !page->resident || page->overdrawn)
		return 0;
	if (!page->unsaved)
		return DM_RESIDENT;
	*until = dm_round_down(offset, DM_BLOCK) + DM_BLOCK;
	return DM_RESIDENT | (dm_block_flags(page, offset) & DM_BLOCK_UNSAVED ? DM_DIRTY : 0);
}

void dm_cached_end_overdraft(struct dm_cached_file *cached)
{
	struct dm_page *page;

	DM_LOCK(cached->lock);
	DM_FOR_PAGES(page, cached, DM_WHOLE) {
		if (!cached->overdrawn_pages || cached->held.soft)
			break;
		if (page->overdrawn && !page->users && !page->unsaved &&
		    dm_page_is_evictable(page)) {
			dm_page_drop(page, NULL);
		} else {
			dm_page_repay(page);
			dm_page_reconsider(page);
		}
	}
}

void dm_cached_reconsider(struct dm_cached_file *cached, struct dm_range range,
			  struct dm_holding held)
{
	struct dm_page *page;

	cached->held = held;
	if (held.writable && !cached->needs_scan && !cached->dirty_bytes)
		cached->dirty_since_ms = dm_clock_ms();
	dm_cached_set_needs_scan(cached, cached->needs_scan || held.writable);
	DM_FOR_PAGES(page, cached, range)
		dm_page_reconsider(page);
	dm_cached_account(cached);
}

struct dm_space *dm_cached_space(struct dm_cached_file *cached)
{
	if (!cached->held.any && dm_cached_size_space(cached, cached->size, true, NULL))
		return NULL;
	return cached->space;
}

void dm_cached_idle(struct dm_cached_file *cached)
{
	if (!cached->pages.root) {
		dm_space_destroy(DM_TAKE(cached->space));
		return;
	}
	dm_cached_size_space(cached, cached->size, true, NULL);
	dm_space_idle(cached->space);
}

int dm_cached_commit(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
		     struct dm_error *error)
{
	DM_LOCK_WRITEBACK(cached);
	return dm_cached_flush(cached, range, range, job, error);
}

int dm_cached_save(struct dm_cached_file *cached, struct dm_error *error)
{
	DM_LOCK_WRITEBACK(cached);
	int result = dm_cached_flush(cached, DM_WHOLE, DM_WHOLE, NULL, error);

	if (!result && cached->source->ops->seal)
		cached->source->ops->seal(cached->source);
	return result;
}

void dm_cached_discard(struct dm_cached_file *cached)
{
	struct dm_space *space;
	struct dm_page *page;

	pthread_mutex_lock(cached->lock);
	dm_cached_set_needs_scan(cached, false);
	space = DM_TAKE(cached->space);
	DM_FOR_PAGES(page, cached, DM_WHOLE)
		dm_page_forget(page);
	pthread_mutex_unlock(cached->lock);
	dm_space_destroy(space);
}

int dm_cached_evict(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
		    struct dm_error *error)
{
	struct dm_page *page;
	int result;

	cached->evictions++;
	/* First with readers and writers still at work; then once more, for what they changed. */
	result = dm_cached_commit(cached, range, job, error);
	if (result)
		return result;
	DM_LOCK_EXCLUSIVE(cached->io_lock);
	DM_LOCK_WRITEBACK(cached);
	result = dm_cached_flush(cached, DM_WHOLE, range, job, error);
	DM_LOCK(cached->lock);
	cached->first_misses = 0;
	DM_FOR_RESIDENT(page, cached, range) {
		if (result || page->unsaved || page->overdrawn || !dm_page_is_evictable(page))
			continue;
		result = dm_page_evict(page, error);
	}
	return result;
}
