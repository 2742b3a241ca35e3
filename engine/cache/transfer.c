/* read() and write() on a cached file. When no page can be had, they go through to the source. */
#include "eviction/policy.h"

/* Whether the source may serve a piece whose page could not be loaded. After -EIO it may well: the
 * damage can lie in another block. */
static bool may_go_through(int result)
{
	return result == -ENOSPC || result == -EIO || result == -ESTALE;
}

static int fill_on_demand(struct dm_page *page, struct dm_range write, const void *data,
			  struct dm_error *error)
{
	struct dm_cache *cache = page->cached->cache;
	int result;

	cache->stats.misses++;
	dm_throttle_begin_demand(&cache->throttle);
	result = dm_page_fill(page, DM_RECLAIM(cache, DM_RECLAIM_NOWAIT, NULL), write, data, error);
	dm_throttle_end_demand(&cache->throttle);
	return result;
}

static int read_through(struct dm_cached_file *cached, struct dm_range range, char *data,
			struct dm_error *error)
{
	DM_AUTO_STAGING char *staging = dm_staging_take();

	if (!staging)
		return -ENOMEM;
	DM_FOR_PIECES(piece, range, DM_STAGING_SIZE) {
		struct dm_range blocks = dm_widen(piece, DM_BLOCK);
		int result = DM_SOURCE_CALL(cached->source, read, blocks, staging, error);

		if (result)
			return result;
		memcpy(data + (piece.offset - range.offset),
		       staging + (piece.offset - blocks.offset), piece.length);
	}
	return 0;
}

static int read_at_random(struct dm_cached_file *cached, struct dm_range piece, char *data,
			  struct dm_error *error)
{
	int result;

	cached->cache->stats.misses++;
	dm_throttle_begin_demand(&cached->cache->throttle);
	result = read_through(cached, piece, data, error);
	dm_throttle_end_demand(&cached->cache->throttle);
	return result;
}

/* Whether the device has lost the page, and the source has the same bytes. */
static bool is_recoverable(const struct dm_page *page)
{
	struct dm_cached_file *cached = page->cached;

	DM_LOCK(cached->lock);
	return dm_memory_has_failed(cached->cache->memory) && !page->unsaved && !page->parked &&
	       !cached->needs_scan && !cached->scanning;
}

static int read_piece(struct dm_cached_file *cached, struct dm_range piece, char *data,
		      struct dm_error *error)
{
	DM_AUTO_PAGE struct dm_page *page = NULL;
	int result = dm_page_take(cached, piece.offset, &page, error);

	if (result)
		return result;
	if (!page->resident && !dm_page_admit(page, piece))
		return read_at_random(cached, piece, data, error);
	if (page->resident)
		cached->cache->stats.hits++;
	else
		result = fill_on_demand(page, dm_span(0, 0), NULL, error);
	if (result)
		return may_go_through(result) ? read_through(cached, piece, data, error) : result;
	pthread_mutex_lock(cached->lock);
	dm_policy_note_use(page, piece);
	pthread_mutex_unlock(cached->lock);
	result = dm_space_read(cached->space, piece, data, error);
	return result && is_recoverable(page) ? read_through(cached, piece, data, error) : result;
}

int dm_cached_read(struct dm_cached_file *cached, struct dm_range range, void *data,
		   struct dm_error *error)
{
	DM_FOR_PIECES(piece, range, cached->cache->page_size) {
		int result = read_piece(cached, piece, (char *)data + (piece.offset - range.offset),
					error);

		if (result)
			return result;
	}
	return 0;
}

/* Puts the pages of `range` in use, if they are all resident. */
static bool borrow(struct dm_cached_file *cached, struct dm_range range)
{
	struct dm_page *page;

	DM_LOCK(cached->lock);
	DM_FOR_PIECES(piece, range, cached->cache->page_size) {
		page = dm_page_at(cached, piece.offset);
		if (!page || !page->resident)
			return false;
	}
	DM_FOR_PAGES(page, cached, range)
		page->users++;
	return true;
}

struct loan {
	struct dm_cache *cache;
	uint64_t pages;
	dm_sink *sink;
	void *context;
};

/* Counts once the back end has agreed to lend, and before the reader can look at the counters. */
static void count_and_pass_on(void *context, const void *data, size_t size)
{
	const struct loan *loan = context;

	loan->cache->stats.hits += loan->pages;
	loan->sink(loan->context, data, size);
}

bool dm_cached_lend(struct dm_cached_file *cached, struct dm_range range, dm_sink *sink,
		    void *context)
{
	uint64_t pages =
		dm_widen(range, cached->cache->page_size).length / cached->cache->page_size;
	struct loan loan = { cached->cache, pages, sink, context };
	struct dm_page *page;
	bool lent;

	if (!borrow(cached, range))
		return false;
	lent = dm_space_lend(cached->space, range, count_and_pass_on, &loan);
	DM_LOCK(cached->lock);
	DM_FOR_PAGES(page, cached, range) {
		if (lent)
			dm_policy_note_use(page, dm_overlap(range, dm_page_range(page)));
		page->users--;
	}
	return lent;
}

