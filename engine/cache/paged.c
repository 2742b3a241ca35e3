/* A paged file's table of operations: its life, its state, and the commands on it. */
#include "paging.h"

#define RETRY_MS 10000
/* A file with a writable direct open is scanned this often, or as often as this rate allows. */
#define QUICKEST_SCAN_MS 500
#define SCANNED_PER_MS (256 * DM_KIB)

struct dm_stored *dm_paged_stored(struct dm_file *file)
{
	return &dm_paged_from(file)->stored;
}

static void paged_destroy(struct dm_file *file)
{
	struct dm_paged *paged = dm_paged_from(file);
	uint64_t page;

	/* Pages are left only when the whole device is closed. */
	for (uint64_t i = 0; (page = dm_radix_next(&paged->pages, &i)); i++)
		free(dm_radix_pointer(page));
	dm_radix_clear(&paged->pages);
	dm_space_destroy(paged->space);
	dm_stored_free(&paged->stored);
	pthread_cond_destroy(&paged->changed);
	free(paged);
}

static int paged_open(struct dm_file *file, bool writable, struct dm_error *error)
{
	struct dm_stored *stored = dm_paged_stored(file);
	int result = dm_stored_open(stored);

	/* An open through /proc/PID/fd means the old file. A remote store keeps that only while it
	 * is open; otherwise this open has raced its removal, and the kernel must look again. */
	if (result == -ESTALE && !dm_node_is_named(file->node) &&
	    (!dm_stored_store(stored)->remote || dm_stored_is_open(stored)))
		return 0;
	/* A busy log grows after every lookup, so looking again would not help. */
	if (result == -ESTALE && !writable && dm_paged_grew_unread(dm_paged_from(file)))
		return 0;
	if (!result && writable)
		result = dm_stored_fd(stored, DM_FD_WRITE);
	return result < 0 ? dm_fail_call(error, result, "cannot open it in the store") : 0;
}

static uint64_t paged_allocated(struct dm_file *file)
{
	struct dm_paged *paged = dm_paged_from(file);

	return dm_max(paged->stored.source.allocated,
		      dm_min(paged->stored.source.allocated + paged->dirty_bytes, file->size));
}

static void paged_residency(struct dm_file *file, struct dm_residency *residency)
{
	residency->resident += dm_paged_resident_bytes(dm_paged_from(file));
	residency->dirty += dm_paged_from(file)->dirty_bytes;
}

static unsigned paged_state_at(struct dm_file *file, uint64_t offset, uint64_t *until)
{
	struct dm_paged *paged = dm_paged_from(file);
	uint64_t index = offset / dm_page_size(paged);
	const struct dm_page *page = dm_page_next(paged, &index, dm_span(offset, DM_SIZE_MAX));
	struct dm_range whole = page ? dm_page_range(page) : dm_span(DM_SIZE_MAX, 0);

	*until = whole.offset > offset ? whole.offset : dm_end(whole);
	if (!page || whole.offset > offset || !page->resident)
		return 0;
	if (!page->unsaved)
		return DM_RESIDENT;
	*until = dm_round_down(offset, DM_BLOCK) + DM_BLOCK;
	if (page->blocks[(offset - whole.offset) / DM_BLOCK] & DM_BLOCK_UNSAVED)
		return DM_RESIDENT | DM_DIRTY;
	return DM_RESIDENT;
}

static void paged_reconsider(struct dm_file *file, struct dm_range range)
{
	struct dm_paged *paged = dm_paged_from(file);
	bool held = file->holders;
	/* A hold changes nothing for pages that are pinned, or held by another. */
	bool unchanged = file->pins.total == file->size && paged->was_held != held;
	struct dm_page *page;

	if (file->writing_holders && !paged->needs_scan && !paged->dirty_bytes)
		paged->dirty_since_ms = dm_clock_ms();
	dm_paged_set_needs_scan(paged, paged->needs_scan || file->writing_holders);
	if (!unchanged && !(held && paged->was_held))
		DM_FOR_PAGES(page, paged, range)
			dm_page_reconsider(page);
	paged->was_held = held;
	dm_paged_account(paged);
}

/* Holds the node's lock. */
static bool may_have_changes(const struct dm_paged *paged)
{
	return paged->dirty_bytes || paged->needs_scan || paged->scanning;
}

static void paged_writer_closed(struct dm_file *file)
{
	struct dm_paged *paged = dm_paged_from(file);

	paged->urgent |= paged->fresh && file->node->nlink;
	/* Programs often create or truncate by one open, and write by the next. */
	paged->fresh &= file->writers || !file->size || !paged_allocated(file);
}

/* Holds the node's lock, as do the next two. */
static bool write_back_is_due(struct dm_paged *paged, uint64_t now_ms, bool hurry)
{
	struct dm_device *device = dm_paged_device(paged);
	uint64_t interval_ms = device->config.commit_interval * 1000;

	if (!interval_ms)
		return false;
	if (paged->dirty_bytes && hurry)
		return true;
	/* We never hear of an msync(2) on its mapping. */
	if (paged->file.times_drift)
		interval_ms = dm_min(interval_ms,
				     dm_max(QUICKEST_SCAN_MS, paged->file.size / SCANNED_PER_MS));
	/* Looking for changes means reading all of it, which is not done unasked across a bus. */
	return (paged->dirty_bytes || (paged->needs_scan && device->memory->is_host)) &&
	       now_ms >= paged->dirty_since_ms + interval_ms;
}

