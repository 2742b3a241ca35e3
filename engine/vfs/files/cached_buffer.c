/* A buffer with a store: what its cached file asks of the node, and its table of operations. */
#include <dm/cached_buffer.h>
#include <dm/pin.h>
#include <dm/rights.h>
#include <dm/tier.h>
#include <dm/write_token.h>

#define MAPPING_GRACE_MS 10000

/* NULL if the buffer has no cache yet, and so no pages and no changes. */
static struct dm_cached_file *cached_of(struct dm_file *file)
{
	struct dm_buffer_cache *cache = dm_buffer_cache(file);

	return cache ? &cache->cached : NULL;
}

static struct dm_file *file_of(struct dm_cached_file *cached)
{
	return DM_CONTAINER(cached, struct dm_buffer_cache, cached)->file;
}

static bool is_reserved(struct dm_cached_file *cached, struct dm_range range)
{
	return dm_file_is_reserved(file_of(cached), range);
}

static void update(struct dm_cached_file *cached)
{
	struct dm_file *file = file_of(cached);

	file->size = cached->size;
	dm_soft_hold_follow_size(file);
	file->lost_write = cached->lost_write ?: file->lost_write;
	cached->lost_write = 0;
	if (file->times_drift && !cached->needs_scan && !cached->scanning)
		file->times_drift = false;
	if (cached->dirty_bytes || cached->needs_scan)
		dm_flusher_watch(file);
	dm_write_token_review(file);
	dm_file_anchor(file, cached->pages.root != 0);
}

/* A device above has set the times of its user's write. */
static void modified(struct dm_cached_file *cached)
{
	struct dm_node *node = file_of(cached)->node;
	const struct timespec mtime = node->mtime, ctime = node->ctime;

	dm_node_modified(node);
	if (dm_write_token_place(node->file) == DM_TOKEN_ABOVE) {
		node->mtime = mtime;
		node->ctime = ctime;
	}
}

static void touched(struct dm_cached_file *cached, const struct timespec *when)
{
	struct dm_node *node = file_of(cached)->node;

	if (!when || dm_earlier(node->mtime, *when))
		dm_node_touch(node);
}

/* A file that has pages is anchored, so its node is alive. */
static void get(struct dm_cached_file *cached)
{
	dm_node_get(file_of(cached)->node);
}

static bool use(struct dm_cached_file *cached)
{
	if (dm_file_use(file_of(cached)))
		return true;
	dm_node_put(file_of(cached)->node);
	return false;
}

static void unuse(struct dm_cached_file *cached)
{
	DM_AUTO_NODE struct dm_node *node = file_of(cached)->node;
	DM_AUTO_USE struct dm_file *file = file_of(cached);
}

/* A page that was pinned before the file grew may need memory that there is no way to get. The
 * write matters more than the pin. */
static bool give_up_pin(struct dm_cached_file *cached, struct dm_range page)
{
	struct dm_file *file = file_of(cached);
	struct dm_error note;
	bool unpinned;

	pthread_mutex_lock(&file->node->lock);
	unpinned = !dm_file_is_held(file) && dm_ranges_overlap(&file->pins, page) &&
		   !dm_pins_remove(file, page);
	pthread_mutex_unlock(&file->node->lock);
	if (unpinned) {
		dm_explain(&note, "the device is full, so a page that grew is no longer pinned");
		dm_report_node(file->node, geteuid(), "pin", -ENOSPC, &note);
	}
	return unpinned;
}

static int name_error(struct dm_cached_file *cached, int result, struct dm_error *error)
{
	return dm_node_error(file_of(cached)->node, result, error);
}

static const struct dm_cached_owner owner = {
	.is_reserved = is_reserved,
	.update = update,
	.modified = modified,
	.touched = touched,
	.get = get,
	.use = use,
	.unuse = unuse,
	.give_up_pin = give_up_pin,
	.name_error = name_error,
};

static void buffer_reconsider(struct dm_file *file, struct dm_range range)
{
	struct dm_buffer_cache *cache = dm_buffer_cache(file);
	struct dm_holding held = { .any = file->holders || file->soft_hold,
				   .writable = file->writing_holders,
				   .soft = file->soft_hold,
				   .awaited = dm_reservation_kinds(file) & DM_RESERVE_FOR_OPEN };

	if (!cache) {
		dm_file_anchor(file, false);
		return;
	}
	/* Nothing changes for pages that stay held, nor by a hold for pages that are pinned. */
	if ((file->holders && cache->had_holders) ||
	    (!file->holders == cache->had_holders && file->pins.total == file->size))
		range.length = 0;
	cache->had_holders = file->holders;
	dm_cached_reconsider(&cache->cached, range, held);
}

