/* The table of operations, with the store's life, its handles and its inodes' attributes. */
#include "posix.h"

#include <limits.h>
#include <sys/xattr.h>

/* How long we wait for a remote store's client to give up what it has cached. */
#define LAG_MS 1500

static void posix_close(struct dm_store *base)
{
	struct posix_store *store = POSIX_STORE(base);

	dm_posix_end_writer_lease(store);
	close(store->root);
	free(store);
}

static int posix_statfs(struct dm_store *store, struct statvfs *status)
{
	return dm_sys(fstatvfs(POSIX_STORE(store)->root, status));
}

static int posix_sync_all(struct dm_store *store)
{
	return dm_sys(syncfs(POSIX_STORE(store)->root));
}

static void posix_get(struct dm_store_handle *handle)
{
	struct posix_store *store = POSIX_STORE(handle->store);

	if (handle->purpose == DM_TO_USE_NAMES)
		handle->id = dm_posix_reach_locked(store, handle->owner, O_PATH);
	else if (!handle->file)
		handle->id = dm_posix_reach(store, handle->owner, O_PATH);
	else if (handle->purpose == DM_TO_LOOK)
		handle->id = dm_posix_find(POSIX_FILE(handle->file));
	else
		handle->id = dm_posix_begin_change(POSIX_FILE(handle->file));
	handle->removing = handle->file && handle->purpose == DM_TO_UNLINK &&
			   dm_posix_begin_removal(POSIX_FILE(handle->file));
}

static void posix_put(struct dm_store_handle *handle)
{
	if (handle->removing && handle->unlinked)
		dm_posix_remove_record(POSIX_FILE(handle->file), false);
	if (handle->removing)
		dm_posix_end_removal(POSIX_FILE(handle->file), handle->unlinked);
	if (!handle->file)
		dm_cleanup_close(&handle->id);
	else if (handle->purpose != DM_TO_LOOK && handle->id >= 0)
		dm_posix_end_change(POSIX_FILE(handle->file), false);
}

static int posix_stat(const struct dm_store_handle *inode, struct stat *status)
{
	return dm_sys(fstat(inode->id, status));
}

/* Where root is squashed, the owner may still choose a group. */
static int change_owner(int fd, uid_t uid, gid_t gid)
{
	int result = dm_sys(fchownat(fd, "", uid, gid, AT_EMPTY_PATH));
	struct stat status;

	if (!is_refusal(result) || fstat(fd, &status))
		return result;
	ACT_AS(status.st_uid, gid == (gid_t)-1 ? status.st_gid : gid);
	return dm_sys(fchownat(fd, "", uid, gid, AT_EMPTY_PATH));
}

static int posix_set_attributes(const struct dm_store_handle *inode,
				const struct dm_attributes *change)
{
	int result = 0;

	if (change->uid != (uid_t)-1 || change->gid != (gid_t)-1)
		result = change_owner(inode->id, change->uid, change->gid);
	if (!result && change->has_mode)
		result = AS_OWNER(inode->id, chmod(DM_FD_PATH(inode->id), change->mode & ALLPERMS));
	return result
		       ?: AS_OWNER(inode->id,
				   utimensat(inode->id, "", change->times, AT_EMPTY_PATH));
}

/* A link has been replaced from another machine. The kernel looks its name up only once more. */
static int await_successor(struct posix_store *store, struct dm_node *owner)
{
	for (uint64_t since_ms = 0; dm_posix_lags(store, &since_ms);) {
		DM_AUTO_CLOSE int fd = dm_posix_reach(store, owner, O_PATH);

		if (fd < 0)
			break;
	}
	return -ESTALE;
}

static int posix_read_link(const struct dm_store_handle *inode, char **target)
{
	char text[PATH_MAX];
	int length = dm_sys(readlinkat(inode->id, "", text, sizeof(text)));

	if (length == -ESTALE || length == -ENOENT)
		return await_successor(POSIX_STORE(inode->store), inode->owner);
	if (length < 0)
		return length;
	*target = strndup(text, (size_t)length);
	return *target ? 0 : -ENOMEM;
}

static int posix_get_xattr(const struct dm_store_handle *inode, const char *name, void *value,
			   size_t size)
{
	/* rclone has none, and some builds say so with EIO, which would fail each check of an ACL.
	 */
	if (inode->store->by_path)
		return -EOPNOTSUPP;
	if (!name)
		return AS_OWNER(inode->id, listxattr(DM_FD_PATH(inode->id), value, size));
	return AS_OWNER(inode->id, getxattr(DM_FD_PATH(inode->id), name, value, size));
}

static int posix_set_xattr(const struct dm_store_handle *inode, const char *name, const void *value,
			   size_t size, int flags)
{
	if (inode->store->by_path)
		return -EOPNOTSUPP;
	if (!value)
		return AS_OWNER(inode->id, removexattr(DM_FD_PATH(inode->id), name));
	return AS_OWNER(inode->id, setxattr(DM_FD_PATH(inode->id), name, value, size, flags));
}

