/* The page table of a cached file. */
#include "eviction/policy.h"

struct dm_page *dm_page_await(struct dm_cached_file *cached, uint64_t index)
{
	struct dm_page *page;

	while ((page = dm_page_at(cached, index * cached->cache->page_size)) && page->leaving)
		pthread_cond_wait(&cached->changed, cached->lock);
	return page;
}

struct dm_page *dm_page_next(const struct dm_cached_file *cached, uint64_t *index,
			     struct dm_range range)
{
	struct dm_page *page = dm_radix_pointer(dm_radix_next(&cached->pages, index));

	return page && dm_overlap(dm_page_range(page), range).length ? page : NULL;
}

bool dm_page_is_evictable(const struct dm_page *page)
{
	struct dm_cached_file *cached = page->cached;

	return (cached->held.soft || (!page->parked && !cached->needs_scan && !cached->scanning)) &&
	       !cached->owner->is_reserved(cached, dm_page_range(page));
}

void dm_page_reconsider(struct dm_page *page)
{
	dm_policy_update(page, page->resident && !page->overdrawn && dm_page_is_evictable(page));
}

void dm_page_set_resident(struct dm_page *page)
{
	page->cached->resident_pages += !page->resident;
	page->resident = true;
	dm_page_reconsider(page);
	pthread_cond_broadcast(&page->cached->changed);
}

void dm_page_mark(struct dm_page *page, struct dm_range range, unsigned clear, unsigned set)
{
	struct dm_range whole = dm_page_range(page);
	struct dm_range blocks = dm_widen(dm_overlap(range, whole), DM_BLOCK);

	page->cached->unsaved_blocks -= page->unsaved;
	DM_FOR_PIECES(block, blocks, DM_BLOCK) {
		uint8_t *flags = &page->blocks[(block.offset - whole.offset) / DM_BLOCK];

		page->unsaved -= (*flags & DM_BLOCK_UNSAVED) != 0;
		*flags = (uint8_t)((*flags & ~clear) | set);
		page->unsaved += (*flags & DM_BLOCK_UNSAVED) != 0;
	}
	page->cached->unsaved_blocks += page->unsaved;
	if (set & DM_BLOCK_PARKED) {
		page->parked = true;
		dm_page_reconsider(page);
	}
}

void dm_cached_set_dirty(struct dm_cached_file *cached, struct dm_range range, unsigned clear)
{
	struct dm_page *page;

	DM_FOR_RESIDENT(page, cached, range)
		dm_page_mark(page, range, clear, DM_BLOCK_DIRTY);
	dm_cached_account(cached);
}

void dm_page_forget(struct dm_page *page)
{
	struct dm_cached_file *cached = page->cached;

	dm_page_repay(page);
	dm_policy_update(page, false);
	cached->resident_pages -= page->resident;
	cached->unsaved_blocks -= page->unsaved;
	dm_radix_set(&cached->pages, page->index, 0);
	free(page);
	dm_cached_account(cached);
	pthread_cond_broadcast(&cached->changed);
}

/* The page keeps its place in the policy's queue, so that a search for room waits for its memory
 * instead of missing it. Overdraft, too, is repaid only once that is free. */
int dm_page_drop(struct dm_page *page, struct dm_error *error)
{
	struct dm_cached_file *cached = page->cached;
	uint32_t overdrawn = page->overdrawn;
	int result;

	page->resident = false;
	page->leaving = true;
	page->overdrawn = 0;
	cached->resident_pages--;
	cached->overdrawn_pages -= overdrawn != 0;
	pthread_mutex_unlock(cached->lock);
	result = dm_space_release(cached->space, dm_page_range(page), error);
	pthread_mutex_lock(cached->lock);
	page->leaving = false;
	dm_memory_repay(cached->cache->memory, overdrawn);
	if (result)
		dm_page_set_resident(page);
	else
		dm_page_forget(page);
	return result;
}

void dm_page_set_overdrawn(struct dm_page *page)
{
	page->overdrawn = (uint32_t)dm_page_weight(page);
	page->cached->overdrawn_pages++;
	dm_page_reconsider(page);
}

