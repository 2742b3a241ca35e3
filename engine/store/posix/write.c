/* Changing a store file's data, and saving a conflict when that is too late. */
#include "posix.h"

#include <dm/text.h>

#include <limits.h>

/* Writes this large are started at once, so that the disk works while we copy the next. */
#define WORTH_STARTING (256 * DM_KIB)
/* Every filesystem takes a file of this size. */
#define SURELY_FITS (2 * DM_GIB - 1)
#define MOST_CONFLICTS 100000

static int fail(struct posix_file *file, struct dm_error *error, int result, const char *action)
{
	if (result == -ESTALE && dm_store_file_revalidate(&file->base) == -ESTALE)
		return dm_fail(error, ESTALE, "the file was changed in the store from outside");
	return result ? dm_fail_call(error, result, "cannot %s the store", action) : 0;
}

/* If the machine fails halfway through a change, no record may be left to call that damage. */
static int unseal(struct posix_file *file)
{
	int result;

	if (!file->may_have_record || !DM_LOCKED(&file->base.lock, file->known.nlink))
		return 0;
	result = dm_posix_remove_record(file, true);
	file->may_have_record = result != 0;
	return result;
}

/* Returns the descriptor to write. */
static int begin_data_change(struct posix_file *file)
{
	int result = dm_posix_is_lost(file) ? -ESTALE : dm_posix_begin_change(file);
	int fd;

	if (result < 0)
		return result;
	fd = dm_posix_fd(file, FD_WRITE);
	result = fd < 0 ? fd : unseal(file);
	if (result)
		dm_posix_end_change(file, false);
	return result ?: fd;
}

static int write_bytes(struct posix_file *file, int fd, struct dm_range range, const void *data)
{
	int result = dm_write_at(fd, range, data);

	if (result)
		return result;
	file->base.store->config.stats->write_bytes += range.length;
	if (range.length >= WORTH_STARTING)
		sync_file_range(fd, (off_t)range.offset, (off_t)range.length,
				SYNC_FILE_RANGE_WRITE);
	return 0;
}

/* The end of a change shows the size too, unless the store fails first. */
static void clamp_size(struct posix_file *file, uint64_t least, uint64_t most)
{
	struct dm_source *source = &file->base.source;

	DM_LOCK(&file->base.lock);
	dm_store_file_set_size(&file->base, dm_min(dm_max(source->size, least), most),
			       source->allocated);
}

static int posix_write(struct dm_source *source, struct dm_range range, const void *data,
		       struct dm_error *error)
{
	struct posix_file *file = SOURCE_FILE(source);
	int fd = begin_data_change(file);
	int result;

	if (fd < 0)
		return fail(file, error, fd, "write");
	result = write_bytes(file, fd, range, data);
	if (!result)
		clamp_size(file, dm_end(range), DM_SIZE_MAX);
	dm_posix_end_change(file, true);
	return fail(file, error, result, "write");
}

