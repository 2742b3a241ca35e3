/* Getting dirty blocks safely to the source: by command, and on the timer. */
#include "page.h"

/* Between one and two of these are on their way to the disk, so the page cache stays small. */
#define WRITE_BEHIND (32 * DM_MIB)
#define RETRY_MS 10000
/* A file with a writable direct open is scanned this often, or as often as this rate allows. */
#define QUICKEST_SCAN_MS 500
#define SCANNED_PER_MS (256 * DM_KIB)

/* Holds the file's lock. */
static uint64_t first_dirty(struct dm_cached_file *cached, struct dm_range range)
{
	struct dm_page *page;

	DM_FOR_PAGES(page, cached, range) {
		struct dm_range part = dm_overlap(range, dm_page_range(page));

		if (page->unsaved)
			DM_FOR_PIECES(block, part, DM_BLOCK)
				if (dm_block_flags(page, block.offset) & DM_BLOCK_DIRTY)
					return block.offset;
	}
	return dm_end(range);
}

/* Takes the next run of dirty blocks that fits the staging buffer, and marks it as being written.
 */
static struct dm_range take_run(struct dm_cached_file *cached, struct dm_range range)
{
	struct dm_range run = { 0 };
	struct dm_range most;

	DM_LOCK(cached->lock);
	if (!cached->unsaved_blocks)
		return run;
	run.offset = first_dirty(cached, range);
	most = dm_first_piece(dm_clip(dm_span(run.offset, dm_end(range)), cached->size),
			      DM_STAGING_SIZE);
	DM_FOR_PIECES(block, most, DM_BLOCK) {
		struct dm_page *page = dm_page_at(cached, block.offset);

		if (!page || !(dm_block_flags(page, block.offset) & DM_BLOCK_DIRTY))
			break;
		dm_page_mark(page, block, DM_BLOCK_DIRTY, DM_BLOCK_WRITING);
		run.length += block.length;
	}
	return run;
}

/* Writers carry on meanwhile, so what is hashed and written is one private copy. */
static int write_run(struct dm_cached_file *cached, struct dm_range run, struct dm_error *error)
{
	DM_AUTO_STAGING void *copy = dm_staging_take();
	int result = copy ? dm_space_read(cached->space, run, copy, error) : -ENOMEM;

	result = result ?: DM_SOURCE_CALL(cached->source, write, run, copy, error);
	/* A descriptor can go stale while its file is well. The data then stays dirty. */
	if (result == -ESTALE && DM_SOURCE_CALL(cached->source, revalidate) == -ESTALE)
		result = DM_SOURCE_CALL(cached->source, write_conflict, run, copy, cached->size,
					error);
	if (result) {
		DM_LOCK(cached->lock);
		dm_cached_set_dirty(cached, run, DM_BLOCK_WRITING);
	}
	return result;
}

static void finish(struct dm_cached_file *cached, struct dm_range written, int sync_result)
{
	struct dm_page *page;
	unsigned next;

	DM_LOCK(cached->lock);
	next = sync_result ? DM_BLOCK_DIRTY : cached->source->stale ? DM_BLOCK_PARKED : 0;
	DM_FOR_PAGES(page, cached, written) {
		struct dm_range part = dm_overlap(written, dm_page_range(page));

		DM_FOR_PIECES(block, part, DM_BLOCK)
			if (dm_block_flags(page, block.offset) & DM_BLOCK_WRITING)
				dm_page_mark(page, block, DM_BLOCK_WRITING, next);
	}
	/* The kernel reports a failed sync once, and may have dropped the data. */
	if (sync_result && cached->wrote_through)
		cached->lost_write = sync_result;
	cached->wrote_through = false;
	dm_cached_account(cached);
}

int dm_cached_write_back(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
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
		struct dm_range run = take_run(cached, range);

		if (!run.length || (result = write_run(cached, run, error)))
			break;
		written = dm_span(written.length ? written.offset : run.offset, dm_end(run));
		range = dm_span(dm_round_up(dm_end(run), DM_BLOCK), dm_end(range));
		dm_job_advance(job, run.length);
		since_mark += run.length;
		if (since_mark < WRITE_BEHIND)
			continue;
		if (mark)
			DM_SOURCE_CALL(cached->source, write_behind,
				       dm_span(dm_max(cached_from, written.offset), mark));
		cached_from = mark;
		mark = dm_end(run);
		since_mark = 0;
	}
	sync_result = DM_SOURCE_CALL(cached->source, sync, written, result ? NULL : error);
	finish(cached, written, sync_result);
	return result ?: sync_result;
}

/* A remote store may not keep a file that we removed. Its data then stays dirty, and nobody is owed
 * it. */
static int unless_removed(struct dm_cached_file *cached, int result)
{
	return result == -ESTALE && DM_SOURCE_CALL(cached->source, was_removed) ? 0 : result;
}

/* The source grows only with the blocks that are written. So a range that ends in a gap, left by a
 * write past the end, takes in the next dirty block. */
static struct dm_range across_gap(struct dm_cached_file *cached, struct dm_range range)
{
	uint64_t last = dm_round_down(dm_end(range) - 1, DM_BLOCK);
	uint64_t next;

	DM_LOCK(cached->lock);
	if (!range.length || dm_end(range) >= cached->size || dm_end(range) <= cached->source->size)
		return range;
	next = first_dirty(cached, dm_span(last, cached->size));
	return next < cached->size ? dm_span(range.offset, dm_max(dm_end(range), next + 1)) : range;
}

