/* Finding what a writable hold has changed, by comparing blocks with the source's checksums. */
#include "page.h"

#include <sys/stat.h>

/* Small enough to be hashed while it is still in the processor's cache. */
#define SCAN_PIECE (256 * DM_KIB)

static int scan_piece(struct dm_cached_file *cached, struct dm_range piece, struct dm_error *error)
{
	/* A copy: a holder can punch a hole under a pointer, and touching that may be SIGBUS. */
	DM_AUTO_STAGING char *data = dm_staging_take();
	int result = data ? dm_space_read(cached->space, piece, data, error) : -ENOMEM;

	if (result)
		return result;
	DM_FOR_PIECES(block, piece, DM_BLOCK) {
		if (cached->source->ops->differs &&
		    !cached->source->ops->differs(cached->source, block.offset / DM_BLOCK,
						  data + (block.offset - piece.offset),
						  block.length))
			continue;
		DM_LOCK(cached->lock);
		/* A block that write() has made dirty has its time already. */
		if (!dm_block_flags(dm_page_at(cached, block.offset), block.offset)) {
			cached->found_by_scans++;
			if (!cached->mtime_was_set)
				cached->owner->touched(cached, NULL);
		}
		dm_cached_set_dirty(cached, block, 0);
	}
	return 0;
}

static struct timespec space_mtime(struct dm_cached_file *cached)
{
	struct stat status;

	return cached->space && !dm_space_stat(cached->space, &status) ? status.st_mtim
								       : (struct timespec){ 0 };
}

/* A block that is dirty already has no sum to differ from. But a mapping that writes it moves the
 * mtime of the space's file. Holds the file's lock. */
static void follow_space_mtime(struct dm_cached_file *cached)
{
	struct timespec mtime = space_mtime(cached);

	if (cached->unsaved_blocks && !cached->mtime_was_set &&
	    !dm_same_time(mtime, cached->space_mtime))
		cached->owner->touched(cached, &mtime);
	cached->space_mtime = mtime;
}

static bool begin_scan(struct dm_cached_file *cached, struct dm_range range)
{
	DM_LOCK(cached->lock);
	cached->scanning = cached->needs_scan;
	if (cached->scanning)
		follow_space_mtime(cached);
	/* A hold that begins or ends from here on asks for another scan. */
	if (cached->scanning && range.length >= cached->size)
		dm_cached_set_needs_scan(cached, cached->held.writable);
	return cached->scanning;
}

static void end_scan(struct dm_cached_file *cached, struct dm_range range, int result)
{
	struct dm_page *page;

	DM_LOCK(cached->lock);
	cached->scanning = false;
	cached->scan_failed = result && result != -ECANCELED && result != -EINTR;
	dm_cached_set_needs_scan(cached, cached->needs_scan || result);
	cached->mtime_was_set &= result || range.length < cached->size;
	if (!cached->needs_scan)
		DM_FOR_PAGES(page, cached, DM_WHOLE)
			dm_page_reconsider(page);
	dm_cached_account(cached);
}

int dm_cached_scan(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
		   struct dm_error *error)
{
	int result = 0;

	range = dm_clip(dm_widen(range, DM_BLOCK), cached->size);
	if (!begin_scan(cached, range))
		return 0;
	DM_FOR_PIECES(piece, range, dm_min(SCAN_PIECE, cached->cache->page_size)) {
		result = dm_job_check(job, error);
		if (!result && dm_cached_is_resident(cached, piece.offset))
			result = scan_piece(cached, piece, error);
		if (result)
			break;
	}
	end_scan(cached, range, result);
	return result;
}

static bool is_clean(struct dm_cached_file *cached, uint64_t offset)
{
	const struct dm_page *page;

	DM_LOCK(cached->lock);
	page = dm_page_at(cached, offset);
	return page && page->resident && !dm_block_flags(page, offset) && !cached->needs_scan &&
	       !cached->scanning;
}

uint64_t dm_cached_known_sum(struct dm_cached_file *cached, uint64_t block)
{
	struct dm_source *source = cached->source;

	return source->ops->sum && is_clean(cached, block * DM_BLOCK)
		       ? source->ops->sum(source, block)
		       : 0;
}

void dm_cached_set_needs_scan(struct dm_cached_file *cached, bool needs_scan)
{
	bool awaited =
		(needs_scan || cached->scanning) && !cached->scan_failed && !cached->held.any;

	if (needs_scan && !cached->needs_scan && !cached->scanning)
		cached->space_mtime = space_mtime(cached);
	cached->needs_scan = needs_scan;
	cached->cache->rescans += (unsigned)awaited - cached->scan_awaited;
	cached->scan_awaited = awaited;
}
