/* Changing a store file's data, with its checksums kept true. */
#include <dm/device.h>
#include <dm/io.h>
#include <dm/stored.h>

#include <fcntl.h>
#include <limits.h>
#include <sys/statvfs.h>

/* Writes this large are started at once, so that the disk works while we copy the next. */
#define WORTH_STARTING (256 * DM_KIB)
/* Every filesystem takes a file of this size. */
#define SURELY_FITS (2 * DM_GIB - 1)

static int fail(struct dm_stored *stored, struct dm_error *error, int result, const char *action)
{
	if (result == -ESTALE && dm_stored_check(stored) == -ESTALE)
		return dm_fail(error, ESTALE, "the file was changed in the store from outside");
	return result ? dm_fail_call(error, result, "cannot %s the store", action) : 0;
}

/* If the machine fails halfway through a change, no record may be left to call that damage. */
static int unseal(struct dm_stored *stored)
{
	struct dm_node *node = stored->node;
	bool on_disk;
	int result;

	pthread_mutex_lock(&node->lock);
	on_disk = stored->sums.on_disk && node->nlink;
	pthread_mutex_unlock(&node->lock);
	result = on_disk ? dm_sums_unseal(node->tree->store, node->key.number, true) : 0;
	if (on_disk && !result) {
		DM_LOCK(&node->lock);
		stored->sums.on_disk = false;
	}
	return result;
}

/* Returns the descriptor to write. */
static int begin_data_change(struct dm_stored *stored)
{
	int result = dm_stored_begin(stored);
	int fd;

	if (result < 0)
		return result;
	fd = dm_stored_fd(stored, DM_FD_WRITE);
	result = fd < 0 ? fd : unseal(stored);
	if (result)
		dm_stored_end(stored, false);
	return result ?: fd;
}

static void set_sum(struct dm_stored *stored, uint64_t offset, uint64_t sum)
{
	DM_LOCK(&stored->node->lock);
	dm_sums_set(&stored->sums, offset / DM_BLOCK, sum);
}

static int write_bytes(struct dm_stored *stored, int fd, struct dm_range range, const void *data)
{
	int result = dm_write_at(fd, range, data);

	if (result)
		return result;
	stored->node->tree->device->stats.store_write_bytes += range.length;
	if (range.length >= WORTH_STARTING)
		sync_file_range(fd, (off_t)range.offset, (off_t)range.length,
				SYNC_FILE_RANGE_WRITE);
	return 0;
}

int dm_stored_write(struct dm_stored *stored, struct dm_range range, const void *data,
		    struct dm_error *error)
{
	int fd = begin_data_change(stored);
	int result;

	if (fd < 0)
		return fail(stored, error, fd, "write");
	result = write_bytes(stored, fd, range, data);
	DM_FOR_PIECES(block, range, DM_BLOCK) {
		const char *bytes = (const char *)data + (block.offset - range.offset);

		set_sum(stored, block.offset,
			result ? DM_SUM_UNKNOWN : dm_sum_of(bytes, block.length));
	}
	pthread_mutex_lock(&stored->node->lock);
	/* In case the stamp cannot be had. */
	if (!result)
		stored->source.size = dm_max(stored->source.size, dm_end(range));
	stored->unflushed = dm_stored_store(stored)->remote;
	pthread_mutex_unlock(&stored->node->lock);
	dm_stored_end(stored, true);
	return fail(stored, error, result, "write");
}

static int conflict_fd(struct dm_stored *stored)
{
	struct dm_node *node = stored->node;
	char name[NAME_MAX + 1];
	struct dm_error note;
	int fd;

	pthread_mutex_lock(&node->lock);
	fd = stored->fds[DM_FD_CONFLICT];
	pthread_mutex_unlock(&node->lock);
	if (fd >= 0)
		return fd;
	fd = dm_store_create_conflict(node, name, sizeof(name));
	if (fd < 0)
		return fd;
	dm_explain(&note,
		   "conflict: the file was changed in the store from outside; the blocks that "
		   "were changed here are saved in %s",
		   name);
	dm_report_node(node, geteuid(), "write-back", -ESTALE, &note);
	DM_LOCK(&node->lock);
	return stored->fds[DM_FD_CONFLICT] = fd;
}