/* Reads the block at one edge of a write, unless the write replaces all of it. */
static int read_edge(struct dm_cached_file *cached, struct dm_range write, uint64_t offset,
		     char *into, struct dm_error *error)
{
	struct dm_range block = { offset, DM_BLOCK };
	struct dm_range existing = dm_clip(block, cached->size);

	if (dm_overlap(existing, write).length < existing.length)
		return DM_SOURCE_CALL(cached->source, read, block, into, error);
	memset(into, 0, DM_BLOCK);
	return 0;
}

/* The source takes whole blocks, so that each has its checksum. */
static int write_blocks(struct dm_cached_file *cached, struct dm_range piece, const char *data,
			char *staging, struct dm_error *error)
{
	struct dm_range blocks = dm_widen(piece, DM_BLOCK);
	uint64_t last = blocks.length - DM_BLOCK;
	int result = read_edge(cached, piece, blocks.offset, staging, error);

	if (!result && last)
		result = read_edge(cached, piece, blocks.offset + last, staging + last, error);
	if (result)
		return result;
	memcpy(staging + (piece.offset - blocks.offset), data, piece.length);
	pthread_mutex_lock(cached->lock);
	cached->owner->modified(cached);
	blocks = dm_clip(blocks, dm_max(cached->size, dm_end(piece)));
	pthread_mutex_unlock(cached->lock);
	result = DM_SOURCE_CALL(cached->source, write, blocks, staging, error);
	DM_LOCK(cached->lock);
	/* After a failure too, since part may have been written. */
	cached->size = dm_max(cached->size, cached->source->size);
	cached->changed_ms = dm_clock_ms();
	dm_cached_account(cached);
	return result;
}

static int write_through(struct dm_cached_file *cached, struct dm_range range, const char *data,
			 struct dm_error *error)
{
	DM_LOCK_WRITEBACK(cached);
	DM_AUTO_STAGING char *staging = dm_staging_take();

	if (!staging)
		return -ENOMEM;
	cached->wrote_through = true;
	DM_FOR_PIECES(piece, range, DM_STAGING_SIZE) {
		int result = write_blocks(cached, piece, data + (piece.offset - range.offset),
					  staging, error);

		if (result)
			return result;
	}
	return 0;
}

/* Gives -EAGAIN if a resident page lacks the memory to grow. */
static int try_write(struct dm_cached_file *cached, struct dm_range piece, const char *data,
		     struct dm_error *error)
{
	DM_AUTO_PAGE struct dm_page *page = NULL;
	int result = dm_page_take(cached, piece.offset, &page, error);
	bool grows;

	if (result)
		return result;
	if (page->resident) {
		cached->cache->stats.hits++;
		result = dm_space_write(cached->space, piece, data, error);
		if (result)
			return result == -ENOSPC ? -EAGAIN : result;
	} else if ((result = fill_on_demand(page, piece, data, error))) {
		return may_go_through(result) ? write_through(cached, piece, data, error) : result;
	}
	/* Only now: write-back may copy the block at any moment, and must come back for this. */
	DM_LOCK(cached->lock);
	grows = dm_end(piece) > cached->size;
	dm_page_mark(page, piece, 0, DM_BLOCK_DIRTY);
	dm_policy_note_use(page, piece);
	cached->size = dm_max(cached->size, dm_end(piece));
	cached->changed_ms = dm_clock_ms();
	cached->owner->modified(cached);
	dm_cached_account(cached);
	if (grows)
		dm_page_reconsider(page);
	return 0;
}

static int write_piece(struct dm_cached_file *cached, struct dm_range piece, const char *data,
		       struct dm_error *error)
{
	DM_AUTO_RECLAIM struct dm_reclaim reclaim = DM_RECLAIM(cached->cache, DM_RECLAIM_ALL, NULL);
	int result;

	/* At worst this very page is our victim or someone else's, and the next try goes through.
	 */
	while ((result = try_write(cached, piece, data, error)) == -EAGAIN)
		if (dm_reclaim(&reclaim, error) && dm_cached_is_resident(cached, piece.offset) &&
		    !cached->owner->give_up_pin(cached, dm_widen(piece, cached->cache->page_size)))
			return -ENOSPC;
	return result;
}

int dm_cached_write(struct dm_cached_file *cached, struct dm_range range, const void *data,
		    struct dm_error *error)
{
	uint64_t old_size = cached->size;
	bool grows = dm_end(range) > old_size;
	int result = 0;

	if (grows)
		result = DM_SOURCE_CALL(cached->source, check_size, dm_end(range), error)
				 ?: dm_cached_begin_growth(cached, dm_end(range), error);
	DM_FOR_PIECES(piece, range, cached->cache->page_size) {
		if (result)
			break;
		result = write_piece(cached, piece,
				     (const char *)data + (piece.offset - range.offset), error);
	}
	if (grows)
		dm_cached_end_growth(cached, old_size);
	return result;
}
