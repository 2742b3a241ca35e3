/* Changing the size of a cached file, and its holes. */
#include "page.h"

static bool is_held(struct dm_cached_file *cached)
{
	DM_LOCK(cached->lock);
	return cached->held.any;
}

static int extend_space(struct dm_cached_file *cached, uint64_t size, struct dm_error *error)
{
	uint64_t page_size = cached->cache->page_size;

	DM_LOCK(cached->lock);
	/* Ahead of the data, so that a file made by appending gets large pages. `idle` trims it. */
	if (size > page_size)
		size = dm_min(dm_round_up(size, page_size), DM_SIZE_MAX);
	return dm_cached_size_space(cached, size, false, error);
}

static bool is_softly_held(struct dm_cached_file *cached)
{
	DM_LOCK(cached->lock);
	return cached->held.soft &&
	       !cached->owner->is_reserved(cached, dm_span(cached->size, DM_SIZE_MAX));
}

static int grow_on_overdraft(struct dm_cached_file *cached, struct dm_range added,
			     struct dm_error *error)
{
	struct dm_memory *memory = cached->cache->memory;
	uint64_t bytes = dm_widen(added, cached->cache->page_size).length;
	int result = 0;

	if (memory->overdraft + bytes > memory->overdraft_limit)
		return dm_fail(
			error, ENOSPC,
			"until its direct readers close it, it must fit in device memory and "
			"overdraft_limit (%s)",
			DM_HUMAN(memory->overdraft_limit));
	dm_memory_overdraw(memory, bytes);
	pthread_mutex_lock(cached->lock);
	cached->prepaid += bytes;
	pthread_mutex_unlock(cached->lock);
	DM_FOR_PIECES(piece, added, cached->cache->page_size)
		result = result
				 ?: dm_reclaim_populate(
					    DM_RECLAIM(cached->cache, DM_RECLAIM_ALL, NULL),
					    cached->space, piece, error);
	return result;
}

/* Passes the overdraft that was taken for `added` on to its pages. */
static void assign_prepaid(struct dm_cached_file *cached, struct dm_range added)
{
	struct dm_page *page;

	DM_LOCK(cached->lock);
	DM_FOR_PAGES(page, cached, added) {
		if (!page->resident || page->overdrawn || cached->prepaid < dm_page_weight(page) ||
		    !dm_page_is_evictable(page))
			continue;
		dm_page_set_overdrawn(page);
		cached->prepaid -= page->overdrawn;
	}
	dm_memory_repay(cached->cache->memory, cached->prepaid);
	cached->prepaid = 0;
}

/* Others see a held file's space as the file itself, so all of it must be there, and its size must
 * grow only with the data. */
int dm_cached_begin_growth(struct dm_cached_file *cached, uint64_t size, struct dm_error *error)
{
	int result;

	if (!is_held(cached))
		return extend_space(cached, size, error);
	result = dm_reclaim_populate(DM_RECLAIM(cached->cache, DM_RECLAIM_ALL, NULL), cached->space,
				     dm_span(cached->size, size), error);
	if (result == -ENOSPC && is_softly_held(cached))
		return grow_on_overdraft(cached, dm_span(cached->size, size), error);
	if (result == -ENOSPC)
		return dm_error_prefix(error, result, "a held file must fit in device memory");
	return result;
}

void dm_cached_end_growth(struct dm_cached_file *cached, uint64_t old_size)
{
	struct dm_range added = dm_span(old_size, cached->size);

	if (!is_held(cached))
		return;
	pthread_mutex_lock(cached->lock);
	cached->space_size = dm_max(cached->space_size, cached->size);
	pthread_mutex_unlock(cached->lock);
	DM_FOR_PIECES(piece, added, cached->cache->page_size) {
		DM_AUTO_PAGE struct dm_page *page = NULL;

		if (!dm_page_take(cached, piece.offset, &page, NULL) && !page->resident)
			dm_page_fill(page, DM_RECLAIM(cached->cache, DM_RECLAIM_ALL, NULL),
				     dm_span(0, 0), NULL, NULL);
	}
	assign_prepaid(cached, added);
}

/* Holds the file's lock. */
static bool keeps_memory(const struct dm_page *page)
{
	return page->cached->held.soft || !dm_page_is_evictable(page);
}

/* Forgets the changes in a range of whole blocks, and drops the pages that lie wholly in it. Holds
 * the file's lock, but not while a page is dropped. */
static int forget_range(struct dm_cached_file *cached, struct dm_range range, bool all_pages,
			struct dm_error *error)
{
	struct dm_page *page;
	int result = 0;

