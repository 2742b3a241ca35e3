/* Keeping hold of a store file, and telling our changes to it from everyone else's. */
#include <dm/descriptors.h>
#include <dm/file.h>
#include <dm/io.h>
#include <dm/stored.h>

#include <fcntl.h>

/* The coarsest times are FAT's two seconds; the third is for clocks that differ. */
#define TICK_SECONDS 3

static void restamp(struct dm_stored *stored, const struct stat *status)
{
	struct dm_stamp stamp = { .size = (uint64_t)status->st_size,
				  .mtime = status->st_mtim,
				  .ctime = status->st_ctim };

	if (stored->sums.lasting &&
	    (dm_stamp_is_coarse(&stamp) || !dm_same_time(stamp.ctime, stored->stamp.ctime)))
		stored->sums.changed = true;
	stored->stamp = stamp;
	stored->unstamped = false;
	stored->source.size = stored->passed_size = stamp.size;
	stored->passed_mtime = stamp.mtime;
	stored->source.allocated = (uint64_t)status->st_blocks * 512;
	dm_store_show_identity(stored->node, status);
	if (stored->removed)
		stored->node->nlink = 0;
}

void dm_stored_init(struct dm_stored *stored, struct dm_node *node, const struct stat *status)
{
	time_t now = dm_now().tv_sec;

	stored->source.ops = &dm_stored_source_ops;
	stored->node = node;
	pthread_mutex_init(&stored->inode_lock, NULL);
	for (size_t i = 0; i < DM_FDS; i++)
		stored->fds[i] = -1;
	restamp(stored, status);
	if (dm_stamp_is_coarse(&stored->stamp) && status->st_size &&
	    status->st_mtime > now - TICK_SECONDS && status->st_mtime < now + TICK_SECONDS)
		stored->unsure_until_ms = dm_clock_ms() + TICK_SECONDS * UINT64_C(1000);
}

/* Changes that are not saved yet have first call on the descriptors. */
static void keep_place(struct dm_stored *stored, bool wanted)
{
	enum dm_descriptor_need need =
		stored->source.has_changes ? DM_FD_PREFERRED : DM_FD_OPTIONAL;

	if (stored->kept)
		dm_descriptors_return(DM_FOR_PATH_FDS);
	stored->kept = wanted && stored->fds[DM_FD_PATH_ONLY] >= 0 &&
		       dm_descriptors_claim(DM_FOR_PATH_FDS, need);
	if (!stored->kept)
		dm_cleanup_close(&stored->fds[DM_FD_PATH_ONLY]);
}

/* A remote store may tell only now that it could not take what was written. */
static void close_opens(struct dm_stored *stored)
{
	for (size_t i = DM_FD_PATH_ONLY + 1; i < DM_FDS; i++)
		if (stored->fds[i] >= 0 && close(dm_take_fd(&stored->fds[i])) && stored->unflushed)
			stored->flush_failure = -errno;
}

void dm_stored_idle(struct dm_stored *stored, bool has_pages)
{
	close_opens(stored);
	keep_place(stored, has_pages && dm_stored_store(stored)->remote);
}

void dm_stored_free(struct dm_stored *stored)
{
	close_opens(stored);
	keep_place(stored, false);
	dm_radix_clear(&stored->sums.table);
}

/* Some stores go by path, and answer for whichever file has the name now. */
static bool has_our_size(const struct dm_stored *stored, const struct stat *status)
{
	return status->st_ino == stored->node->key.number &&
	       (uint64_t)status->st_size == stored->stamp.size;
}

static bool has_our_data(const struct dm_stored *stored, const struct stat *status)
{
	return has_our_size(stored, status) && dm_same_time(status->st_mtim, stored->stamp.mtime);
}

static bool is_untouched(const struct dm_stored *stored, const struct stat *status)
{
	return has_our_data(stored, status) && dm_same_time(status->st_ctim, stored->stamp.ctime) &&
	       (status->st_nlink || !stored->node->nlink);
}

static bool has_our_identity(const struct dm_node *node, const struct stat *status)
{
	return (status->st_mode & ALLPERMS) == node->mode && status->st_uid == node->uid &&
	       status->st_gid == node->gid && status->st_nlink == node->nlink;
}

/* Write-back keeps set-id bits, so what was written under other rights must not reach such a file.
 */
static bool gains_set_id(const struct dm_node *node, const struct stat *status)
{
	mode_t bits = status->st_mode & (S_ISUID | S_ISGID);

	return bits &&
	       (bits & ~node->mode || status->st_uid != node->uid || status->st_gid != node->gid);
}

/* Compares a fresh status with the stamp. A new ctime that nothing else explains may be a rewrite
 * with the old mtime put back, or just a rename. `strict` assumes the worst, which is right when
 * it costs no more than a reload. Holds the node's lock. */