void dm_page_repay(struct dm_page *page)
{
	if (!page->overdrawn)
		return;
	dm_memory_repay(page->cached->cache->memory, page->overdrawn);
	page->overdrawn = 0;
	page->cached->overdrawn_pages--;
}

int dm_page_evict(struct dm_page *page, struct dm_error *error)
{
	struct dm_cache *cache = page->cached->cache;
	int result = 0;

	if (page->cached->held.soft) {
		dm_memory_overdraw(cache->memory, dm_page_weight(page));
		dm_page_set_overdrawn(page);
	} else {
		result = dm_page_drop(page, error);
	}
	cache->stats.evictions += !result;
	return result;
}

uint64_t dm_cached_resident_bytes(const struct dm_cached_file *cached)
{
	const struct dm_page *last = dm_page_at(cached, cached->size - 1);
	uint64_t bytes =
		(cached->resident_pages - cached->overdrawn_pages) * cached->cache->page_size;

	if (last && last->resident && !last->overdrawn)
		bytes -= dm_end(dm_page_range(last)) - cached->size;
	return dm_min(bytes, cached->size);
}

static uint64_t dirty_bytes(const struct dm_cached_file *cached)
{
	uint64_t size = cached->size;
	const struct dm_page *last = cached->unsaved_blocks ? dm_page_at(cached, size - 1) : NULL;
	uint64_t bytes = cached->unsaved_blocks * DM_BLOCK;

	if (last && dm_block_flags(last, size - 1) & DM_BLOCK_UNSAVED)
		bytes -= dm_round_up(size, DM_BLOCK) - size;
	return bytes;
}

void dm_cached_account(struct dm_cached_file *cached)
{
	uint64_t dirty = dirty_bytes(cached);

	if (dirty && !cached->dirty_bytes && !cached->held.writable)
		cached->dirty_since_ms = dm_clock_ms();
	if (dirty != cached->dirty_bytes)
		cached->cache->stats.dirty += dirty - cached->dirty_bytes;
	cached->dirty_bytes = dirty;
	cached->source->has_changes = dirty || cached->needs_scan;
	cached->owner->update(cached);
}

int dm_cached_size_space(struct dm_cached_file *cached, uint64_t size, bool exactly,
			 struct dm_error *error)
{
	int result = 0;

	if (!cached->space) {
		result = dm_space_create(cached->cache->memory, &cached->space, error);
		cached->space_size = 0;
	}
	if (result || size == cached->space_size || (size < cached->space_size && !exactly))
		return result;
	result = dm_space_resize(cached->space, size, error);
	if (!result)
		cached->space_size = size;
	return result;
}

static struct dm_page *claim(struct dm_cached_file *cached, uint64_t index)
{
	struct dm_page *page = calloc(1, sizeof(*page) + cached->cache->page_size / DM_BLOCK);

	if (!page || dm_radix_set(&cached->pages, index, (uintptr_t)page)) {
		free(page);
		return NULL;
	}
	page->cached = cached;
	page->index = index;
	dm_cached_account(cached);
	return page;
}

bool dm_cached_is_resident(struct dm_cached_file *cached, uint64_t offset)
{
	const struct dm_page *page;

	DM_LOCK(cached->lock);
	page = dm_page_at(cached, offset);
	return page && page->resident;
}

int dm_page_take(struct dm_cached_file *cached, uint64_t offset, struct dm_page **taken,
		 struct dm_error *error)
{
	struct dm_page *page;

	DM_LOCK(cached->lock);
	while ((page = dm_page_at(cached, offset)) && !page->resident)
		pthread_cond_wait(&cached->changed, cached->lock);
	if (!page) {
		int result = dm_cached_size_space(cached, cached->size, false, error);

		page = result ? NULL : claim(cached, offset / cached->cache->page_size);
		if (!page)
			return result ?: -ENOMEM;
	}
	page->users++;
	*taken = page;
	return 0;
}

void dm_page_put(struct dm_page **taken)
{
	struct dm_page *page = DM_TAKE(*taken);
	struct dm_cached_file *cached = page ? page->cached : NULL;

	if (!page)
		return;
	DM_LOCK(cached->lock);
	page->users--;
	if (!page->resident)
		dm_page_forget(page);
}
