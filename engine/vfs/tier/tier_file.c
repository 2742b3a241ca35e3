/* A tier's file as the source of a file above it: its bytes, and who else has changed them. */
#include "tier_file.h"

#include <dm/cached_buffer.h>
#include <dm/pagecache.h>
#include <dm/tier.h>
#include <dm/write_token.h>

enum use {
	UNUSED,
	RESTING, /* only so that the tier's file stays, for changes that are yet to reach it */
	ACTIVE,
};

/* Of the tier's file. */
struct version {
	uint64_t size, rewrites, modifications;
};

struct tier_file {
	struct dm_store_file base;
	struct dm_file *lower;
	_Atomic enum use wanted;
	enum use use; /* under the lock of the lower file's node */

	/* Under the inode lease. */
	struct version version; /* set under the store file's lock too */
	bool changing;          /* by our own hand, which `version` is yet to show */

	atomic_bool unsynced;
};

#define TIER_FILE(generic) DM_CONTAINER(generic, struct tier_file, base)
#define SOURCE_FILE(generic) DM_CONTAINER(generic, struct tier_file, base.source)

#define IN_TIER(call)                                                                              \
	({                                                                                         \
		DM_ENTER_TIER();                                                                   \
		call;                                                                              \
	})

/* The source of the lower file, past its cache and its checksums. */
static struct dm_source *lower_source(const struct tier_file *file)
{
	return &dm_file_stored(file->lower)->source;
}

/* Whether changes may come this way. */
static bool may_be_written(const struct tier_file *file)
{
	enum dm_token_place place = dm_write_token_place(file->base.owner->file);

	return place == DM_TOKEN_HERE || place == DM_TOKEN_ABOVE;
}

static bool is_written_elsewhere(const struct tier_file *file)
{
	return dm_write_token_place(file->base.owner->file) == DM_TOKEN_ELSEWHERE;
}

/* Using the lower file */

/* Brings the use in line with what is wanted. Returns whether the caller must end one. */
static bool settle_use(struct tier_file *file)
{
	struct dm_file *lower = file->lower;
	enum use before;
	bool rests;

	DM_LOCK(&lower->node->lock);
	before = file->use;
	file->use = lower->state == DM_FILE_GONE ? UNUSED : file->wanted;
	rests = file->use == RESTING && before != RESTING;
	lower->uses_from_above += (unsigned)(file->use != UNUSED) - (before != UNUSED);
	lower->resting_uses += (unsigned)(file->use == RESTING) - (before == RESTING);
	/* A file closes its descriptors only at the end of a use, so to rest takes one more. */
	lower->uses += (unsigned)(file->use && !before) + rests;
	return rests || (before && !file->use);
}

bool dm_tier_file_use(struct dm_store_file *base)
{
	struct tier_file *file = TIER_FILE(base);

	file->wanted = ACTIVE;
	settle_use(file);
	DM_LOCK(&file->lower->node->lock);
	if (!file->use)
		dm_store_file_degrade(base, DM_DETACHED);
	return file->use;
}

void dm_tier_idle(struct dm_store_file *base, bool has_pages, bool has_changes)
{
	TIER_FILE(base)->wanted = may_be_written(TIER_FILE(base)) ? RESTING : UNUSED;
}

void dm_tier_close_idle(struct dm_store_file *base)
{
	DM_ENTER_TIER();
	DM_AUTO_USE struct dm_file *ended =
		settle_use(TIER_FILE(base)) ? TIER_FILE(base)->lower : NULL;
}

static int use_or_fail(struct tier_file *file, struct dm_error *error)
{
	return dm_tier_file_use(&file->base) ? 0 : dm_store_fail_stale(error);
}

/* Versions */

/* Also fills in the attributes. */
static struct version examine(const struct tier_file *file, struct stat *status)
{
	struct dm_file *lower = file->lower;

