/* Finding what has changed, and getting it safely to the store. */
#include "paging.h"

/* Small enough to be hashed while it is still in the processor's cache. */
#define SCAN_PIECE (256 * DM_KIB)
/* Between one and two of these are on their way to the disk, so the page cache stays small. */
#define WRITE_BEHIND (32 * DM_MIB)

static uint8_t flags_at(const struct dm_page *page, uint64_t offset)
{
	return page->blocks[(offset - dm_page_range(page).offset) / DM_BLOCK];
}

static void set_dirty(struct dm_paged *paged, struct dm_range range, unsigned clear)
{
	struct dm_page *page;

	DM_FOR_PAGES(page, paged, range)
		dm_page_mark(page, range, clear, DM_BLOCK_DIRTY);
	dm_paged_account(paged);
}

static int scan_piece(struct dm_paged *paged, struct dm_range piece, struct dm_error *error)
{
	/* A copy: a holder can punch a hole under a pointer, and touching that may be SIGBUS. */
	DM_AUTO_STAGING char *data = dm_staging_take();
	int result = data ? dm_space_read(paged->space, piece, data, error) : -ENOMEM;

	if (result)
		return result;
	DM_FOR_PIECES(block, piece, DM_BLOCK) {
		if (!dm_stored_differs(&paged->stored, block.offset / DM_BLOCK,
				       data + (block.offset - piece.offset), block.length))
			continue;
		DM_LOCK(dm_paged_lock(paged));
		/* A block that write() has made dirty has its time already. */
		if (!flags_at(dm_page_find(paged, block.offset / dm_page_size(paged)),
			      block.offset)) {
			paged->found_by_scans++;
			if (!paged->mtime_was_set)
				dm_node_touch(paged->file.node);
		}
		set_dirty(paged, block, 0);
	}
	return 0;
}

static struct timespec space_mtime(struct dm_paged *paged)
{
	struct stat status;

	return paged->space && !dm_space_stat(paged->space, &status) ? status.st_mtim
								     : (struct timespec){ 0 };
}

/* A block that is dirty already has no sum to differ from. But a mapping that writes it moves the
 * mtime of the space's file. Holds the node's lock. */
static void follow_space_mtime(struct dm_paged *paged)
{
	struct timespec mtime = space_mtime(paged);

	if (paged->unsaved_blocks && !paged->mtime_was_set &&
	    !dm_same_time(mtime, paged->space_mtime) && dm_earlier(paged->file.node->mtime, mtime))
		dm_node_touch(paged->file.node);
	paged->space_mtime = mtime;
}

static bool begin_scan(struct dm_paged *paged, struct dm_range range)
{
	DM_LOCK(dm_paged_lock(paged));
	paged->scanning = paged->needs_scan;
	if (paged->scanning)
		follow_space_mtime(paged);
	/* A hold that begins or ends from here on asks for another scan. */
	if (paged->scanning && range.length >= paged->file.size)
		dm_paged_set_needs_scan(paged, paged->file.writing_holders);
	return paged->scanning;
}

static void end_scan(struct dm_paged *paged, struct dm_range range, int result)
{
	struct dm_page *page;

	DM_LOCK(dm_paged_lock(paged));
	paged->scanning = false;
	paged->scan_failed = result && result != -ECANCELED && result != -EINTR;
	dm_paged_set_needs_scan(paged, paged->needs_scan || result);
	paged->mtime_was_set &= result || range.length < paged->file.size;
	paged->file.times_drift &= paged->needs_scan;
	if (!paged->needs_scan)
		DM_FOR_PAGES(page, paged, DM_WHOLE)
			dm_page_reconsider(page);
	dm_paged_account(paged);
}

int dm_paged_scan(struct dm_paged *paged, struct dm_range range, struct dm_job *job,
		  struct dm_error *error)
{
	int result = 0;

	range = dm_clip(dm_widen(range, DM_BLOCK), paged->file.size);
	if (!begin_scan(paged, range))
		return 0;
	DM_FOR_PIECES(piece, range, dm_min(SCAN_PIECE, dm_page_size(paged))) {
		result = dm_job_check(job, error);
		if (!result && dm_paged_is_resident(paged, piece.offset))
			result = scan_piece(paged, piece, error);
		if (result)
			break;
	}
	end_scan(paged, range, result);
	return result;
}

/* Holds the node's lock. */
static uint64_t first_dirty(struct dm_paged *paged, struct dm_range range)
{
	struct dm_page *page;

	DM_FOR_PAGES(page, paged, range) {
		struct dm_range part = dm_overlap(range, dm_page_range(page));

		if (page->unsaved)
			DM_FOR_PIECES(block, part, DM_BLOCK)
				if (flags_at(page, block.offset) & DM_BLOCK_DIRTY)
					return block.offset;
	}
	return dm_end(range);
}