static bool seal_is_wanted(struct dm_paged *paged)
{
	return !paged->dirty_bytes &&
	       (paged->stored.unsynced || dm_stored_needs_seal(&paged->stored));
}

static bool seal_is_due(struct dm_paged *paged, uint64_t now_ms)
{
	return seal_is_wanted(paged) && now_ms >= paged->changed_ms + DM_QUIET_MS;
}

static enum dm_due paged_due(struct dm_file *file, uint64_t now_ms, bool hurry)
{
	struct dm_paged *paged = dm_paged_from(file);

	paged->urgent &= may_have_changes(paged);
	if (write_back_is_due(paged, now_ms, false))
		return DM_DUE_NOW;
	if (now_ms < paged->retry_ms)
		return DM_DUE_LATER;
	if ((paged->needs_scan && !file->writing_holders) ||
	    write_back_is_due(paged, now_ms, hurry || paged->urgent) || seal_is_due(paged, now_ms))
		return DM_DUE_NOW;
	/* The watch also keeps the node, and so the sums, in memory until they are sealed. */
	if (paged->dirty_bytes || paged->needs_scan || seal_is_wanted(paged))
		return DM_DUE_LATER;
	return DM_DUE_NEVER;
}

/* A remote store may not keep a file that we removed. Its data then stays dirty, and nobody is owed
 * it. */
static int unless_removed(struct dm_paged *paged, int result)
{
	return result == -ESTALE && dm_stored_was_removed(&paged->stored) ? 0 : result;
}

static bool is_mapped_directly(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	return file->writing_holders && !file->attachments;
}

/* Changes that no fsync(2) asked for may be ones that a program thinks its msync(2) has saved. */
static int scan_on_timer(struct dm_paged *paged, struct dm_job *job, struct dm_error *error)
{
	struct dm_file *file = &paged->file;
	uint64_t found = paged->found_by_scans;
	int result = dm_paged_scan(paged, DM_WHOLE, job, error);
	struct dm_error note;

	if (paged->found_by_scans == found || !is_mapped_directly(file) || paged->warned_of_msync)
		return result;
	paged->warned_of_msync = true;
	dm_explain(&note, "it is written through a direct mapping, which only the timer, fsync or "
			  "commit saves; if its writer relies on msync, unpin it");
	dm_report_node(file->node, geteuid(), "msync", -EOPNOTSUPP, &note);
	return result;
}

static int paged_run_background(struct dm_file *file, bool hurry, struct dm_job *job,
				struct dm_error *error)
{
	struct dm_paged *paged = dm_paged_from(file);
	DM_AUTO_TURN struct dm_paged *turn = dm_paged_take_turn(paged, false);
	uint64_t now_ms = dm_clock_ms();
	bool write_back;
	bool scan;
	bool seal;
	int result;

	if (!turn)
		return 0;
	pthread_mutex_lock(dm_paged_lock(paged));
	write_back = write_back_is_due(paged, now_ms, hurry || paged->urgent);
	scan = !file->writing_holders || (write_back && dm_paged_device(paged)->memory->is_host);
	seal = seal_is_due(paged, now_ms);
	if (write_back)
		paged->dirty_since_ms = now_ms;
	/* What a hold has changed is yet to be found. */
	paged->urgent &= !write_back || paged->needs_scan;
	pthread_mutex_unlock(dm_paged_lock(paged));
	result = scan ? scan_on_timer(paged, job, error) : 0;
	if (!result && (write_back || seal))
		result = dm_paged_write_back(paged, write_back ? DM_WHOLE : dm_span(0, 0), job,
					     error);
	if (!result && seal)
		dm_stored_seal(&paged->stored);
	if (result) {
		/* Only the timer tries again soon, or a failing store would be asked without pause.
		 */
		DM_LOCK(dm_paged_lock(paged));
		paged->retry_ms = dm_clock_ms() + RETRY_MS;
	}
	return unless_removed(paged, result);
}

static void paged_idle(struct dm_file *file)
{
	struct dm_paged *paged = dm_paged_from(file);

	dm_stored_idle(&paged->stored, paged->pages.root);
	if (!paged->pages.root) {
		dm_space_destroy(DM_TAKE(paged->space));
		return;
	}
	dm_paged_size_space(paged, file->size, true, NULL);
	dm_space_idle(paged->space);
}

static struct dm_space *paged_space(struct dm_file *file)
{
	struct dm_paged *paged = dm_paged_from(file);

	if (!file->holders && dm_paged_size_space(paged, file->size, true, NULL))
		return NULL;
	return paged->space;
}

static void paged_set_times(struct dm_file *file, const struct timespec times[2])
{
	struct dm_paged *paged = dm_paged_from(file);

	DM_LOCK(dm_paged_lock(paged));
	paged->mtime_was_set |=
		times[1].tv_nsec != UTIME_OMIT && (paged->needs_scan || paged->scanning);
}