int dm_cached_flush(struct dm_cached_file *cached, struct dm_range scanned, struct dm_range written,
		    struct dm_job *job, struct dm_error *error)
{
	int result = dm_cached_scan(cached, scanned, job, error);

	return result
		       ?: unless_removed(cached,
					 dm_cached_write_back(cached, across_gap(cached, written),
							      job, error));
}

static void end_streaming(struct dm_cached_file *cached, int result)
{
	pthread_mutex_lock(cached->lock);
	cached->streaming = false;
	if (result)
		cached->stream_retry_ms = dm_clock_ms() + RETRY_MS;
	pthread_mutex_unlock(cached->lock);
	cached->owner->unuse(cached);
}

/* After a failure the data stays dirty, for the close or a sync to report. */
static void stream(void *argument)
{
	struct dm_cached_file *cached = argument;
	struct dm_lease *locked = dm_lease_take(&cached->writeback, DM_LOCK_WRITEBACK);
	int result = dm_cached_write_back(cached, dm_span(0, dm_round_down(cached->size, DM_BLOCK)),
					  NULL, NULL);

	dm_lease_release(locked);
	end_streaming(cached, result);
}

static bool begin_streaming(struct dm_cached_file *cached)
{
	DM_LOCK(cached->lock);
	if (!cached->fresh || cached->streaming || cached->dirty_bytes < WRITE_BEHIND ||
	    !cached->cache->commit_interval_ms || dm_clock_ms() < cached->stream_retry_ms)
		return false;
	return cached->streaming = true;
}

void dm_cached_note_append(struct dm_cached_file *cached)
{
	int result;

	if (!begin_streaming(cached))
		return;
	cached->owner->get(cached);
	cached->owner->use(cached);
	if ((result = dm_task_start(stream, cached)))
		end_streaming(cached, result);
}

/* Holds the file's lock, as do the next three. */
static bool write_back_is_due(struct dm_cached_file *cached, uint64_t now_ms, bool scan_often,
			      bool hurry)
{
	uint64_t interval_ms = cached->cache->commit_interval_ms;

	if (!interval_ms)
		return false;
	if (cached->dirty_bytes && hurry)
		return true;
	if (scan_often)
		interval_ms = dm_min(interval_ms,
				     dm_max(QUICKEST_SCAN_MS, cached->size / SCANNED_PER_MS));
	/* Looking for changes means reading all of it, which is not done unasked across a bus. */
	return (cached->dirty_bytes || (cached->needs_scan && cached->cache->memory->is_host)) &&
	       now_ms >= cached->dirty_since_ms + interval_ms;
}

static bool seal_is_wanted(struct dm_cached_file *cached)
{
	return !cached->dirty_bytes && DM_SOURCE_CALL(cached->source, is_unsealed);
}

static bool seal_is_due(struct dm_cached_file *cached, uint64_t now_ms)
{
	return seal_is_wanted(cached) && now_ms >= cached->changed_ms + DM_QUIET_MS;
}

enum dm_due dm_cached_background_due(struct dm_cached_file *cached, uint64_t now_ms,
				     struct dm_writeback_pace pace)
{
	cached->urgent &= cached->dirty_bytes || cached->needs_scan || cached->scanning;
	if (write_back_is_due(cached, now_ms, pace.scan_often, false))
		return DM_DUE_NOW;
	if (now_ms < cached->retry_ms)
		return DM_DUE_LATER;
	if ((cached->needs_scan && !cached->held.writable) || seal_is_due(cached, now_ms) ||
	    write_back_is_due(cached, now_ms, pace.scan_often, pace.hurry || cached->urgent))
		return DM_DUE_NOW;
	/* Until the checksums are sealed, this answer also keeps them in memory. */
	if (cached->dirty_bytes || cached->needs_scan || seal_is_wanted(cached))
		return DM_DUE_LATER;
	return DM_DUE_NEVER;
}

int dm_cached_run_background(struct dm_cached_file *cached, struct dm_writeback_pace pace,
			     bool *found, struct dm_job *job, struct dm_error *error)
{
	DM_AUTO_LEASE struct dm_lease *locked = dm_lease_try(&cached->writeback, DM_LOCK_WRITEBACK);
	uint64_t now_ms = dm_clock_ms();
	bool write_back, scan, seal;
	uint64_t found_before;
	int result;

	if (!locked)
		return 0;
	pthread_mutex_lock(cached->lock);
	write_back =
		write_back_is_due(cached, now_ms, pace.scan_often, pace.hurry || cached->urgent);
	scan = !cached->held.writable || (write_back && cached->cache->memory->is_host);
	seal = seal_is_due(cached, now_ms);
	if (write_back)
		cached->dirty_since_ms = now_ms;
	/* What a hold has changed is yet to be found. */
	cached->urgent &= !write_back || cached->needs_scan;
	pthread_mutex_unlock(cached->lock);
	found_before = cached->found_by_scans;
	result = scan ? dm_cached_scan(cached, DM_WHOLE, job, error) : 0;
	*found = cached->found_by_scans != found_before;
	if (!result && (write_back || seal))
		result = dm_cached_write_back(cached, write_back ? DM_WHOLE : dm_span(0, 0), job,
					      error);
	if (!result && seal && cached->source->ops->seal)
		cached->source->ops->seal(cached->source);
	/* Only the timer tries again soon, or a failing source would be asked without pause. */
	if (result) {
		DM_LOCK(cached->lock);
		cached->retry_ms = dm_clock_ms() + RETRY_MS;
	}
	return unless_removed(cached, result);
}