int dm_stored_write_conflict(struct dm_stored *stored, struct dm_range range, const void *data,
			     uint64_t size, struct dm_error *error)
{
	int fd = conflict_fd(stored);
	int result = fd < 0 ? fd : dm_sys(ftruncate(fd, (off_t)size));

	result = result ?: write_bytes(stored, fd, range, data);
	if (result)
		return dm_fail_call(error, result, "cannot save a conflict in the store");
	DM_LOCK(&stored->node->lock);
	stored->unsynced = stored->diverged = true;
	return 0;
}

void dm_stored_let_go(struct dm_stored *stored, struct dm_range written)
{
	const unsigned wait =
		SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
	int fd = dm_stored_fd(stored, DM_FD_WRITE);
	int result = fd < 0 ? 0
			    : dm_sys(sync_file_range(fd, (off_t)written.offset,
						     (off_t)written.length, wait));

	if (fd >= 0 && !result)
		posix_fadvise(fd, (off_t)written.offset, (off_t)written.length,
			      POSIX_FADV_DONTNEED);
	if (result && result != -ENOSYS) {
		DM_LOCK(&stored->node->lock);
		stored->flush_failure = result;
	}
}

/* Some stores send a file's data only when a descriptor of it is closed. */
static int sync_and_flush(const struct dm_stored *stored, int fd)
{
	int result = dm_sys(fsync(fd));
	int copy;

	if (result || !dm_stored_store(stored)->remote)
		return result;
	copy = dm_sys(fcntl(fd, F_DUPFD_CLOEXEC, 0));
	return copy < 0 ? copy : dm_sys(close(copy));
}

/* Syncs what was written before the file went stale, and after. */
static int sync_stale(struct dm_stored *stored)
{
	int conflict;
	int result;
	int old;

	pthread_mutex_lock(&stored->node->lock);
	old = stored->fds[DM_FD_WRITE];
	conflict = stored->fds[DM_FD_CONFLICT];
	pthread_mutex_unlock(&stored->node->lock);
	result = old < 0 ? 0 : dm_sys(fsync(old));
	return result || conflict < 0 ? result : sync_and_flush(stored, conflict);
}

static int sync_file(struct dm_stored *stored, struct dm_range written)
{
	int result = dm_stored_check(stored);
	int fd;

	if (result)
		return result == -ESTALE ? sync_stale(stored) : result;
	fd = dm_stored_fd(stored, DM_FD_WRITE);
	result = fd < 0 ? fd : sync_and_flush(stored, fd);
	if (result)
		return result;
	if (written.length >= WORTH_STARTING)
		posix_fadvise(fd, (off_t)written.offset, (off_t)written.length,
			      POSIX_FADV_DONTNEED);
	dm_stored_flushed(stored);
	return 0;
}

int dm_stored_sync(struct dm_stored *stored, struct dm_range written, struct dm_error *error)
{
	struct dm_node *node = stored->node;
	uint32_t changes;
	bool unsynced;
	int result;

	pthread_mutex_lock(&node->lock);
	unsynced = stored->unsynced;
	changes = node->changes;
	result = stored->flush_failure;
	stored->flush_failure = 0;
	pthread_mutex_unlock(&node->lock);
	if (!unsynced)
		return 0;
	result = sync_file(stored, written) ?: result;
	if (result)
		return fail(stored, error, result, "sync");
	DM_LOCK(&node->lock);
	stored->unsynced = false;
	node->synced = changes;
	return 0;
}

/* The sum that the last block will have once the file is cut at `size`; 0 if it needs no new one.
 */
static int sum_after_cut(struct dm_stored *stored, uint64_t size, uint64_t *sum,
			 struct dm_error *error)
{
	struct dm_range block = { dm_round_down(size, DM_BLOCK), DM_BLOCK };
	DM_AUTO_STAGING char *staging = NULL;
	bool cuts;
	int result;

	pthread_mutex_lock(&stored->node->lock);
	cuts = size < stored->source.size && size % DM_BLOCK && !stored->source.stale;
	pthread_mutex_unlock(&stored->node->lock);
	if (!cuts)
		return 0;
	staging = dm_staging_take();
	result = staging ? dm_stored_read(stored, block, staging, error) : -ENOMEM;
	if (!result)
		*sum = dm_sum_of(staging, size - block.offset);
	return result;
}