/* Holds the node's lock. */
static int make_cache(struct dm_file *file)
{
	struct dm_buffer_cache *cache;

	if (dm_buffer_cache(file))
		return 0;
	cache = malloc(sizeof(*cache));
	if (!cache)
		return -ENOMEM;
	*cache = (struct dm_buffer_cache){ .file = file,
					   .cached = { .owner = &owner,
						       .cache = &dm_file_device(file)->cache,
						       .source = &cache->checksums.source,
						       .id = file->node->id,
						       .lock = &file->node->lock,
						       .io_lock = &file->io_lock } };
	dm_checksums_init(&cache->checksums, dm_file_stored(file));
	dm_cached_init(&cache->cached);
	dm_cached_buffer_from(file)->cache = cache;
	buffer_reconsider(file, DM_WHOLE);
	return 0;
}

int dm_buffer_make_cache(struct dm_file *file)
{
	if (dm_buffer_cache(file))
		return 0;
	DM_LOCK(&file->node->lock);
	return make_cache(file);
}

/* Before a change to the bytes or the size. */
static int begin_rewrite(struct dm_file *file)
{
	int result = dm_buffer_make_cache(file);

	if (!result)
		dm_buffer_cache(file)->rewrites++;
	return result;
}

static void buffer_destroy(struct dm_file *file)
{
	DM_AUTO_FREE struct dm_buffer_cache *cache = dm_buffer_cache(file);

	if (cache) {
		dm_cached_free(&cache->cached);
		dm_checksums_free(&cache->checksums);
	}
	dm_file_stored(file)->store->ops->free_file(dm_file_stored(file));
	free(dm_cached_buffer_from(file));
}

static int buffer_read(struct dm_file *file, struct dm_range range, void *data,
		       struct dm_error *error)
{
	return dm_buffer_make_cache(file) ?: dm_cached_read(cached_of(file), range, data, error);
}

static int buffer_write(struct dm_file *file, struct dm_range range, const void *data,
			struct dm_error *error)
{
	bool appends = dm_end(range) > file->size;
	int result = begin_rewrite(file) ?: dm_holds_admit_growth(file, dm_end(range), error)
			 ?: dm_cached_write(cached_of(file), range, data, error);

	if (!result && appends && dm_node_is_named(file->node))
		dm_cached_note_append(cached_of(file));
	return result;
}

static uint64_t buffer_seek(struct dm_file *file, uint64_t offset, bool hole)
{
	return cached_of(file) ? dm_cached_seek(cached_of(file), offset, hole)
			       : DM_SOURCE_CALL(&dm_file_stored(file)->source, seek, offset, hole);
}

static bool buffer_lend(struct dm_file *file, struct dm_range range, dm_sink *sink, void *context)
{
	return cached_of(file) && dm_cached_lend(cached_of(file), range, sink, context);
}

static uint64_t buffer_known_sum(struct dm_file *file, uint64_t block)
{
	return cached_of(file) ? dm_cached_known_sum(cached_of(file), block) : 0;
}

static int buffer_open(struct dm_file *file, bool writable, struct dm_error *error)
{
	struct dm_store_file *stored = dm_file_stored(file);
	int result = dm_buffer_make_cache(file) ?: stored->store->ops->open_file(stored, writable);
	struct dm_buffer_cache *cache = dm_buffer_cache(file);

	/* An open through /proc/PID/fd means the old file. If the store has not kept that, this
	 * open has raced its removal, and the kernel must look again. */
	if (result == -ESTALE && !dm_node_is_named(file->node) &&
	    stored->store->ops->outlives_names(stored))
		return 0;
	/* A busy log grows after every lookup, so looking again would not help. Nothing of it has
	 * been read yet. */
	if (result == -ESTALE && !writable && dm_checksums_may_have_grown(&cache->checksums) &&
	    !cache->checksums.loaded)
		return 0;
	return result ? dm_fail_call(error, result, "cannot open it in the store") : 0;
}

static int buffer_resize(struct dm_file *file, uint64_t size, struct dm_error *error)
{
	return begin_rewrite(file) ?: dm_holds_admit_growth(file, size, error)
		       ?: dm_cached_resize(cached_of(file), size, error);
}

static int buffer_allocate(struct dm_file *file, struct dm_range range, bool keep_size,
			   struct dm_error *error)
{
	return dm_buffer_make_cache(file) ?: dm_holds_admit_growth(file, keep_size ? 0 : dm_end(range), error)
		       ?: dm_cached_allocate(cached_of(file), range, keep_size, error);
}

static int buffer_punch(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	return begin_rewrite(file) ?: dm_cached_punch(cached_of(file), range, error);
}

static uint64_t buffer_allocated(struct dm_file *file)
{
	return cached_of(file) ? dm_cached_allocated(cached_of(file))
			       : dm_file_stored(file)->source.allocated;
}

