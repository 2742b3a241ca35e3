/* A store file's descriptors: opened on demand, and closed when nobody is using it. */
#include "posix.h"

#include <dm/descriptors.h>

int dm_posix_held_fd(struct posix_file *file, enum posix_fd which)
{
	DM_LOCK(&file->base.lock);
	file->demand = FDS_IN_USE;
	return file->fds[which];
}

int dm_posix_keep_fd(struct posix_file *file, enum posix_fd which, int opened)
{
	DM_AUTO_CLOSE int fd = opened; /* after the lock is released */

	DM_LOCK(&file->base.lock);
	file->demand = FDS_IN_USE;
	if (file->fds[which] < 0 && fd < 0)
		return fd;
	if (file->fds[which] < 0)
		file->fds[which] = dm_take_fd(&fd);
	return file->fds[which];
}

/* rclone forgets the files of a directory after a while, and makes new nodes for them. A descriptor
 * of a forgotten one keeps its old path through a rename, and writes there. So FD_PATH is pointed
 * at whatever has the name now, under its old number, which others may be using. */
static int find_again(struct posix_file *file, int held)
{
	uint64_t renames = file->base.store->renames;
	DM_AUTO_CLOSE int fd = dm_posix_reach(store_of(file), file->base.owner, O_PATH);

	/* A file that has lost its name has only what it holds. */
	if (fd == -ESTALE)
		return held;
	if (fd < 0 || dup3(fd, held, O_CLOEXEC) < 0)
		return fd < 0 ? fd : -errno;
	file->renames = renames;
	return held;
}

int dm_posix_find(struct posix_file *file)
{
	int fd = dm_posix_held_fd(file, FD_PATH);

	if (fd >= 0)
		return file->renames == file->base.store->renames ? fd : find_again(file, fd);
	fd = dm_posix_reach(store_of(file), file->base.owner, O_PATH);
	fd = dm_posix_keep_fd(file, FD_PATH, fd);
	if (fd == -ESTALE)
		dm_store_file_degrade(&file->base, DM_DETACHED);
	return fd;
}

int dm_posix_reopen(int fd, int flags)
{
	return AS_OWNER(fd, open(DM_FD_PATH(fd), flags | O_CLOEXEC));
}

/* Opens the file in spite of its mode, if we own it. A daemon without privilege needs this: data is
 * written back after its writer has made the file read-only, as git does. */
static int open_despite_mode(struct posix_file *file, int path_fd, int flags)
{
	struct stat status;
	int opened;

	/* The lease keeps the borrowed mode from being shown. */
	DM_LEASE(&file->base.inode_lease, DM_LOCK_INODE);
	if (fstat(path_fd, &status) ||
	    AS_OWNER(path_fd, chmod(DM_FD_PATH(path_fd), status.st_mode | S_IRUSR | S_IWUSR)))
		return -EACCES;
	opened = dm_posix_reopen(path_fd, flags);
	AS_OWNER(path_fd, chmod(DM_FD_PATH(path_fd), status.st_mode & ALLPERMS));
	return opened;
}

static int flags_of(const struct posix_file *file, enum posix_fd which)
{
	if (which == FD_WRITE)
		return file->base.store->by_path ? O_RDWR : O_WRONLY;
	return which == FD_READ ? O_RDONLY : O_RDONLY | O_DIRECT;
}

int dm_posix_fd(struct posix_file *file, enum posix_fd which)
{
	int flags = flags_of(file, which);
	int fd = dm_posix_held_fd(file, which);
	int path_fd = fd < 0 ? dm_posix_find(file) : fd;

	dm_assert_may_wait();
	if (fd < 0 && path_fd >= 0 && which == FD_WRITE && file->base.store->by_path)
		path_fd = find_again(file, path_fd);
	if (fd >= 0 || path_fd < 0)
		return path_fd;
	fd = dm_posix_reopen(path_fd, flags);
	if (fd == -EACCES && !file->base.store->config.readonly &&
	    dm_posix_begin_change(file) >= 0) {
		fd = open_despite_mode(file, path_fd, flags);
		dm_posix_end_change(file, false);
	}
	if (fd == -ENOENT || fd == -ESTALE) {
		dm_posix_note_loss(file);
		fd = -ESTALE;
	}
	return dm_posix_keep_fd(file, which, fd);
}

int dm_posix_open_file(struct dm_store_file *base, bool writable)
{
	struct posix_file *file = POSIX_FILE(base);
	struct posix_store *store = store_of(file);
	/* Opening it by name makes a remote store check the name with its server. */
	int fd = store->remote ? dm_posix_reach(store, base->owner, OPEN_UNTRUSTED) : -EOPNOTSUPP;
	int result;

	if (fd >= 0)
		dm_posix_keep_fd(file, FD_READ, fd);
	result = fd == -ESTALE ? fd : dm_posix_revalidate(&base->source);
	if (!result && writable)
		result = dm_posix_fd(file, FD_WRITE);
	return result < 0 ? result : 0;
}

bool dm_posix_outlives_names(struct dm_store_file *base)
{
	struct posix_file *file = POSIX_FILE(base);

	return !store_of(file)->remote || dm_posix_held_fd(file, FD_READ) >= 0 ||
	       dm_posix_held_fd(file, FD_WRITE) >= 0;
}

/* On a remote store, a file with pages keeps its O_PATH descriptor, and with that its inode number.
 * Changes that are not saved yet get those descriptors first. */
void dm_posix_idle(struct dm_store_file *base, bool has_pages, bool has_changes)
{
	struct posix_file *file = POSIX_FILE(base);

	DM_LOCK(&base->lock);
	file->demand = FDS_UNWANTED;
	if (has_pages && store_of(file)->remote)
		file->demand = has_changes ? PATH_FD_PREFERRED : PATH_FD_OPTIONAL;
}

/* Moves the descriptors that nobody wants to `fds`, and returns how many they are. */
static size_t take_unwanted(struct posix_file *file, int fds[FD_COUNT])
{
	size_t count = 0;

	DM_LOCK(&file->base.lock);
	if (file->demand == FDS_IN_USE)
		return 0;
	free(DM_TAKE(file->streams));
	file->written = false;
	if (file->path_fd_claimed)
		dm_descriptors_return(DM_FOR_PATH_FDS);
	file->path_fd_claimed =
		file->demand != FDS_UNWANTED && file->fds[FD_PATH] >= 0 &&
		dm_descriptors_claim(DM_FOR_PATH_FDS, file->demand == PATH_FD_PREFERRED
							      ? DM_FD_PREFERRED
							      : DM_FD_OPTIONAL);
	for (size_t i = 0; i < FD_COUNT; i++)
		if (file->fds[i] >= 0 && (i != FD_PATH || !file->path_fd_claimed))
			fds[count++] = dm_take_fd(&file->fds[i]);
	return count;
}

void dm_posix_close_idle(struct dm_store_file *base)
{
	struct posix_file *file = POSIX_FILE(base);
	int fds[FD_COUNT];

	if (DM_LOCKED(&base->lock, file->demand) == FDS_IN_USE)
		return;
	/* A remote store may tell only now that it could not take what was written. The lease makes
	 * the next user's sync wait for that answer. */
	DM_LEASE(file->unflushed ? &base->inode_lease : NULL, DM_LOCK_INODE);
	for (size_t count = take_unwanted(file, fds); count--;)
		if (close(fds[count]) && file->unflushed)
			file->flush_failure = -errno;
}