static int create_numbered(int directory, const char *base, char *name, size_t size)
{
	int fd = -EEXIST;

	for (unsigned n = 1; fd == -EEXIST && n <= MOST_CONFLICTS; n++) {
		snprintf(name, size, "%.*s.conflict-%u", NAME_MAX - 16, base, n);
		fd = dm_sys(openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	}
	return fd;
}

/* Creates NAME.conflict-N beside the file, and returns a descriptor to write it. It is for the
 * file's owner alone, since the old file may have had an ACL that went with it. */
static int create_conflict(struct posix_file *file, char *name, size_t size)
{
	DM_AUTO_STORE_HANDLE struct dm_store_handle parent =
		upcalls_of(file)->get_parent(file->base.owner);
	DM_AUTO_FREE char *path = upcalls_of(file)->path(file->base.owner);
	/* If its directory has gone too, the top of the store will do. */
	DM_AUTO_CLOSE int directory = dm_posix_reopen(
		parent.id < 0 ? store_of(file)->root : parent.id, O_RDONLY | O_DIRECTORY);
	DM_AUTO_CLOSE int fd = -1;
	struct dm_attributes shown;

	if (!path || directory < 0)
		return path ? directory : -ENOMEM;
	upcalls_of(file)->get_attributes(file->base.owner, &shown);
	fd = CREATE_AS(shown.uid, shown.gid, directory,
		       create_numbered(directory, basename(path), name, size));
	if (fd < 0)
		return fd;
	return dm_posix_sync_directory(directory) ?: dm_take_fd(&fd);
}

static int conflict_fd(struct posix_file *file)
{
	int fd = dm_posix_held_fd(file, FD_CONFLICT);
	char name[NAME_MAX + 1];
	struct dm_error note;

	if (fd >= 0)
		return fd;
	fd = create_conflict(file, name, sizeof(name));
	if (fd < 0)
		return fd;
	dm_explain(&note,
		   "conflict: the file was changed in the store from outside; the blocks that "
		   "were changed here are saved in %s",
		   name);
	upcalls_of(file)->report_conflict(file->base.owner, &note);
	return dm_posix_keep_fd(file, FD_CONFLICT, fd);
}

static int posix_write_conflict(struct dm_source *source, struct dm_range range, const void *data,
				uint64_t size, struct dm_error *error)
{
	struct posix_file *file = SOURCE_FILE(source);
	int fd = conflict_fd(file);
	int result = fd < 0 ? fd : dm_sys(ftruncate(fd, (off_t)size));

	result = result ?: write_bytes(file, fd, range, data);
	if (result)
		return dm_fail_call(error, result, "cannot save a conflict in the store");
	file->unsynced = true;
	return 0;
}

static void posix_write_behind(struct dm_source *source, struct dm_range written)
{
	struct posix_file *file = SOURCE_FILE(source);
	const unsigned wait =
		SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
	int fd = dm_posix_fd(file, FD_WRITE);
	int result = fd < 0 ? 0
			    : dm_sys(sync_file_range(fd, (off_t)written.offset,
						     (off_t)written.length, wait));

	if (fd >= 0 && !result)
		posix_fadvise(fd, (off_t)written.offset, (off_t)written.length,
			      POSIX_FADV_DONTNEED);
	if (result && result != -ENOSYS)
		file->flush_failure = result;
}

/* Some stores send a file's data only when a descriptor of it is closed. */
static int sync_and_flush(const struct posix_file *file, int fd)
{
	int result = dm_sys(fsync(fd));
	int copy;

	if (result || !store_of(file)->remote)
		return result;
	copy = dm_sys(fcntl(fd, F_DUPFD_CLOEXEC, 0));
	return copy < 0 ? copy : dm_sys(close(copy));
}

/* Syncs what was written before the file went stale, and after. */
static int sync_stale(struct posix_file *file)
{
	int old = dm_posix_held_fd(file, FD_WRITE);
	int conflict = dm_posix_held_fd(file, FD_CONFLICT);
	int result = old < 0 ? 0 : dm_sys(fsync(old));

	return result || conflict < 0 ? result : sync_and_flush(file, conflict);
}

static int sync_file(struct posix_file *file, struct dm_range written)
{
	int result = dm_store_file_revalidate(&file->base);
	int fd;

	if (result)
		return result == -ESTALE ? sync_stale(file) : result;
	fd = dm_posix_fd(file, FD_WRITE);
	result = fd < 0 ? fd : sync_and_flush(file, fd);
	if (result)
		return result;
	if (written.length >= WORTH_STARTING)
		posix_fadvise(fd, (off_t)written.offset, (off_t)written.length,
			      POSIX_FADV_DONTNEED);
	dm_posix_flushed(file);
	return 0;
}

/* A close that is under way has the lease, and may yet add a failure. */
static int take_flush_failure(struct posix_file *file)
{
	DM_LEASE(file->unflushed ? &file->base.inode_lease : NULL, DM_LOCK_INODE);
	return atomic_exchange(&file->flush_failure, 0);
}

static int posix_sync(struct dm_source *source, struct dm_range written, struct dm_error *error)
{
	struct posix_file *file = SOURCE_FILE(source);
	struct dm_attributes shown;
	uint32_t changes;
	int result, earlier;

	if (!file->unsynced) {
		file->flush_failure = 0;
		return 0;
	}
	changes = upcalls_of(file)->get_attributes(file->base.owner, &shown);
	result = sync_file(file, written);
	earlier = take_flush_failure(file);
	if (result || earlier)
		return fail(file, error, result ?: earlier, "sync");
	file->unsynced = false;
	upcalls_of(file)->synced(file->base.owner, changes);
	return 0;
}

static int posix_resize(struct dm_source *source, uint64_t size, struct dm_error *error)
{
	struct posix_file *file = SOURCE_FILE(source);
	int fd = begin_data_change(file);
	int result;

	if (fd < 0 && fd != -ESTALE)
		return fail(file, error, fd, "resize a file in");
	result = fd < 0 ? 0 : dm_sys(ftruncate(fd, (off_t)size));
	if (!result) {
		/* A stale file is cut for its remaining users only. */
		clamp_size(file, fd < 0 ? 0 : size, size);
		dm_store_file_notify(&file->base, DM_STORE_MODIFIED);
	}
	if (fd >= 0)
		dm_posix_end_change(file, !result);
	return fail(file, error, result, "resize a file in");
}

static int posix_punch(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	struct posix_file *file = SOURCE_FILE(source);
	int fd = begin_data_change(file);
	int result;

	if (fd < 0)
		return fail(file, error, fd, "punch a hole in");
	result = dm_sys(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				  (off_t)range.offset, (off_t)range.length));
	if (!result)
		dm_store_file_notify(&file->base, DM_STORE_MODIFIED);
	dm_posix_end_change(file, !result);
	return fail(file, error, result, "punch a hole in");
}