/* Takes the next run of dirty blocks that fits the staging buffer, and marks it as being written.
 */
static struct dm_range take_run(struct dm_paged *paged, struct dm_range range)
{
	struct dm_range run = { 0 };
	struct dm_range most;

	DM_LOCK(dm_paged_lock(paged));
	if (!paged->unsaved_blocks)
		return run;
	run.offset = first_dirty(paged, range);
	most = dm_first_piece(dm_clip(dm_span(run.offset, dm_end(range)), paged->file.size),
			      DM_STAGING_SIZE);
	DM_FOR_PIECES(block, most, DM_BLOCK) {
		struct dm_page *page = dm_page_find(paged, block.offset / dm_page_size(paged));

		if (!page || !(flags_at(page, block.offset) & DM_BLOCK_DIRTY))
			break;
		dm_page_mark(page, block, DM_BLOCK_DIRTY, DM_BLOCK_WRITING);
		run.length += block.length;
	}
	return run;
}

/* Writers carry on meanwhile, so what is hashed and written is one private copy. */
static int write_run(struct dm_paged *paged, struct dm_range run, struct dm_error *error)
{
	DM_AUTO_STAGING void *copy = dm_staging_take();
	int result = copy ? dm_space_read(paged->space, run, copy, error) : -ENOMEM;

	result = result ?: dm_stored_write(&paged->stored, run, copy, error);
	/* A descriptor can go stale while its file is well. The data then stays dirty. */
	if (result == -ESTALE && dm_stored_check(&paged->stored) == -ESTALE)
		result = dm_stored_write_conflict(&paged->stored, run, copy, paged->file.size,
						  error);
	if (result) {
		DM_LOCK(dm_paged_lock(paged));
		set_dirty(paged, run, DM_BLOCK_WRITING);
	}
	return result;
}

static void finish(struct dm_paged *paged, struct dm_range written, int sync_result)
{
	struct dm_page *page;
	unsigned next;

	DM_LOCK(dm_paged_lock(paged));
	next = sync_result ? DM_BLOCK_DIRTY : paged->stored.source.stale ? DM_BLOCK_PARKED : 0;
	DM_FOR_PAGES(page, paged, written) {
		struct dm_range part = dm_overlap(written, dm_page_range(page));

		DM_FOR_PIECES(block, part, DM_BLOCK)
			if (flags_at(page, block.offset) & DM_BLOCK_WRITING)
				dm_page_mark(page, block, DM_BLOCK_WRITING, next);
	}
	/* The kernel reports a failed sync once, and may have dropped the data. */
	if (sync_result && paged->wrote_through)
		paged->file.lost_write = sync_result;
	paged->wrote_through = false;
	dm_paged_account(paged);
}

int dm_paged_write_back(struct dm_paged *paged, struct dm_range range, struct dm_job *job,
			struct dm_error *error)
{
	struct dm_range written = { 0 };
	uint64_t since_mark = 0;
	uint64_t cached_from = 0;
	uint64_t mark = 0;
	int sync_result;
	int result;

	range = dm_widen(range, DM_BLOCK);
	while (!(result = dm_job_check(job, error))) {
		struct dm_range run = take_run(paged, range);

		if (!run.length || (result = write_run(paged, run, error)))
			break;
		written = dm_span(written.length ? written.offset : run.offset, dm_end(run));
		range = dm_span(dm_round_up(dm_end(run), DM_BLOCK), dm_end(range));
		dm_job_advance(job, run.length);
		since_mark += run.length;
		if (since_mark < WRITE_BEHIND)
			continue;
		if (mark)
			dm_stored_let_go(&paged->stored,
					 dm_span(dm_max(cached_from, written.offset), mark));
		cached_from = mark;
		mark = dm_end(run);
		since_mark = 0;
	}
	sync_result = dm_stored_sync(&paged->stored, written, result ? NULL : error);
	finish(paged, written, sync_result);
	return result ?: sync_result;
}

void dm_paged_set_needs_scan(struct dm_paged *paged, bool needs_scan)
{
	bool awaited =
		(needs_scan || paged->scanning) && !paged->scan_failed && !paged->file.holders;

	if (needs_scan && !paged->needs_scan && !paged->scanning)
		paged->space_mtime = space_mtime(paged);
	paged->needs_scan = needs_scan;
	dm_paged_device(paged)->cache.rescans += (unsigned)awaited - paged->scan_awaited;
	paged->scan_awaited = awaited;
	if (needs_scan)
		dm_flusher_watch(&paged->file);
}