static int posix_sync(const struct dm_store_handle *inode)
{
	DM_AUTO_CLOSE int fd = dm_posix_reopen(inode->id, O_RDONLY);

	/* What we may not open is synced along with everything else. */
	if (fd == -EACCES)
		return posix_sync_all(inode->store);
	/* A remote store need not have kept it. */
	if (fd < 0)
		return fd == -ESTALE || fd == -ENOENT ? 0 : fd;
	return inode->file ? dm_sys(fsync(fd)) : dm_posix_sync_directory(fd);
}

static struct dm_store_file *posix_new_file(struct dm_store *store, const struct stat *status)
{
	struct posix_file *file = calloc(1, sizeof(*file));

	if (!file)
		return NULL;
	file->base.source.ops = &dm_posix_source_ops;
	file->base.store = store;
	pthread_mutex_init(&file->base.lock, NULL);
	DM_RANK_MUTEX(&file->base.lock, DM_LOCK_STORE_FILE);
	file->number = status->st_ino;
	for (size_t i = 0; i < FD_COUNT; i++)
		file->fds[i] = -1;
	file->may_have_record = true;
	dm_posix_init_coherence(file, status);
	return &file->base;
}

static void posix_free_file(struct dm_store_file *file)
{
	dm_posix_idle(file, false, false);
	dm_posix_close_idle(file);
	pthread_mutex_destroy(&file->lock);
	free(POSIX_FILE(file));
}

static const struct dm_store_ops posix_ops = {
	.announce_leaving = dm_posix_announce_leaving,
	.close = posix_close,
	.statfs = posix_statfs,
	.sync_all = posix_sync_all,
	.get = posix_get,
	.put = posix_put,
	.lookup = dm_posix_lookup,
	.is_link = dm_posix_is_link,
	.list = dm_posix_list,
	.create = dm_posix_create,
	.create_unnamed = dm_posix_create_unnamed,
	.link = dm_posix_link,
	.remove = dm_posix_remove,
	.rename = dm_posix_rename,
	.stat = posix_stat,
	.set_attributes = posix_set_attributes,
	.read_link = posix_read_link,
	.get_xattr = posix_get_xattr,
	.set_xattr = posix_set_xattr,
	.sync = posix_sync,
	.new_file = posix_new_file,
	.free_file = posix_free_file,
	.open_file = dm_posix_open_file,
	.outlives_names = dm_posix_outlives_names,
	.idle = dm_posix_idle,
	.close_idle = dm_posix_close_idle,
	.read_uncached = dm_posix_read_uncached,
	.stat_now = dm_posix_stat_now,
	.next_data = dm_posix_next_data,
	.is_recordable = dm_posix_is_recordable,
	.get_version = dm_posix_get_version,
	.read_record = dm_posix_read_record,
	.write_record = dm_posix_write_record,
};

static bool contains(const char *outer, const char *inner)
{
	size_t length = strcmp(outer, "/") != 0 ? strlen(outer) : 0;

	return !strncmp(outer, inner, length) && (!inner[length] || inner[length] == '/');
}

int dm_posix_store_open(const struct dm_store_config *config, struct dm_store **opened,
			struct dm_error *error)
{
	const char *path = config->path;
	DM_AUTO_CLOSE int root = dm_posix_open_root(path);
	char real[PATH_MAX] = "";
	int result = root < 0 ? root : dm_sys(readlink(DM_FD_PATH(root), real, sizeof(real) - 1));
	struct posix_store *store;

	if (result < 0)
		return dm_fail_call(error, result, "cannot open the store %s", path);
	if (contains(config->mountpoint, real))
		return dm_fail(error, EINVAL, "the store %s is inside the mount point", path);
	if (contains(real, config->mountpoint))
		return dm_fail(error, EINVAL, "the mount point is inside the store %s", path);
	store = calloc(1, sizeof(*store));
	if (!store)
		return -ENOMEM;
	store->base.ops = &posix_ops;
	store->base.config = *config;
	dm_rwlock_init(&store->base.paths);
	DM_RANK_RWLOCK(&store->base.paths, DM_LOCK_PATHS);
	store->root = dm_take_fd(&root);
	store->remote = store->base.splits_links = dm_posix_is_remote(store->root);
	store->base.lag_ms = store->remote ? LAG_MS : 0;
	result = dm_posix_take_writer_lease(store, error);
	if (!result && fstat(store->root, &store->base.root))
		result = dm_fail_call(error, -errno, "cannot open the store %s", path);
	store->base.by_path = store->remote && dm_posix_is_object_store(store->base.root.st_dev);
	if (result)
		posix_close(&store->base);
	else
		*opened = &store->base;
	return result;
}
