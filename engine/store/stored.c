/* Keeping hold of a store file, and telling our changes to it from everyone else's. */
#include <dm/file.h>
#include <dm/io.h>
#include <dm/stored.h>

#include <fcntl.h>
#include <syslog.h>

static void restamp(struct dm_stored *stored, const struct stat *status)
{
	struct dm_stamp stamp = { (uint64_t)status->st_size, status->st_mtim, status->st_ctim };

	if (stored->sums.lasting && !dm_same_time(stamp.ctime, stored->stamp.ctime))
		stored->sums.changed = true;
	stored->stamp = stamp;
	stored->unstamped = false;
	stored->size = stamp.size;
	stored->allocated = (uint64_t)status->st_blocks * 512;
	dm_store_show_identity(stored->node, status);
}

void dm_stored_init(struct dm_stored *stored, struct dm_node *node, const struct stat *status)
{
	stored->node = node;
	for (size_t i = 0; i < DM_FDS; i++)
		stored->fds[i] = -1;
	restamp(stored, status);
}

void dm_stored_close(struct dm_stored *stored)
{
	for (size_t i = 0; i < DM_FDS; i++)
		dm_cleanup_close(&stored->fds[i]);
}

void dm_stored_free(struct dm_stored *stored)
{
	dm_stored_close(stored);
	dm_radix_clear(&stored->sums.table);
}

static int load_sums(struct dm_stored *stored)
{
	const struct dm_node *node = stored->node;

	if (stored->sums.loaded)
		return 0;
	return dm_sums_load(&stored->sums, node->tree->store, node->key.number, &stored->stamp);
}

int dm_stored_require_sums(struct dm_stored *stored, struct dm_error *error)
{
	int result;

	DM_LOCK(&stored->node->lock);
	result = load_sums(stored);
	return result ? dm_fail_call(error, result,
				     "cannot read its checksums in " DM_STORE_PRIVATE)
		      : 0;
}

struct dm_sums *dm_stored_sums(struct dm_stored *stored)
{
	load_sums(stored);
	stored->sums.loaded = true;
	return &stored->sums;
}

static bool has_our_data(const struct dm_stored *stored, const struct stat *status)
{
	return (uint64_t)status->st_size == stored->stamp.size &&
	       dm_same_time(status->st_mtim, stored->stamp.mtime);
}

static bool has_our_identity(const struct dm_node *node, const struct stat *status)
{
	return (status->st_mode & ALLPERMS) == node->mode && status->st_uid == node->uid &&
	       status->st_gid == node->gid && status->st_nlink == node->nlink;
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
	if (stored->unstamped) {
		restamp(stored, status);
		return;
	}
	stored->rewritten |= !has_our_data(stored, status);
	stored->doubted |= touched;
	stored->suspect |= touched && has_our_identity(node, status);
	if (stored->rewritten || (!status->st_nlink && node->nlink) || (strict && stored->suspect))
		stored->stale = true;
	if (stored->stale || !touched)
		return;
	node->ctime = status->st_ctim;
	restamp(stored, status);
}

bool dm_stored_is_at(struct dm_stored *stored, int directory, const char *name,
		     const struct stat *status)
{
	struct dm_file *file = stored->node->file;
	struct stat fresh;

	if (!dm_store_is_node(stored->node, status))
		return false;
	DM_LOCK(&stored->node->lock);
	if (stored->stale || file->state == DM_FILE_GONE)
		return false;
	if (!stored->suspect && has_our_data(stored, status) &&
	    dm_same_time(status->st_ctim, stored->stamp.ctime))
		return true;
	/* We may have changed it since `status` was taken; under the lock, we cannot. */
	if (fstatat(directory, name, &fresh, AT_SYMLINK_NOFOLLOW) ||
	    !dm_store_is_node(stored->node, &fresh))
		return false;
	judge(stored, &fresh, !stored->has_changes && !file->writers && !file->writing_holders);
	return !stored->stale;
}