static bool paged_is_stale(struct dm_file *file)
{
	return dm_paged_stored(file)->source.stale;
}

/* Holds the turn. */
static int commit(struct dm_paged *paged, struct dm_range range, struct dm_job *job,
		  struct dm_error *error)
{
	return dm_paged_scan(paged, range, job, error)
		       ?: unless_removed(paged, dm_paged_write_back(paged, range, job, error));
}

static int paged_commit(struct dm_file *file, struct dm_range range, struct dm_job *job,
			struct dm_error *error)
{
	DM_TAKE_TURN(dm_paged_from(file));
	return commit(turn, range, job, error);
}

static bool was_removed_here(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	return !file->node->nlink;
}

static int paged_save(struct dm_file *file, struct dm_error *error)
{
	int result;

	if (was_removed_here(file))
		return 0;
	DM_TAKE_TURN(dm_paged_from(file));
	result = commit(turn, DM_WHOLE, NULL, error);
	if (!result)
		dm_stored_seal(&turn->stored);
	return result;
}

static int paged_abandon(struct dm_file *file, struct dm_error *error)
{
	struct dm_paged *paged = dm_paged_from(file);
	int result = paged_save(file, error);
	struct dm_page *page;

	if (result)
		return result;
	DM_LOCK(dm_paged_lock(paged));
	dm_paged_set_needs_scan(paged, false);
	/* No releasing: `idle` destroys the space whole. */
	DM_FOR_PAGES(page, paged, DM_WHOLE)
		dm_page_forget(page);
	return 0;
}

static int paged_evict(struct dm_file *file, struct dm_range range, struct dm_job *job,
		       struct dm_error *error)
{
	struct dm_paged *paged = dm_paged_from(file);
	struct dm_page *page;
	int result;

	paged->evictions++;
	/* First with readers and writers still at work; then once more, for what they changed. */
	result = paged_commit(file, range, job, error);
	if (result)
		return result;
	DM_LOCK_EXCLUSIVE(&file->io_lock);
	DM_TAKE_TURN(paged);
	result = dm_paged_scan(paged, DM_WHOLE, job, error)
			 ?: unless_removed(paged, dm_paged_write_back(paged, range, job, error));
	DM_LOCK(dm_paged_lock(paged));
	DM_FOR_PAGES(page, paged, range) {
		if (result || page->unsaved || !dm_page_is_evictable(page))
			continue;
		result = dm_page_drop(page, error);
		dm_paged_device(paged)->stats.evictions += !result;
	}
	return result;
}

static int verify_next(struct dm_paged *paged, uint64_t *offset, struct dm_error *error)
{
	DM_TAKE_TURN(paged);
	return dm_stored_verify_next(&paged->stored, offset, error);
}

static int paged_verify(struct dm_file *file, bool *unchecked, struct dm_job *job,
			struct dm_error *error)
{
	struct dm_paged *paged = dm_paged_from(file);
	int result = dm_stored_check(&paged->stored);
	uint64_t size = file->size;

	if (result)
		return dm_fail_call(error, result, "cannot find it in the store");
	dm_stored_renew_sums(&paged->stored);
	result = dm_stored_require_sums(&paged->stored, error);
	if (result)
		return result;
	*unchecked = !dm_stored_is_checked(&paged->stored);
	for (uint64_t offset = 0; offset < size && !result;) {
		uint64_t start = offset;

		result = dm_job_check(job, error) ?: verify_next(paged, &offset, error);
		dm_job_advance(job, dm_min(offset, size) - start);
	}
	if (!result && *unchecked)
		dm_stored_verified(&paged->stored);
	return result;
}

static const struct dm_file_ops paged_ops = {
	.kind = "buffer",
	.destroy = paged_destroy,
	.read = dm_paged_read,
	.write = dm_paged_write,
	.seek = dm_paged_seek,
	.lend = dm_paged_lend,
	.open = paged_open,
	.resize = dm_paged_resize,
	.allocate = dm_paged_allocate,
	.punch = dm_paged_punch,
	.allocated = paged_allocated,
	.residency = paged_residency,
	.state_at = paged_state_at,
	.reconsider = paged_reconsider,
	.background_due = paged_due,
	.idle = paged_idle,
	.writer_closed = paged_writer_closed,
	.space = paged_space,
	.is_stale = paged_is_stale,
	.abandon = paged_abandon,
	.run_background = paged_run_background,
	.set_times = paged_set_times,
	.advise = dm_paged_advise,
	.load = dm_paged_load,
	.commit = paged_commit,
	.evict = paged_evict,
	.verify = paged_verify,
	.save = paged_save,
};

int dm_paged_create(struct dm_node *node, const struct stat *status)
{
	struct dm_paged *paged = calloc(1, sizeof(*paged));

	if (!paged)
		return -ENOMEM;
	pthread_cond_init(&paged->changed, NULL);
	dm_stored_init(&paged->stored, node, status);
	dm_file_init(&paged->file, &paged_ops, node);
	paged->file.size = (uint64_t)status->st_size;
	paged->fresh = !status->st_size;
	return 0;
}