	DM_FOR_RESIDENT(page, cached, range) {
		struct dm_range whole = dm_page_range(page);

		dm_page_mark(page, range, DM_BLOCK_UNSAVED, 0);
		if (dm_overlap(whole, range).length == whole.length &&
		    (all_pages || !keeps_memory(page)))
			result = dm_page_drop(page, error) ?: result;
	}
	return result;
}

static int resize(struct dm_cached_file *cached, uint64_t size, struct dm_error *error)
{
	struct dm_range tail = dm_span(dm_round_up(size, DM_BLOCK), DM_SIZE_MAX + 1);
	struct dm_page *last;
	int result, resized;
	uint64_t before;

	DM_LOCK_WRITEBACK(cached);
	before = cached->source->size;
	result = DM_SOURCE_CALL(cached->source, resize, size, error);
	if (result && (before == size || cached->source->size != size))
		return result;
	DM_LOCK(cached->lock);
	result = forget_range(cached, tail, true, error) ?: result;
	/* This may write zeros to the device. Without the I/O lock, others can only evict. */
	if (cached->space && size != cached->space_size) {
		pthread_mutex_unlock(cached->lock);
		resized = dm_space_resize(cached->space, size, error);
		pthread_mutex_lock(cached->lock);
		cached->space_size = resized ? cached->space_size : size;
		result = resized ?: result;
	}
	cached->fresh |= size < cached->size || !size;
	cached->size = size;
	last = dm_page_at(cached, size);
	if (last && last->overdrawn > dm_page_weight(last)) {
		dm_memory_repay(cached->cache->memory, last->overdrawn - dm_page_weight(last));
		last->overdrawn = (uint32_t)dm_page_weight(last);
	}
	cached->changed_ms = dm_clock_ms();
	dm_cached_account(cached);
	return result;
}

int dm_cached_resize(struct dm_cached_file *cached, uint64_t size, struct dm_error *error)
{
	uint64_t old_size = cached->size;
	int result = 0;

	if (size > old_size && is_held(cached))
		result = dm_cached_begin_growth(cached, size, error);
	result = result ?: resize(cached, size, error);
	dm_cached_end_growth(cached, old_size);
	return result;
}

int dm_cached_allocate(struct dm_cached_file *cached, struct dm_range range, bool keep_size,
		       struct dm_error *error)
{
	struct dm_lease *locked = dm_lease_take(&cached->writeback, DM_LOCK_WRITEBACK);
	int result = DM_SOURCE_CALL(cached->source, allocate, range, error);

	dm_lease_release(locked);
	if (result || keep_size || dm_end(range) <= cached->size)
		return result;
	return dm_cached_resize(cached, dm_end(range), error);
}

/* Not const: DMA drivers pin even what they only read for writing. */
static char zeros[DM_BLOCK];

static int write_zeros(struct dm_cached_file *cached, struct dm_range range, struct dm_error *error)
{
	int result = 0;

	range = dm_clip(range, cached->size);
	DM_FOR_PIECES(piece, range, DM_BLOCK)
		if ((result = dm_cached_write(cached, piece, zeros, error)))
			break;
	return result;
}

/* Zeroes a page's part of a hole. A page that is pinned or held keeps its memory. Holds the file's
 * lock, but not while it writes to the device. */
static int zero_part(struct dm_page *page, struct dm_range part, struct dm_error *error)
{
	struct dm_cached_file *cached = page->cached;
	bool keeps = keeps_memory(page);
	int result = 0;

	/* So that a scan does not write the hole back as data. */
	if (keeps && cached->source->ops->note_zeros)
		cached->source->ops->note_zeros(cached->source, part);
	page->users++;
	pthread_mutex_unlock(cached->lock);
	DM_FOR_PIECES(piece, part, keeps ? DM_BLOCK : cached->cache->page_size)
		/* The end of a page that was pinned before the file grew may have no memory. */
		if (!keeps || dm_space_write(cached->space, piece, zeros, NULL))
			result = dm_space_release(cached->space, piece, error) ?: result;
	pthread_mutex_lock(cached->lock);
	page->users--;
	return result;
}

static int punch_blocks(struct dm_cached_file *cached, struct dm_range hole, struct dm_error *error)
{
	struct dm_page *page;
	int result = 0;

	DM_LOCK_WRITEBACK(cached);
	/* The source learns of growth from the last dirty block, and that may be about to go. */
	if (dm_end(hole) >= cached->size)
		result = DM_SOURCE_CALL(cached->source, resize, cached->size, error);
	result = result ?: DM_SOURCE_CALL(cached->source, punch, hole, error);
	DM_LOCK(cached->lock);
	/* The source may have lost part of the range all the same. */
	if (result && result != -EOPNOTSUPP && result != -ESTALE)
		dm_cached_set_dirty(cached, dm_clip(hole, cached->size), 0);
	if (result)
		return result;
	result = forget_range(cached, hole, false, error);
	DM_FOR_RESIDENT(page, cached, hole) {
		struct dm_range part = dm_clip(dm_overlap(hole, dm_page_range(page)), cached->size);

		result = zero_part(page, part, error) ?: result;
	}
	/* What the device could not zero is no longer what the source has. */
	if (result)
		dm_cached_set_dirty(cached, dm_clip(hole, cached->size), 0);
	cached->changed_ms = dm_clock_ms();
	dm_cached_account(cached);
	return result;
}