static int held_fd(struct dm_stored *stored, enum dm_stored_fd which)
{
	DM_LOCK(&stored->node->lock);
	return stored->fds[which];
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
	int fd = held_fd(stored, DM_FD_PLACE);

	if (fd >= 0)
		return fd;
	fd = dm_store_reach(stored->node);
	DM_LOCK(&stored->node->lock);
	fd = keep_fd(stored, DM_FD_PLACE, fd);
	stored->stale |= fd == -ESTALE;
	return fd;
}

/* Holds the node's lock. */
static int inspect(struct dm_stored *stored, int fd)
{
	struct stat status;

	if (fstat(fd, &status))
		return -errno;
	judge(stored, &status, false);
	return stored->stale ? -ESTALE : 0;
}

int dm_stored_check(struct dm_stored *stored)
{
	int fd = dm_stored_find(stored);

	DM_LOCK(&stored->node->lock);
	return fd < 0 ? fd : inspect(stored, fd);
}

int dm_stored_begin(struct dm_stored *stored)
{
	int fd = dm_stored_find(stored);
	int result;

	DM_LOCK(&stored->node->lock);
	result = fd < 0 ? fd : inspect(stored, fd);
	if (result)
		return result;
	/* Sealed sums answer to the stamp as it is now. */
	dm_stored_sums(stored);
	stored->changing++;
	return fd;
}

void dm_stored_end(struct dm_stored *stored, bool data_changed)
{
	struct dm_node *node = stored->node;
	struct stat status;

	DM_LOCK(&node->lock);
	if (data_changed) {
		/* The file keeps the time of the user's write, not that of our write-back. */
		const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, node->mtime };

		futimens(stored->fds[DM_FD_WRITE], times);
		stored->unsynced = stored->sums.lasting = stored->sums.changed = true;
	}
	if (fstat(stored->fds[DM_FD_PLACE], &status))
		stored->unstamped = true;
	/* Writing removes no name, so someone else has. */
	else if (data_changed && !status.st_nlink && node->nlink)
		stored->stale = true;
	else
		restamp(stored, &status);
	stored->changing--;
	if (stored->unsynced || dm_stored_needs_seal(stored))
		dm_keeper_watch(node->file);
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
	if (fd == -EACCES && !stored->node->tree->store->readonly && dm_stored_begin(stored) >= 0) {
		/* The lock keeps the borrowed mode out of the node. */
		pthread_mutex_lock(&stored->node->lock);
		fd = dm_store_force_open(place, flags[which]);
		pthread_mutex_unlock(&stored->node->lock);
		dm_stored_end(stored, false);
	}
	DM_LOCK(&stored->node->lock);
	return keep_fd(stored, which, fd);
}

bool dm_stored_needs_seal(const struct dm_stored *stored)
{
	return stored->sums.changed && !stored->stale && !stored->doubted && !stored->unstamped &&
	       stored->node->nlink && stored->stamp.size && !stored->node->tree->store->readonly;
}

static void *encode(struct dm_stored *stored, size_t *size)
{
	DM_LOCK(&stored->node->lock);
	if (!dm_stored_needs_seal(stored) || stored->unsynced || stored->changing)
		return NULL;
	dm_sums_complete(&stored->sums);
	stored->sums.changed = false;
	stored->sums.on_disk = true;
	return dm_sums_encode(&stored->sums, stored->node->key.number, &stored->stamp, size);
}

void dm_stored_seal(struct dm_stored *stored)
{
	struct dm_node *node = stored->node;
	size_t size = 0;
	DM_AUTO_FREE void *record = encode(stored, &size);
	int result = record ? dm_sums_seal(node->tree->store, node->key.number, record, size) : 0;
	DM_AUTO_FREE char *path = result ? dm_node_path(node) : NULL;

	if (path)
		dm_log(LOG_NOTICE, "%s: %s stays unchecked: cannot record its checksums: %s",
		       node->tree->device->config.name, path, dm_error_text(NULL, result));
}