static void buffer_residency(struct dm_file *file, struct dm_residency *residency)
{
	if (!cached_of(file))
		return;
	residency->resident += dm_cached_resident_bytes(cached_of(file));
	residency->dirty += cached_of(file)->dirty_bytes;
}

static unsigned buffer_state_at(struct dm_file *file, uint64_t offset, uint64_t *until)
{
	*until = DM_SIZE_MAX;
	return cached_of(file) ? dm_cached_state_at(cached_of(file), offset, until) : 0;
}

/* A mapping can outlive its open, but a soft hold's readers may stay for weeks. Holds the node's
 * lock. */
static struct dm_writeback_pace pace_of(struct dm_file *file, bool hurry)
{
	bool writers_left =
		file->soft_hold && !file->holders && !file->writers &&
		dm_clock_ms() >= dm_buffer_cache(file)->writer_closed_ms + MAPPING_GRACE_MS;

	return (struct dm_writeback_pace){ hurry, file->times_drift && !writers_left };
}

/* When the file is to stop outliving its name. Holds the node's lock. */
static enum dm_due expiry_due(struct dm_file *file, uint64_t now_ms)
{
	uint64_t until_ms = dm_buffer_cache(file)->outlives_until_ms;

	if (!file->outlives_name || !until_ms)
		return DM_DUE_NEVER;
	return now_ms < until_ms ? DM_DUE_LATER : DM_DUE_NOW;
}

static enum dm_due buffer_background_due(struct dm_file *file, uint64_t now_ms, bool hurry)
{
	return dm_max(expiry_due(file, now_ms),
		      dm_cached_background_due(cached_of(file), now_ms, pace_of(file, hurry)));
}

static void buffer_idle(struct dm_file *file)
{
	struct dm_store_file *stored = dm_file_stored(file);
	struct dm_cached_file *cached = cached_of(file);

	dm_write_token_review(file);
	stored->store->ops->idle(stored, cached && cached->pages.root,
				 cached && cached->source->has_changes);
	if (cached)
		dm_cached_idle(cached);
}

static void buffer_close_idle(struct dm_file *file)
{
	dm_file_stored(file)->store->ops->close_idle(dm_file_stored(file));
}

static void buffer_writer_closed(struct dm_file *file)
{
	struct dm_cached_file *cached = cached_of(file);

	dm_buffer_cache(file)->writer_closed_ms = dm_clock_ms();
	cached->urgent |= cached->fresh && file->node->nlink;
	/* Programs often create or truncate by one open, and write by the next. */
	cached->fresh &= file->writers || !file->size || !dm_cached_allocated(cached);
}

static struct dm_space *buffer_space(struct dm_file *file)
{
	return make_cache(file) ? NULL : dm_cached_space(cached_of(file));
}

static int buffer_save(struct dm_file *file, struct dm_error *error)
{
	bool was_removed_here = !DM_LOCKED(&file->node->lock, file->node->nlink);

	return !cached_of(file) || was_removed_here ? 0 : dm_cached_save(cached_of(file), error);
}

static int buffer_abandon(struct dm_file *file, struct dm_error *error)
{
	int result = buffer_save(file, error);

	if (!result && cached_of(file))
		dm_cached_discard(cached_of(file));
	return result;
}

static bool is_mapped_directly(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	return file->writing_holders && !file->attachments && !file->soft_hold;
}

/* The devices above a tier are to see what its writable holds have changed, once that is saved. */
static void publish_held_changes(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	file->node->modifications += file->writing_holders && dm_file_device(file)->is_tier;
}

static int buffer_run_background(struct dm_file *file, bool hurry, struct dm_job *job,
				 struct dm_error *error)
{
	struct dm_writeback_pace pace;
	struct dm_error note;
	bool found = false, expired;
	int result;

	pthread_mutex_lock(&file->node->lock);
	pace = pace_of(file, hurry);
	expired = expiry_due(file, dm_clock_ms()) == DM_DUE_NOW;
	pthread_mutex_unlock(&file->node->lock);
	if (expired) {
		dm_file_forgotten(file);
		return 0;
	}
	result = dm_cached_run_background(cached_of(file), pace, &found, job, error);
	if (found)
		publish_held_changes(file);
	dm_reclaim_settle(DM_RECLAIM(cached_of(file)->cache, DM_RECLAIM_NOWAIT, job), NULL);
	/* Changes that no fsync(2) asked for may be ones that a program thinks its msync(2) has
	 * saved. */
	if (!found || !is_mapped_directly(file) || atomic_exchange(&file->warned_of_msync, true))
		return result;
	dm_explain(&note, "it is written through a direct mapping, which only the timer, fsync or "
			  "commit saves; if its writer relies on msync, unpin it");
	dm_report_node(file->node, geteuid(), "msync", -EOPNOTSUPP, &note);
	return result;
}