	dm_node_stat(lower->node, status);
	DM_LOCK(&lower->node->lock);
	status->st_size = (off_t)lower->size;
	return (struct version){ lower->size,
				 dm_buffer_cache(lower) ? dm_buffer_cache(lower)->rewrites : 0,
				 lower->node->modifications };
}

static void show_size(struct tier_file *file, const struct stat *status)
{
	DM_LOCK(&file->base.lock);
	dm_store_file_set_size(&file->base, (uint64_t)status->st_size,
			       (uint64_t)status->st_blocks * 512);
}

static void take_version(struct tier_file *file)
{
	struct stat status;
	struct version now = examine(file, &status);

	show_size(file, &status);
	DM_LOCK(&file->base.lock);
	file->version = now;
}

static void show_times(const struct tier_file *file, const struct stat *status)
{
	struct dm_node *upper = file->base.owner;

	DM_LOCK(&upper->lock);
	upper->atime = status->st_atim;
	if (!may_be_written(file))
		upper->mtime = status->st_mtim;
	if (dm_earlier(upper->ctime, status->st_ctim))
		upper->ctime = status->st_ctim;
}

/* A lower file that is stale itself still gives its old bytes or none, so ours is only detached. A
 * writable hold elsewhere may have changed it unseen: then checksums tell. */
static enum dm_coherence classify(const struct tier_file *file, struct version now)
{
	if (now.size != file->version.size || now.rewrites != file->version.rewrites)
		return DM_REWRITTEN;
	if (now.modifications != file->version.modifications || lower_source(file)->stale)
		return DM_DETACHED;
	return DM_CURRENT;
}

bool dm_tier_file_compare(struct dm_store_file *base)
{
	struct tier_file *file = TIER_FILE(base);
	struct stat status;
	struct version now;

	DM_LEASE(&base->inode_lease, DM_LOCK_INODE);
	/* Before the look, since a hold counts as a modification by the time the token is free. */
	if (is_written_elsewhere(file))
		dm_store_file_degrade(base, DM_TOUCHED);
	now = examine(file, &status);
	base->store->config.upcalls->show(base->owner, &status, false);
	if (file->changing)
		return !dm_store_file_is_stale(base);
	base->outside_size = now.size;
	dm_store_file_degrade(base, classify(file, now));
	if (dm_store_file_is_stale(base))
		return false;
	show_size(file, &status);
	show_times(file, &status);
	return true;
}

static int tier_revalidate(struct dm_source *source)
{
	struct tier_file *file = SOURCE_FILE(source);
	struct dm_store_file *next = dm_file_stored(file->lower);
	int result = use_or_fail(file, NULL) ?: IN_TIER(dm_store_file_revalidate(next));

	return dm_tier_file_compare(&file->base) ? result : -ESTALE;
}

bool dm_tier_get_version(struct dm_store_file *base, struct dm_version *version)
{
	DM_LOCK(&base->lock);
	*version = (struct dm_version){ .size = TIER_FILE(base)->version.size, .generation = 1 };
	return false;
}

int dm_tier_stat_now(struct dm_store_file *base, struct stat *status)
{
	examine(TIER_FILE(base), status);
	return 0;
}

/* Opening */

/* The lower file decides whether it may be opened although it is stale. */
int dm_tier_open_file(struct dm_store_file *base, bool writable)
{
	struct tier_file *file = TIER_FILE(base);
	int result = use_or_fail(file, NULL)
			     ?: IN_TIER(file->lower->ops->open(file->lower, writable, NULL));

	return dm_tier_file_compare(base) || lower_source(file)->stale ? result : -ESTALE;
}

bool dm_tier_outlives_names(struct dm_store_file *base)
{
	struct dm_store_file *next = dm_file_stored(TIER_FILE(base)->lower);

	return dm_tier_file_use(base) && next->store->ops->outlives_names(next);
}

/* Reading */

static int read_lower(struct tier_file *file, struct dm_range range, char *data,
		      struct dm_error *error)
{
	size_t count = 0;
	int result;

