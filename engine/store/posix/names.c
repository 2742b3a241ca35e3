/* The names in a directory. */
#include "posix.h"

#include <dirent.h>

static bool is_at(const struct dm_store_handle *directory, const char *name, struct dm_node *owner,
		  struct dm_store_file *file, const struct stat *status)
{
	return owner && directory->store->config.upcalls->matches(owner, status) &&
	       (!file || dm_posix_is_at(POSIX_FILE(file), directory->id, name, status));
}

/* A remote store may go on showing a file that another machine has replaced. Opening it tells. */
static int examine_afresh(struct posix_store *store, int directory, const char *name,
			  struct stat *status)
{
	for (uint64_t since_ms = 0;;) {
		DM_AUTO_CLOSE int fd = AS_OWNERS(dm_sys(openat(directory, name, OPEN_UNTRUSTED)),
						 { directory, "" }, { directory, name });
		int result = fd == -ESTALE ? fd : dm_posix_examine(store, directory, name, status);

		if (result != -ESTALE || !dm_posix_lags(store, &since_ms))
			return result;
	}
}

static int stat_name(int directory, const char *name, struct stat *status)
{
	return AS_OWNER(directory, fstatat(directory, name, status, AT_SYMLINK_NOFOLLOW));
}

int dm_posix_lookup(const struct dm_store_handle *directory, const char *name,
		    struct dm_node *owner, struct dm_store_file *file, struct stat *status,
		    bool *same)
{
	struct posix_store *store = POSIX_STORE(directory->store);
	int result = stat_name(directory->id, name, status);

	*same = !result && is_at(directory, name, owner, file, status);
	if (*same || !store->remote)
		return result;
	if (result ? result != -ESTALE : !S_ISREG(status->st_mode) || (!owner && status->st_nlink))
		return result;
	result = examine_afresh(store, directory->id, name, status);
	*same = !result && is_at(directory, name, owner, file, status);
	return result;
}

static bool is_removed(struct posix_file *file)
{
	DM_LOCK(&file->base.lock);
	return file->removed || (file->removing && store_of(file)->remote);
}

int dm_posix_is_link(const struct dm_store_handle *directory, const char *name,
		     struct dm_node *owner, struct dm_store_file *file, const struct stat *status)
{
	if (directory->store->by_path)
		return false;
	/* Unless we keep the file open, a remote store may have given its number to another. */
	if (POSIX_STORE(directory->store)->remote && status->st_nlink <= 1 &&
	    !(file && DM_LOCKED(&file->lock, POSIX_FILE(file)->fds[FD_PATH]) >= 0))
		return false;
	if (!is_at(directory, name, owner, file, status))
		return false;
	return file && is_removed(POSIX_FILE(file)) ? -ENOENT : true;
}

static void close_directory(DIR **stream)
{
	if (*stream)
		closedir(*stream);
}

int dm_posix_list(const struct dm_store_handle *directory, dm_entry_visitor *visit, void *context)
{
	DM_AUTO_CLOSE int fd = dm_posix_reopen(directory->id, O_RDONLY | O_DIRECTORY);
	DM_CLEANUP(close_directory) DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;
	int result = 0;

	if (!stream)
		return fd < 0 ? fd : -errno;
	dm_take_fd(&fd);
	while (!result && (errno = 0, entry = readdir(stream)))
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			result = visit(context, entry->d_name, entry->d_ino, DTTOIF(entry->d_type));
	return result ?: -errno;
}

/* Our capabilities would keep S_ISGID on a file that takes its group from the directory. */
static mode_t mode_to_make(int directory, const struct dm_create_args *args)
{
	struct stat status;

	if (!args->uid || !(args->mode & S_ISGID) || S_ISDIR(args->mode))
		return args->mode;
	if (!fstat(directory, &status) &&
	    (!(status.st_mode & S_ISGID) || status.st_gid == args->gid))
		return args->mode;
	return args->mode & ~(mode_t)S_ISGID;
}

/* For a regular file, also sets `*fd` to a descriptor of it. */
static int make_inode(int directory, const char *name, const struct dm_create_args *args, int *fd)
{
	mode_t mode = mode_to_make(directory, args);

	switch (mode & S_IFMT) {
	case S_IFDIR:
		return dm_sys(mkdirat(directory, name, mode));
	case S_IFLNK:
		return dm_sys(symlinkat(args->target, directory, name));
	case S_IFREG:
		*fd = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
		return *fd < 0 ? -errno : 0;
	default:
		return dm_sys(mknodat(directory, name, mode, args->rdev));
	}
}