static void judge(struct dm_stored *stored, const struct stat *status, bool strict)
{
	struct dm_node *node = stored->node;
	bool touched = !dm_same_time(status->st_ctim, stored->stamp.ctime);

	if (stored->changing)
		return;
	if (stored->unstamped || (stored->unflushed && (status->st_nlink || stored->removed) &&
				  has_our_size(stored, status) && !gains_set_id(node, status))) {
		restamp(stored, status);
		return;
	}
	stored->outside_size = (uint64_t)status->st_size;
	stored->rewritten |= !has_our_data(stored, status) || gains_set_id(node, status);
	stored->doubted |= touched;
	stored->suspect |= touched && has_our_identity(node, status);
	if (stored->rewritten || (!status->st_nlink && node->nlink) || (strict && stored->suspect))
		stored->source.stale = true;
	if (stored->source.stale || !touched)
		return;
	node->ctime = status->st_ctim;
	restamp(stored, status);
}

/* Gives 1 or 0, or -EAGAIN if only a fresh status can tell. */
static int is_plainly_at(struct dm_stored *stored, const struct stat *status)
{
	DM_LOCK(&stored->node->lock);
	if (stored->source.stale || stored->node->file->state == DM_FILE_GONE)
		return false;
	if (stored->unsure_until_ms && dm_clock_ms() >= stored->unsure_until_ms)
		stored->doubted = stored->suspect = true;
	return !stored->suspect && is_untouched(stored, status) ? true : -EAGAIN;
}

bool dm_stored_is_at(struct dm_stored *stored, int directory, const char *name,
		     const struct stat *status)
{
	struct dm_file *file = stored->node->file;
	int result = dm_store_is_node(stored->node, status) ? is_plainly_at(stored, status) : false;
	struct stat fresh;

	if (result != -EAGAIN)
		return result;
	/* We may have changed it since `status` was taken; under this lock, we cannot. */
	DM_LOCK(&stored->inode_lock);
	if (dm_store_examine(dm_stored_store(stored), directory, name, &fresh) ||
	    !dm_store_is_node(stored->node, &fresh))
		return false;
	DM_LOCK(&stored->node->lock);
	judge(stored, &fresh,
	      !stored->source.has_changes && !file->writers && !file->writing_holders);
	return !stored->source.stale && file->state != DM_FILE_GONE;
}

static int held_fd(struct dm_stored *stored, enum dm_stored_fd which)
{
	DM_LOCK(&stored->node->lock);
	return stored->fds[which];
}

bool dm_stored_is_open(struct dm_stored *stored)
{
	return held_fd(stored, DM_FD_READ) >= 0 || held_fd(stored, DM_FD_WRITE) >= 0;
}

/* Keeps the result of an open, unless another thread was quicker. Holds the node's lock. */
static int keep_fd(struct dm_stored *stored, enum dm_stored_fd which, int opened)
{
	DM_AUTO_CLOSE int fd = opened;

	if (stored->fds[which] < 0 && fd < 0)
		return fd;
	if (stored->fds[which] < 0)
		stored->fds[which] = dm_take_fd(&fd);
	return stored->fds[which];
}

int dm_stored_find(struct dm_stored *stored)
{
	int fd = held_fd(stored, DM_FD_PATH_ONLY);

	if (fd >= 0)
		return fd;
	fd = dm_store_reach(stored->node);
	DM_LOCK(&stored->node->lock);
	fd = keep_fd(stored, DM_FD_PATH_ONLY, fd);
	stored->source.stale |= fd == -ESTALE;
	return fd;
}

/* A remote store answers -ESTALE for a file that has lost its last name, perhaps before we learn
 * that it did so by our hand. Holds the node's lock. */
static void note_loss(struct dm_stored *stored)
{
	stored->source.stale |= !stored->removed && !stored->removing;
}

/* Holds `inode_lock`, as does the next. */
static int examine(struct dm_stored *stored, struct stat *status)
{
	int result = dm_store_examine(dm_stored_store(stored), held_fd(stored, DM_FD_PATH_ONLY), "",
				      status);

	if (result == -ESTALE) {
		DM_LOCK(&stored->node->lock);
		note_loss(stored);
	}
	return result;
}

static int inspect(struct dm_stored *stored)
{
	struct stat status;
	int result = examine(stored, &status);

	if (result && result != -ESTALE)
		return result;
	DM_LOCK(&stored->node->lock);
	if (!result)
		judge(stored, &status, false);
	return stored->source.stale ? -ESTALE : 0;
}

int dm_stored_check(struct dm_stored *stored)
{
	int fd = dm_stored_find(stored);
	struct stat status;

	if (fd < 0)
		return fd;
	/* Many may wait for a server at once, as long as nothing has changed. */
	if (dm_stored_store(stored)->remote &&
	    !dm_store_examine(dm_stored_store(stored), fd, "", &status)) {
		DM_LOCK(&stored->node->lock);
		if (is_untouched(stored, &status))
			return stored->source.stale ? -ESTALE : 0;
	}
	DM_LOCK(&stored->inode_lock);
	return inspect(stored);
}

