/* read() and write() on a paged file. When no page can be had, they go through to the store. */
#include "paging.h"

#include <dm/pin.h>

/* Whether the store may serve a piece whose page could not be loaded. After -EIO it may well: the
 * damage can lie in another block. */
static bool may_go_through(int result)
{
	return result == -ENOSPC || result == -EIO || result == -ESTALE;
}

static int fill_on_demand(struct dm_page *page, struct dm_range write, const void *data,
			  struct dm_error *error)
{
	struct dm_device *device = dm_paged_device(page->paged);
	int result;

	device->stats.misses++;
	dm_throttle_begin_demand(&device->cache.throttle);
	result =
		dm_page_fill(page, DM_RECLAIM(device, DM_RECLAIM_NOWAIT, NULL), write, data, error);
	dm_throttle_end_demand(&device->cache.throttle);
	return result;
}

static int read_through(struct dm_paged *paged, struct dm_range range, char *data,
			struct dm_error *error)
{
	DM_AUTO_STAGING char *staging = dm_staging_take();

	if (!staging)
		return -ENOMEM;
	DM_FOR_PIECES(piece, range, DM_STAGING_SIZE) {
		struct dm_range blocks = dm_widen(piece, DM_BLOCK);
		int result = dm_stored_read(&paged->stored, blocks, staging, error);

		if (result)
			return result;
		memcpy(data + (piece.offset - range.offset),
		       staging + (piece.offset - blocks.offset), piece.length);
	}
	return 0;
}

/* Whether the device has lost the page, and the store has the same bytes. */
static bool is_recoverable(const struct dm_page *page)
{
	struct dm_paged *paged = page->paged;

	DM_LOCK(dm_paged_lock(paged));
	return dm_memory_has_failed(dm_paged_device(paged)->memory) && !page->unsaved &&
	       !page->parked && !paged->needs_scan && !paged->scanning;
}

static int read_piece(struct dm_paged *paged, struct dm_range piece, char *data,
		      struct dm_error *error)
{
	DM_AUTO_PAGE struct dm_page *page = NULL;
	int result = dm_page_take(paged, piece.offset / dm_page_size(paged), &page, error);

	if (result)
		return result;
	if (page->resident)
		dm_paged_device(paged)->stats.hits++;
	else
		result = fill_on_demand(page, dm_span(0, 0), NULL, error);
	if (result)
		return may_go_through(result) ? read_through(paged, piece, data, error) : result;
	pthread_mutex_lock(dm_paged_lock(paged));
	dm_cache_note_use(page, piece);
	pthread_mutex_unlock(dm_paged_lock(paged));
	result = dm_space_read(paged->space, piece, data, error);
	return result && is_recoverable(page) ? read_through(paged, piece, data, error) : result;
}

int dm_paged_read(struct dm_file *file, struct dm_range range, void *data, struct dm_error *error)
{
	struct dm_paged *paged = dm_paged_from(file);

	DM_FOR_PIECES(piece, range, dm_page_size(paged)) {
		int result = read_piece(paged, piece, (char *)data + (piece.offset - range.offset),
					error);

		if (result)
			return result;
	}
	return 0;
}

/* Puts the pages of `range` in use, if they are all resident. */
static bool borrow(struct dm_paged *paged, struct dm_range range)
{
	struct dm_page *page;

	DM_LOCK(dm_paged_lock(paged));
	DM_FOR_PIECES(piece, range, dm_page_size(paged)) {
		page = dm_page_find(paged, piece.offset / dm_page_size(paged));
		if (!page || !page->resident)
			return false;
	}
	DM_FOR_PAGES(page, paged, range)
		page->users++;
	return true;
}

struct loan {
	struct dm_device *device;
	uint64_t pages;
	dm_sink *sink;
	void *context;
};

/* Counts once the back end has agreed to lend, and before the reader can look at the counters. */
static void count_and_pass_on(void *context, const void *data, size_t size)
{
	const struct loan *loan = context;

	loan->device->stats.hits += loan->pages;
	loan->sink(loan->context, data, size);
}

bool dm_paged_lend(struct dm_file *file, struct dm_range range, dm_sink *sink, void *context)
{
	struct dm_paged *paged = dm_paged_from(file);
	uint64_t pages = dm_widen(range, dm_page_size(paged)).length / dm_page_size(paged);
	struct loan loan = { dm_paged_device(paged), pages, sink, context };
	struct dm_page *page;
	bool lent;

	if (!borrow(paged, range))
		return false;
	lent = dm_space_lend(paged->space, range, count_and_pass_on, &loan);
	DM_LOCK(dm_paged_lock(paged));
	DM_FOR_PAGES(page, paged, range) {
		if (lent)
			dm_cache_note_use(page, dm_overlap(range, dm_page_range(page)));
		page->users--;
	}
	return lent;
}

/* Holds the node's lock. */
static void note_write(struct dm_paged *paged, struct dm_range range)
{
	paged->file.size = dm_max(paged->file.size, dm_end(range));
	paged->changed_ms = dm_clock_ms();
	dm_node_modified(paged->file.node);
	dm_paged_account(paged);
}

/* Reads the block at one edge of a write, unless the write replaces all of it. */
static int read_edge(struct dm_paged *paged, struct dm_range write, uint64_t offset, char *into,
		     struct dm_error *error)
{
	struct dm_range block = { offset, DM_BLOCK };
	struct dm_range existing = dm_clip(block, paged->file.size);