int dm_cached_punch(struct dm_cached_file *cached, struct dm_range range, struct dm_error *error)
{
	struct dm_range hole;
	int result;

	/* Past the end there are only zeros, so the last page can go whole. */
	if (dm_end(range) >= cached->size)
		range = dm_span(range.offset, dm_round_up(dm_end(range), cached->cache->page_size));
	hole = dm_clip(dm_narrow(range, DM_BLOCK), DM_SIZE_MAX);
	if (!hole.length)
		return write_zeros(cached, range, error);
	result = punch_blocks(cached, hole, error);
	if (result == -EOPNOTSUPP || result == -ESTALE)
		return write_zeros(cached, range, error);
	return result ?: write_zeros(cached, dm_span(range.offset, hole.offset), error)
		      ?: write_zeros(cached, dm_span(dm_end(hole), dm_end(range)), error);
}

int dm_cached_extend(struct dm_cached_file *cached, uint64_t size)
{
	struct dm_page *last = dm_page_await(cached, cached->size / cached->cache->page_size);
	int result = last ? dm_page_drop(last, NULL) : 0;

	if (!result)
		cached->size = size;
	dm_cached_account(cached);
	return result;
}

/* The space grows only with the data, since holders may read to its end at any moment. */
static int append_from_source(struct dm_cached_file *cached, struct dm_range piece)
{
	struct dm_range blocks = dm_span(dm_round_down(piece.offset, DM_BLOCK), dm_end(piece));
	DM_AUTO_PAGE struct dm_page *page = NULL;
	int result = dm_page_take(cached, piece.offset, &page, NULL);
	DM_AUTO_STAGING char *data = result ? NULL : dm_staging_take();

	if (!data)
		return result ?: -ENOMEM;
	result = DM_SOURCE_CALL(cached->source, read, blocks, data, NULL)
			 ?: dm_space_write(cached->space, piece,
					   data + (piece.offset - blocks.offset), NULL);
	if (result)
		return result;
	DM_LOCK(cached->lock);
	cached->size = cached->space_size = dm_end(piece);
	dm_page_set_resident(page);
	dm_cached_account(cached);
	return 0;
}

int dm_cached_load_growth(struct dm_cached_file *cached, uint64_t size, struct dm_error *error)
{
	struct dm_range added = dm_span(cached->size, size);
	int result = dm_cached_begin_growth(cached, size, error);

	DM_FOR_PIECES(piece, added, dm_min(DM_STAGING_SIZE, cached->cache->page_size))
		result = result ?: append_from_source(cached, piece);
	assign_prepaid(cached, added);
	return result;
}

/* The first offset in `rest` that is in a block newer than the source's; or is not. */
static uint64_t seek_newer(struct dm_cached_file *cached, struct dm_range rest, bool newer)
{
	uint64_t offset = rest.offset;
	struct dm_page *page;

	DM_LOCK(cached->lock);
	if (cached->held.writable || cached->needs_scan || cached->source->stale)
		return newer ? offset : DM_SIZE_MAX;
	DM_FOR_PAGES(page, cached, rest) {
		struct dm_range part = dm_overlap(rest, dm_page_range(page));

		if (!newer && part.offset > offset)
			break;
		DM_FOR_PIECES(block, part, DM_BLOCK)
			if ((dm_block_flags(page, block.offset) != 0) == newer)
				return block.offset;
		offset = dm_end(part);
	}
	return newer ? DM_SIZE_MAX : offset;
}

uint64_t dm_cached_seek(struct dm_cached_file *cached, uint64_t offset, bool hole)
{
	/* With the write-back lock, no block moves from memory to the source between the two looks.
	 */
	DM_LOCK_WRITEBACK(cached);
	if (!hole) {
		uint64_t found = DM_SOURCE_CALL(cached->source, seek, offset, false);

		return dm_min(found, seek_newer(cached, dm_span(offset, found), true));
	}
	while (offset < cached->size) {
		uint64_t found = DM_SOURCE_CALL(cached->source, seek, offset, true);

		offset = seek_newer(cached, dm_span(found, cached->size), false);
		if (offset == found)
			break;
	}
	return offset;
}