/* A new file is opened with no check of its rights, so it must not be another that was moved to its
 * name in the store meanwhile. */
static int check_is_ours(int fd, const struct stat *found)
{
	struct stat made;

	if (fstat(fd, &made))
		return -errno;
	return S_ISREG(found->st_mode) && made.st_ino == found->st_ino &&
			       made.st_dev == found->st_dev
		       ? 0
		       : -EEXIST;
}

int dm_posix_create(const struct dm_store_handle *directory, const char *name,
		    const struct dm_create_args *args, struct stat *status)
{
	DM_AUTO_CLOSE int fd = -1;
	int result = CREATE_AS(args->uid, args->gid, directory->id,
			       make_inode(directory->id, name, args, &fd));
	bool same;

	if (result)
		return result;
	result = dm_posix_lookup(directory, name, NULL, NULL, status, &same);
	if (!result && fd >= 0)
		result = check_is_ours(fd, status);
	if (result && result != -EEXIST)
		dm_posix_remove(directory, name, args->mode);
	return result;
}

static int open_unnamed(int directory, const struct dm_create_args *args)
{
	mode_t mode = mode_to_make(directory, args);

	return CREATE_AS(args->uid, args->gid, directory,
			 dm_sys(openat(directory, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode)));
}

int dm_posix_create_unnamed(const struct dm_store_handle *directory,
			    const struct dm_create_args *args, struct stat *status,
			    struct dm_store_file **file)
{
	struct dm_store *store = directory->store;
	/* A remote store need not keep a file that has no name. */
	DM_AUTO_CLOSE int fd =
		POSIX_STORE(store)->remote ? -EOPNOTSUPP : open_unnamed(directory->id, args);
	DM_AUTO_CLOSE int path_fd = fd < 0 ? fd : dm_sys(open(DM_FD_PATH(fd), O_PATH | O_CLOEXEC));
	int result = path_fd < 0 ? path_fd : dm_sys(fstat(path_fd, status));

	if (result)
		return result;
	*file = store->ops->new_file(store, status);
	if (!*file)
		return -ENOMEM;
	dm_posix_keep_fd(POSIX_FILE(*file), FD_PATH, dm_take_fd(&path_fd));
	return 0;
}

int dm_posix_link(const struct dm_store_handle *directory, const char *name,
		  const struct dm_store_handle *inode)
{
	return AS_OWNERS(dm_sys(linkat(AT_FDCWD, DM_FD_PATH(inode->id), directory->id, name,
				       AT_SYMLINK_FOLLOW)),
			 { directory->id, "" }, { inode->id, "" });
}

int dm_posix_remove(const struct dm_store_handle *directory, const char *name, mode_t type)
{
	return AS_OWNERS(dm_sys(unlinkat(directory->id, name, S_ISDIR(type) ? AT_REMOVEDIR : 0)),
			 { directory->id, "" }, { directory->id, name });
}

static int move(const struct dm_store_handle *source, const char *from, int target, const char *to,
		unsigned flags)
{
	int result = AS_OWNERS(dm_sys(renameat2(source->id, from, target, to, flags)),
			       { source->id, "" }, { target, "" }, { source->id, from });

	source->store->renames += source->store->by_path;
	return result;
}

int dm_posix_rename(const struct dm_store_handle *source, const char *from,
		    const struct dm_store_handle *target, const char *to, unsigned flags)
{
	struct stat status;
	int result;

	/* rclone goes on reading and writing the files below under their old paths. On this error,
	 * mv copies them. */
	if (source->store->by_path && !stat_name(source->id, from, &status) &&
	    S_ISDIR(status.st_mode))
		return -EXDEV;
	result = move(source, from, target->id, to, flags);
	if (flags != RENAME_NOREPLACE || (result != -EINVAL && result != -EOPNOTSUPP))
		return result;
	/* Many network filesystems take no flags. No name of ours changes meanwhile. */
	result = stat_name(target->id, to, &status);
	return result == -ENOENT ? move(source, from, target->id, to, 0) : result ?: -EEXIST;
}