	DM_ENTER_TIER();
	result = use_or_fail(file, error) ?: dm_file_read(file->lower, range, data, &count, error);
	if (!result)
		memset(data + count, 0, range.length - count);
	return result;
}

static int tier_read(struct dm_source *source, struct dm_range range, void *data,
		     struct dm_error *error)
{
	struct tier_file *file = SOURCE_FILE(source);
	int result = read_lower(file, range, data, error);

	dm_tier_file_compare(&file->base);
	if (!result)
		file->base.store->config.stats->read_bytes += range.length;
	return result;
}

static int tier_peek(struct dm_source *source, struct dm_range range, void *data)
{
	return read_lower(SOURCE_FILE(source), range, data, NULL);
}

static uint64_t tier_seek(struct dm_source *source, uint64_t offset, bool hole)
{
	struct tier_file *file = SOURCE_FILE(source);
	uint64_t found = 0;

	DM_ENTER_TIER();
	if (!dm_tier_file_use(&file->base))
		return hole ? dm_max(source->size, offset) : offset;
	if (dm_file_seek(file->lower, offset, hole, &found))
		return hole ? offset : DM_SIZE_MAX;
	return found;
}

uint64_t dm_tier_next_data(struct dm_store_file *base, uint64_t offset)
{
	return tier_seek(&base->source, offset, false);
}

/* Changing. The file above has the write token, so only the real store can change meanwhile. */

static void begin_change(struct tier_file *file)
{
	struct dm_node *lower = file->lower->node;
	struct stat status;

	/* The file keeps the times of the user's write. The lease orders this with setting them. */
	DM_LEASE(&file->base.inode_lease, DM_LOCK_INODE);
	file->changing = true;
	dm_node_stat(file->base.owner, &status);
	DM_LOCK(&lower->lock);
	lower->mtime = status.st_mtim;
	lower->ctime = status.st_ctim;
}

/* Returns `result`. */
static int end_change(struct tier_file *file, int result)
{
	dm_file_outdate_pages(file->lower);
	DM_LEASE(&file->base.inode_lease, DM_LOCK_INODE);
	take_version(file);
	file->changing = false;
	file->unsynced = true;
	file->base.data_changes++;
	dm_store_file_notify(&file->base, DM_STORE_CHANGED);
	return result;
}

/* Makes `call` on the lower file as one change. */
#define CHANGE(file, error, call)                                                                  \
	(use_or_fail(file, error) ?: (begin_change(file), end_change(file, IN_TIER(call))))

/* The tier's file has been resized or punched, and so has a new mtime. Returns `result`. */
static int take_mtime(const struct tier_file *file, int result)
{
	struct dm_node *upper = file->base.owner;
	struct stat status;

	if (result)
		return result;
	dm_node_stat(file->lower->node, &status);
	DM_LOCK(&upper->lock);
	dm_node_modified(upper);
	upper->mtime = status.st_mtim;
	return 0;
}

static int tier_write(struct dm_source *source, struct dm_range range, const void *data,
		      struct dm_error *error)
{
	struct tier_file *file = SOURCE_FILE(source);
	int result;

	if (!dm_tier_file_compare(&file->base))
		return dm_store_fail_stale(error);
	result = CHANGE(file, error, dm_file_write(file->lower, range, data, error));
	if (!result)
		file->base.store->config.stats->write_bytes += range.length;
	return result;
}

/* Past the tier's memory, which could not load the rest of a page that the store has lost. What the
 * tier has of our earlier changes goes first. */
static int tier_write_conflict(struct dm_source *source, struct dm_range range, const void *data,
			       uint64_t size, struct dm_error *error)
{
	struct tier_file *file = SOURCE_FILE(source);
	struct dm_cached_file *cached;
	int result;

	DM_ENTER_TIER();
	result = use_or_fail(file, error) ?: dm_buffer_make_cache(file->lower);
	if (result)
		return result;
	cached = &dm_buffer_cache(file->lower)->cached;
	if (cached->source->has_changes &&
	    (result = dm_cached_commit(cached, DM_WHOLE, NULL, error)))
		return result;
	file->unsynced = true;
	DM_LOCK_WRITEBACK(cached);
	return DM_SOURCE_CALL(cached->source, write_conflict, range, data, size, error);
}