static void buffer_set_times(struct dm_file *file, const struct timespec times[2])
{
	struct dm_cached_file *cached = cached_of(file);

	DM_LOCK(&file->node->lock);
	if (cached && times[1].tv_nsec != UTIME_OMIT && (cached->needs_scan || cached->scanning))
		cached->mtime_was_set = true;
}

static void buffer_advise(struct dm_handle *handle, struct dm_range range)
{
	if (!dm_buffer_make_cache(handle->file))
		dm_cached_advise(cached_of(handle->file), &handle->readahead, range);
}

static int buffer_load(struct dm_file *file, struct dm_range range, struct dm_job *job,
		       struct dm_error *error)
{
	return dm_buffer_make_cache(file) ?: dm_cached_load(cached_of(file), range, job, error);
}

static int buffer_commit(struct dm_file *file, struct dm_range range, struct dm_job *job,
			 struct dm_error *error)
{
	int result = cached_of(file) ? dm_cached_commit(cached_of(file), range, job, error) : 0;

	publish_held_changes(file);
	/* Overdraft that was repaid may have waited for this, and the flusher may not come again.
	 */
	dm_reclaim_settle(DM_RECLAIM(&dm_file_device(file)->cache, DM_EVICT_CLEAN, NULL), NULL);
	return result;
}

static int buffer_evict(struct dm_file *file, struct dm_range range, struct dm_job *job,
			struct dm_error *error)
{
	return cached_of(file) ? dm_cached_evict(cached_of(file), range, job, error) : 0;
}

static int verify_next(struct dm_file *file, uint64_t *offset, struct dm_error *error)
{
	DM_LOCK_WRITEBACK(cached_of(file));
	return dm_checksums_verify_next(&dm_buffer_cache(file)->checksums, offset, error);
}

static int verify_stored(struct dm_file *file, bool *unchecked, struct dm_job *job,
			 struct dm_error *error)
{
	int result = dm_buffer_make_cache(file)
			     ?: dm_checksums_begin_verify(&dm_buffer_cache(file)->checksums,
							  unchecked, error);
	uint64_t size = file->size;

	for (uint64_t offset = 0; offset < size && !result;) {
		uint64_t start = offset;

		result = dm_job_check(job, error) ?: verify_next(file, &offset, error);
		dm_job_advance(job, dm_min(offset, size) - start);
	}
	if (!result && *unchecked)
		dm_checksums_verified(&dm_buffer_cache(file)->checksums);
	return result;
}

static int buffer_verify(struct dm_file *file, bool *unchecked, struct dm_job *job,
			 struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *stored = dm_file_use(dm_node_bottom(file->node)->file);

	return stored ? verify_stored(stored, unchecked, job, error)
		      : dm_fail_call(error, -ESTALE, "cannot find it in the store");
}

/* Once there is a space, it stays until the file is idle. */
static void buffer_mlock(struct dm_file *file, const struct dm_ranges *ranges)
{
	struct dm_cached_file *cached = cached_of(file);
	struct dm_space *space = cached ? DM_LOCKED(cached->lock, cached->space) : NULL;

	if (space)
		dm_space_mlock(space, ranges);
}

static const struct dm_file_ops buffer_ops = {
	.kind = DM_KIND_CACHED,
	.destroy = buffer_destroy,
	.read = buffer_read,
	.write = buffer_write,
	.seek = buffer_seek,
	.lend = buffer_lend,
	.known_sum = buffer_known_sum,
	.open = buffer_open,
	.resize = buffer_resize,
	.allocate = buffer_allocate,
	.punch = buffer_punch,
	.allocated = buffer_allocated,
	.residency = buffer_residency,
	.state_at = buffer_state_at,
	.reconsider = buffer_reconsider,
	.background_due = buffer_background_due,
	.idle = buffer_idle,
	.close_idle = buffer_close_idle,
	.writer_closed = buffer_writer_closed,
	.space = buffer_space,
	.abandon = buffer_abandon,
	.mlock = buffer_mlock,
	.run_background = buffer_run_background,
	.set_times = buffer_set_times,
	.advise = buffer_advise,
	.load = buffer_load,
	.commit = buffer_commit,
	.evict = buffer_evict,
	.verify = buffer_verify,
	.save = buffer_save,
};

int dm_cached_buffer_create(struct dm_node *node, struct dm_store_file *store_file)
{
	struct dm_cached_buffer *buffer = calloc(1, sizeof(*buffer));

	if (!buffer)
		return -ENOMEM;
	store_file->owner = node;
	dm_file_init(&buffer->file, &buffer_ops, node);
	buffer->stored = store_file;
	buffer->file.size = store_file->source.size;
	return 0;
}