	if (dm_overlap(existing, write).length < existing.length)
		return dm_stored_read(&paged->stored, block, into, error);
	memset(into, 0, DM_BLOCK);
	return 0;
}

/* The store takes whole blocks, so that each has its checksum. */
static int write_blocks(struct dm_paged *paged, struct dm_range piece, const char *data,
			char *staging, struct dm_error *error)
{
	struct dm_range blocks = dm_widen(piece, DM_BLOCK);
	uint64_t last = blocks.length - DM_BLOCK;
	int result = read_edge(paged, piece, blocks.offset, staging, error);

	if (!result && last)
		result = read_edge(paged, piece, blocks.offset + last, staging + last, error);
	if (result)
		return result;
	memcpy(staging + (piece.offset - blocks.offset), data, piece.length);
	pthread_mutex_lock(dm_paged_lock(paged));
	dm_node_modified(paged->file.node);
	blocks = dm_clip(blocks, dm_max(paged->file.size, dm_end(piece)));
	pthread_mutex_unlock(dm_paged_lock(paged));
	result = dm_stored_write(&paged->stored, blocks, staging, error);
	DM_LOCK(dm_paged_lock(paged));
	/* After a failure too, since part may have been written. */
	paged->file.size = dm_max(paged->file.size, paged->stored.source.size);
	paged->changed_ms = dm_clock_ms();
	dm_paged_account(paged);
	return result;
}

static int write_through(struct dm_paged *paged, struct dm_range range, const char *data,
			 struct dm_error *error)
{
	DM_TAKE_TURN(paged);
	DM_AUTO_STAGING char *staging = dm_staging_take();

	if (!staging)
		return -ENOMEM;
	paged->wrote_through = true;
	DM_FOR_PIECES(piece, range, DM_STAGING_SIZE) {
		int result = write_blocks(paged, piece, data + (piece.offset - range.offset),
					  staging, error);

		if (result)
			return result;
	}
	return 0;
}

/* Gives -EAGAIN if a resident page lacks the memory to grow. */
static int try_write(struct dm_paged *paged, struct dm_range piece, const char *data,
		     struct dm_error *error)
{
	DM_AUTO_PAGE struct dm_page *page = NULL;
	int result = dm_page_take(paged, piece.offset / dm_page_size(paged), &page, error);
	bool grows;

	if (result)
		return result;
	if (page->resident) {
		dm_paged_device(paged)->stats.hits++;
		result = dm_space_write(paged->space, piece, data, error);
		if (result)
			return result == -ENOSPC ? -EAGAIN : result;
	} else if ((result = fill_on_demand(page, piece, data, error))) {
		return may_go_through(result) ? write_through(paged, piece, data, error) : result;
	}
	/* Only now: write-back may copy the block at any moment, and must come back for this. */
	DM_LOCK(dm_paged_lock(paged));
	grows = dm_end(piece) > paged->file.size;
	dm_page_mark(page, piece, 0, DM_BLOCK_DIRTY);
	dm_cache_note_use(page, piece);
	note_write(paged, piece);
	if (grows)
		dm_page_reconsider(page);
	return 0;
}

/* A page that was pinned before the file grew may need memory that there is no way to get. The
 * write matters more than the pin. */
static bool give_up_pin(struct dm_paged *paged, struct dm_range piece)
{
	struct dm_range page = dm_widen(piece, dm_page_size(paged));
	struct dm_error note;
	bool unpinned;

	pthread_mutex_lock(dm_paged_lock(paged));
	unpinned = !paged->file.holders && dm_ranges_overlap(&paged->file.pins, page) &&
		   !dm_pins_remove(&paged->file, page);
	pthread_mutex_unlock(dm_paged_lock(paged));
	if (unpinned) {
		dm_explain(&note, "the device is full, so a page that grew is no longer pinned");
		dm_report_node(paged->file.node, geteuid(), "pin", -ENOSPC, &note);
	}
	return unpinned;
}

static int write_piece(struct dm_paged *paged, struct dm_range piece, const char *data,
		       struct dm_error *error)
{
	struct dm_reclaim reclaim = dm_paged_reclaim(paged, DM_RECLAIM_ALL);
	int result;

	/* At worst this very page is our victim or someone else's, and the next try goes through.
	 */
	while ((result = try_write(paged, piece, data, error)) == -EAGAIN)
		if (dm_reclaim(&reclaim, error) && dm_paged_is_resident(paged, piece.offset) &&
		    !give_up_pin(paged, piece))
			return -ENOSPC;
	return result;
}

int dm_paged_write(struct dm_file *file, struct dm_range range, const void *data,
		   struct dm_error *error)
{
	struct dm_paged *paged = dm_paged_from(file);
	uint64_t old_size = file->size;
	bool grows = dm_end(range) > old_size;
	int result = 0;

	if (grows)
		result = dm_stored_check_size(&paged->stored, dm_end(range), error)
				 ?: dm_paged_begin_growth(paged, dm_end(range), error);
	DM_FOR_PIECES(piece, range, dm_page_size(paged)) {
		if (result)
			break;
		result = write_piece(paged, piece,
				     (const char *)data + (piece.offset - range.offset), error);
	}
	if (grows)
		dm_paged_end_growth(paged, old_size);
	return result;
}