int dm_stored_open(struct dm_stored *stored)
{
	int fd = dm_stored_store(stored)->remote ? dm_store_open_node(stored->node) : -EOPNOTSUPP;

	if (fd >= 0) {
		DM_LOCK(&stored->node->lock);
		keep_fd(stored, DM_FD_READ, fd);
	}
	return fd == -ESTALE ? fd : dm_stored_check(stored);
}

int dm_stored_begin(struct dm_stored *stored)
{
	int fd = dm_stored_find(stored);
	int result;

	if (fd < 0)
		return fd;
	/* Sealed sums answer to the stamp as it is now. */
	dm_stored_prepare_sums(stored);
	DM_LOCK(&stored->inode_lock);
	result = inspect(stored);
	DM_LOCK(&stored->node->lock);
	stored->changing += !result;
	return result ?: fd;
}

static struct timespec mtime_of(struct dm_node *node)
{
	DM_LOCK(&node->lock);
	return node->mtime;
}

void dm_stored_end(struct dm_stored *stored, bool data_changed)
{
	DM_LOCK(&stored->inode_lock);
	struct dm_node *node = stored->node;
	/* The file keeps the time of the user's write, not that of our write-back. */
	const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, mtime_of(node) };
	struct stat status;
	int result;

	if (data_changed)
		futimens(held_fd(stored, DM_FD_WRITE), times);
	result = examine(stored, &status);
	DM_LOCK(&node->lock);
	if (data_changed)
		stored->unsynced = stored->sums.lasting = stored->sums.changed = true;
	stored->unsure_until_ms = 0;
	if (result)
		stored->unstamped = true;
	/* Writing removes no name, so someone else has, unless another change of ours is under way.
	 */
	else if (data_changed && !status.st_nlink && node->nlink && stored->changing == 1)
		stored->source.stale = true;
	else
		restamp(stored, &status);
	stored->changing--;
	if (stored->unsynced || dm_stored_needs_seal(stored))
		dm_flusher_watch(node->file);
}

void dm_stored_begin_removal(struct dm_stored *stored)
{
	DM_LOCK(&stored->node->lock);
	stored->removing++;
}

void dm_stored_end_removal(struct dm_stored *stored, bool removed)
{
	if (removed)
		dm_sums_unseal(dm_stored_store(stored), stored->node->key.number, false);
	DM_LOCK(&stored->node->lock);
	stored->removing--;
	if (!removed || stored->source.stale || !stored->changing)
		return;
	/* The stamp would say so too, but the store may fail before it is taken. */
	stored->node->nlink = 0;
	stored->removed = dm_stored_store(stored)->remote;
}

bool dm_stored_was_removed(struct dm_stored *stored)
{
	for (;; dm_sleep_ms(1)) {
		DM_LOCK(&stored->node->lock);
		if (!stored->removing)
			return stored->removed;
	}
}

static bool lacks_mtime(struct dm_stored *stored, struct timespec mtime)
{
	DM_LOCK(&stored->node->lock);
	return !dm_same_time(stored->stamp.mtime, mtime);
}

void dm_stored_flushed(struct dm_stored *stored)
{
	DM_LOCK(&stored->inode_lock);
	const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, mtime_of(stored->node) };

	/* Only whoever may write the file sets this. */
	if (!stored->unflushed)
		return;
	if (!inspect(stored) && lacks_mtime(stored, times[1])) {
		utimensat(held_fd(stored, DM_FD_PATH_ONLY), "", times, AT_EMPTY_PATH);
		inspect(stored);
	}
	DM_LOCK(&stored->node->lock);
	stored->unflushed = false;
}

int dm_stored_fd(struct dm_stored *stored, enum dm_stored_fd which)
{
	static const int flags[DM_FDS] = { [DM_FD_READ] = O_RDONLY,
					   [DM_FD_DIRECT] = O_RDONLY | O_DIRECT,
					   [DM_FD_WRITE] = O_WRONLY };
	int fd = held_fd(stored, which);
	int place = fd < 0 ? dm_stored_find(stored) : fd;

	if (fd >= 0 || place < 0)
		return place;
	fd = dm_sys(open(DM_FD_PATH(place), flags[which] | O_CLOEXEC));
	if (fd == -EACCES && !dm_stored_store(stored)->readonly && dm_stored_begin(stored) >= 0) {
		/* The lock keeps the borrowed mode out of the node. */
		pthread_mutex_lock(&stored->inode_lock);
		fd = dm_store_force_open(place, flags[which]);
		pthread_mutex_unlock(&stored->inode_lock);
		dm_stored_end(stored, false);
	}
	DM_LOCK(&stored->node->lock);
	if (fd == -ENOENT || fd == -ESTALE) {
		note_loss(stored);
		fd = -ESTALE;
	}
	return keep_fd(stored, which, fd);
}