int dm_stored_resize(struct dm_stored *stored, uint64_t size, struct dm_error *error)
{
	uint64_t sum = 0;
	int result = sum_after_cut(stored, size, &sum, error);
	int fd;

	if (result)
		return result;
	fd = begin_data_change(stored);
	if (fd < 0 && fd != -ESTALE)
		return fail(stored, error, fd, "resize a file in");
	dm_stored_prepare_sums(stored);
	result = fd < 0 ? 0 : dm_sys(ftruncate(fd, (off_t)size));
	if (!result) {
		DM_LOCK(&stored->node->lock);
		/* A stale file is cut for its remaining users only. */
		stored->source.size = fd < 0 ? dm_min(stored->source.size, size) : size;
		stored->diverged |= fd < 0;
		dm_sums_zero(&stored->sums, dm_div_up(size, DM_BLOCK), UINT64_MAX);
		if (sum || (fd < 0 && size % DM_BLOCK && size == stored->source.size))
			dm_sums_set(&stored->sums, size / DM_BLOCK, sum ?: DM_SUM_UNKNOWN);
		dm_node_modified(stored->node);
	}
	if (fd >= 0)
		dm_stored_end(stored, !result);
	return fail(stored, error, result, "resize a file in");
}

int dm_stored_punch(struct dm_stored *stored, struct dm_range range, struct dm_error *error)
{
	int fd = begin_data_change(stored);
	int result;

	if (fd < 0)
		return fail(stored, error, fd, "punch a hole in");
	result = dm_sys(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				  (off_t)range.offset, (off_t)range.length));
	if (!result) {
		DM_LOCK(&stored->node->lock);
		dm_sums_zero(&stored->sums, range.offset / DM_BLOCK,
			     dm_div_up(dm_end(range), DM_BLOCK));
		/* These zeros may be served from memory, with no sum to show for them. */
		stored->diverged |= range.offset / DM_BLOCK < stored->sums.known_from;
		dm_node_modified(stored->node);
	}
	dm_stored_end(stored, !result);
	return fail(stored, error, result, "punch a hole in");
}

static int allocate(int fd, struct dm_range range)
{
	return dm_sys(fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)range.offset, (off_t)range.length));
}

static int reserve(struct dm_stored *stored, int fd, struct dm_range range, struct dm_error *error)
{
	struct statvfs disk;
	struct stat status;
	int result = dm_sys(fstat(fd, &status)) ?: dm_sys(fstatvfs(fd, &disk));
	uint64_t left;

	/* A remote store may tell nothing of a removed file, though it still takes writes. */
	if (result == -ESTALE || result == -ENOENT)
		return fail(stored, error, allocate(fd, range), "allocate space in");
	if (result)
		return fail(stored, error, result, "examine");
	left = (uint64_t)disk.f_bavail * disk.f_frsize;
	if (disk.f_blocks && range.length > left + (uint64_t)status.st_blocks * 512)
		return dm_fail(error, ENOSPC, "needs %s, but %s is free in the store",
			       DM_HUMAN(range.length), DM_HUMAN(left));
	result = allocate(fd, range);
	/* Some filesystems keep what they took before they ran out. */
	if (result == -ENOSPC && ftruncate(fd, status.st_size))
		result = -errno;
	return fail(stored, error, result, "allocate space in");
}

int dm_stored_reserve(struct dm_stored *stored, struct dm_range range, struct dm_error *error)
{
	int fd = begin_data_change(stored);
	int result;

	if (fd < 0)
		return fail(stored, error, fd, "allocate space in");
	result = reserve(stored, fd, range, error);
	dm_stored_end(stored, true);
	return result;
}

int dm_stored_check_size(struct dm_stored *stored, uint64_t size, struct dm_error *error)
{
	int fd = size > SURELY_FITS ? dm_stored_fd(stored, DM_FD_WRITE) : -1;

	/* A filesystem refuses to seek past the largest file that it can hold. */
	if (fd >= 0 && lseek(fd, (off_t)size, SEEK_SET) < 0 && errno == EINVAL)
		return dm_fail(error, EFBIG, "the store cannot hold a file of %s", DM_HUMAN(size));
	return 0;
}