static int allocate(int fd, struct dm_range range)
{
	return dm_sys(fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)range.offset, (off_t)range.length));
}

static int allocate_if_room(struct posix_file *file, int fd, struct dm_range range,
			    struct dm_error *error)
{
	struct statvfs disk;
	struct stat status;
	int result = dm_sys(fstat(fd, &status)) ?: dm_sys(fstatvfs(fd, &disk));
	uint64_t left;

	/* A remote store may tell nothing of a removed file, though it still takes writes. */
	if (result == -ESTALE || result == -ENOENT)
		return fail(file, error, allocate(fd, range), "allocate space in");
	if (result)
		return fail(file, error, result, "examine");
	left = (uint64_t)disk.f_bavail * disk.f_frsize;
	if (disk.f_blocks && range.length > left + (uint64_t)status.st_blocks * 512)
		return dm_fail(error, ENOSPC, "needs %s, but %s is free in the store",
			       DM_HUMAN(range.length), DM_HUMAN(left));
	result = allocate(fd, range);
	/* Some filesystems keep what they took before they ran out. */
	if (result == -ENOSPC && ftruncate(fd, status.st_size))
		result = -errno;
	return fail(file, error, result, "allocate space in");
}

static int posix_allocate(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	struct posix_file *file = SOURCE_FILE(source);
	int fd = begin_data_change(file);
	int result;

	if (fd < 0)
		return fail(file, error, fd, "allocate space in");
	result = allocate_if_room(file, fd, range, error);
	dm_posix_end_change(file, true);
	return result;
}

static int posix_check_size(struct dm_source *source, uint64_t size, struct dm_error *error)
{
	int fd = size > SURELY_FITS ? dm_posix_fd(SOURCE_FILE(source), FD_WRITE) : -1;

	/* A filesystem refuses to seek past the largest file that it can hold. */
	if (fd >= 0 && lseek(fd, (off_t)size, SEEK_SET) < 0 && errno == EINVAL)
		return dm_fail(error, EFBIG, "the store cannot hold a file of %s", DM_HUMAN(size));
	return 0;
}

static bool posix_is_unsealed(struct dm_source *source)
{
	return SOURCE_FILE(source)->unsynced;
}

const struct dm_source_ops dm_posix_source_ops = {
	.read = dm_posix_read,
	.peek = dm_posix_peek,
	.seek = dm_posix_seek,
	.revalidate = dm_posix_revalidate,
	.was_removed = dm_posix_was_removed,
	.write = posix_write,
	.write_conflict = posix_write_conflict,
	.write_behind = posix_write_behind,
	.sync = posix_sync,
	.resize = posix_resize,
	.punch = posix_punch,
	.allocate = posix_allocate,
	.check_size = posix_check_size,
	.is_unsealed = posix_is_unsealed,
};