/* The tier's own write-back sees to the host's page cache. */
static void tier_write_behind(struct dm_source *source, struct dm_range written)
{
}

/* The tier may have passed our writes on to its store, and lost them in a sync of its own. */
static int commit_lower(struct tier_file *file, struct dm_error *error)
{
	int result, lost;

	DM_ENTER_TIER();
	/* If another device has the token by now, what is dirty there is not ours. */
	if (is_written_elsewhere(file) || !dm_tier_file_use(&file->base))
		return 0;
	result = file->lower->ops->commit(file->lower, DM_WHOLE, NULL, error);
	lost = dm_file_check_lost_write(file->lower, result ? NULL : error);
	return result ?: lost;
}

static int tier_sync(struct dm_source *source, struct dm_range written, struct dm_error *error)
{
	struct tier_file *file = SOURCE_FILE(source);
	int result;

	if (!file->unsynced)
		return 0;
	result = commit_lower(file, error);
	file->unsynced = result != 0;
	dm_tier_file_compare(&file->base);
	return result;
}

static int tier_resize(struct dm_source *source, uint64_t size, struct dm_error *error)
{
	struct tier_file *file = SOURCE_FILE(source);

	return take_mtime(file, CHANGE(file, error, dm_file_resize(file->lower, size, error)));
}

static int tier_punch(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	struct tier_file *file = SOURCE_FILE(source);

	if (tier_revalidate(source) == -ESTALE)
		return dm_store_fail_stale(error);
	return take_mtime(file, CHANGE(file, error, dm_file_punch(file->lower, range, error)));
}

static int tier_allocate(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	struct tier_file *file = SOURCE_FILE(source);

	return CHANGE(file, error, dm_file_allocate(file->lower, range, true, error));
}

static int tier_check_size(struct dm_source *source, uint64_t size, struct dm_error *error)
{
	struct tier_file *file = SOURCE_FILE(source);

	DM_ENTER_TIER();
	return dm_tier_file_use(&file->base)
		       ? DM_SOURCE_CALL(lower_source(file), check_size, size, error)
		       : 0;
}

static bool tier_was_removed(struct dm_source *source)
{
	return DM_SOURCE_CALL(lower_source(SOURCE_FILE(source)), was_removed);
}

static bool tier_is_unsealed(struct dm_source *source)
{
	return SOURCE_FILE(source)->unsynced;
}

static const struct dm_source_ops source_ops = {
	.read = tier_read,
	.peek = tier_peek,
	.seek = tier_seek,
	.revalidate = tier_revalidate,
	.write = tier_write,
	.write_conflict = tier_write_conflict,
	.write_behind = tier_write_behind,
	.sync = tier_sync,
	.resize = tier_resize,
	.punch = tier_punch,
	.allocate = tier_allocate,
	.check_size = tier_check_size,
	.was_removed = tier_was_removed,
	.is_unsealed = tier_is_unsealed,
};

struct dm_store_file *dm_tier_file_new(struct dm_store *store, struct dm_node *below)
{
	struct tier_file *file = calloc(1, sizeof(*file));

	if (!file)
		return NULL;
	file->base.source.ops = &source_ops;
	file->base.store = store;
	file->base.generation = 1;
	pthread_mutex_init(&file->base.lock, NULL);
	DM_RANK_MUTEX(&file->base.lock, DM_LOCK_STORE_FILE);
	file->lower = below->file;
	take_version(file);
	return &file->base;
}

/* It has a use of the lower file only if the whole engine is being closed. */
void dm_tier_free_file(struct dm_store_file *base)
{
	pthread_mutex_destroy(&base->lock);
	free(TIER_FILE(base));
}
