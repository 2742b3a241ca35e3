/* A tree over a store. It fills on lookup, and every change of a name goes to the store first. */
#include "kinds.h"
#include "store_nodes.h"

#include <dm/hash.h>
#include <dm/io.h>

#include <dirent.h>
#include <fcntl.h>

static struct dm_store *store_of(struct dm_name name)
{
	return name.directory->tree->store;
}

static pthread_mutex_t *lock_of(struct dm_name name)
{
	uint64_t hash = XXH3_64bits(name.text, strlen(name.text)) + name.directory->id;

	return &store_of(name)->names[hash % DM_COUNT(store_of(name)->names)];
}

/* Keeps a name, and the path to it, to this thread until the end of the block. */
#define LOCK_NAME(name)                                                                            \
	DM_LOCK_SHARED(&store_of(name)->paths);                                                    \
	DM_CLEANUP(dm_cleanup_mutex) pthread_mutex_t *name_guard = dm_lock_(lock_of(name))

static bool is_private(struct dm_name name)
{
	return name.directory == name.directory->tree->root && !strcmp(name.text, DM_STORE_PRIVATE);
}

static int open_parent(struct dm_name name)
{
	int fd = is_private(name) ? -EPERM : dm_store_reach_locked(name.directory);

	/* After -ESTALE the kernel looks the directory up again. */
	return fd == -ESTALE && !dm_node_is_named(name.directory) ? -ENOENT : fd;
}

/* A remote store may go on showing a file that another machine has replaced. Opening it tells. */
static int examine_afresh(struct dm_name name, int directory, struct stat *status)
{
	for (uint64_t since_ms = 0;;) {
		DM_AUTO_CLOSE int fd = dm_sys(openat(directory, name.text, DM_OPEN_WARILY));
		int result = fd == -ESTALE ? fd
					   : dm_store_examine(store_of(name), directory, name.text,
							      status);

		if (result != -ESTALE || !dm_store_lags(store_of(name), &since_ms))
			return result;
	}
}

/* Gives the status of a name, and sets `*same` if that is still `node`, which may be NULL. */
static int examine(struct dm_name name, int directory, struct dm_node *node, struct stat *status,
		   bool *same)
{
	int result = dm_sys(fstatat(directory, name.text, status, AT_SYMLINK_NOFOLLOW));

	*same = !result && node && dm_store_node_is_at(node, directory, name.text, status);
	if (*same || !store_of(name)->remote)
		return result;
	if (result ? result != -ESTALE : !S_ISREG(status->st_mode) || (!node && status->st_nlink))
		return result;
	result = examine_afresh(name, directory, status);
	*same = !result && node && dm_store_node_is_at(node, directory, name.text, status);
	return result;
}

/* Makes memory agree with the store about one name, which is locked. Sets `*old` to a node that
 * had the name and has lost it. */
static int adopt(struct dm_name name, int directory, bool is_new, struct dm_node **found,
		 struct dm_node **old)
{
	DM_AUTO_NODE struct dm_node *node = dm_entry_find(name);
	struct stat status;
	bool same = false;
	int result = directory < 0 ? directory
				   : examine(name, directory, is_new ? NULL : node, &status, &same);

	/* A name is also lost along with its directory. */
	if (result && result != -ENOENT && directory != -ESTALE)
		return result;
	if (node && !same) {
		dm_entry_remove(name, old);
		dm_node_cleanup(&node);
	}
	if (!result && !node)
		result = dm_store_node_for(name.directory->tree, directory, name.text, &status,
					   is_new, &node)
				 ?: dm_entry_add(name, node);
	if (!result)
		*found = DM_TAKE(node);
	return result;
}

static int look(struct dm_name name, struct dm_node **node, struct dm_node **old)
{
	LOCK_NAME(name);
	DM_AUTO_CLOSE int directory = open_parent(name);

	return adopt(name, directory, false, node, old);
}

static int store_lookup(struct dm_name name, struct dm_node **node)
{
	DM_AUTO_NODE struct dm_node *old = NULL;
	int result = is_private(name) ? -ENOENT : look(name, node, &old);

	if (old)
		dm_store_node_retire(old, result ? NULL : *node);
	return result;
}

static void close_directory(DIR **stream)
{
	if (*stream)
		closedir(*stream);
}

static int store_list(struct dm_node *node, dm_entry_visitor *visit, void *context)
{
	DM_AUTO_CLOSE int place = dm_store_reach(node);
	DM_CLEANUP(close_directory) DIR *stream = place < 0 ? NULL : opendir(DM_FD_PATH(place));
	const struct dirent *entry;
	int result = 0;

	if (!stream)
		return place == -ESTALE ? 0 : place < 0 ? place : -errno;
	while (!result && (errno = 0, entry = readdir(stream))) {
		struct dm_inode_key key = { node->key.device, entry->d_ino };

		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
		    !is_private((struct dm_name){ node, entry->d_name }))
			result = visit(context, entry->d_name,
				       dm_device_store_id(node->tree->device, key),
				       DTTOIF(entry->d_type));
	}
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

	DM_CREATE_AS(args->uid, args->gid);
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
 * name in the store meanwhile. `*node` is dropped if it is. */
static int check_is_ours(int fd, struct dm_node **node)
{
	struct stat status;
	int result = dm_sys(fstat(fd, &status));

	if (!result && !dm_store_is_node(*node, &status))
		result = -EEXIST;
	if (result)
		dm_node_cleanup(node);
	return result;
}

static int make(struct dm_name name, const struct dm_create_args *args, struct dm_node **node,
		struct dm_node **old)
{
	LOCK_NAME(name);
	DM_AUTO_CLOSE int directory = open_parent(name);
	DM_AUTO_CLOSE int fd = -1;
	int result = directory < 0 ? directory : make_inode(directory, name.text, args, &fd);

	if (result)
		return result;
	dm_store_node_changed(name.directory);
	result = adopt(name, directory, true, node, old);
	if (!result && fd >= 0)
		result = check_is_ours(fd, node);
	if (result && result != -EEXIST)
		unlinkat(directory, name.text, S_ISDIR(args->mode) ? AT_REMOVEDIR : 0);
	return result;
}

static int store_create(struct dm_name name, const struct dm_create_args *args,
			struct dm_node **node)
{
	DM_AUTO_NODE struct dm_node *old = NULL;
	int result = make(name, args, node, &old);

	if (old)
		dm_store_node_retire(old, NULL);
	if (!result) {
		DM_LOCK(&(*node)->lock);
		(*node)->changes++;
	}
	return result;
}

static int open_unnamed(int directory, const struct dm_create_args *args)
{
	mode_t mode = mode_to_make(directory, args);

	DM_CREATE_AS(args->uid, args->gid);
	return dm_sys(openat(directory, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
}

static int store_create_unnamed(struct dm_node *parent, const struct dm_create_args *args,
				struct dm_node **node)
{
	/* A remote store need not keep a file that has no name. */
	DM_AUTO_CLOSE int directory =
		parent->tree->store->remote ? -EOPNOTSUPP : dm_store_reach(parent);
	DM_AUTO_CLOSE int fd = directory < 0 ? directory : open_unnamed(directory, args);
	DM_AUTO_CLOSE int place = fd < 0 ? fd : dm_sys(open(DM_FD_PATH(fd), O_PATH | O_CLOEXEC));
	struct stat status;
	int result = place < 0 ? place : dm_sys(fstat(place, &status));

	result = result ?: dm_store_node_for(parent->tree, place, "", &status, true, node);
	if (result)
		return result;
	DM_LOCK(&(*node)->lock);
	dm_file_stored((*node)->file)->fds[DM_FD_PATH_ONLY] = dm_take_fd(&place);
	return 0;
}

static bool had_one_name(struct dm_node *node)
{
	DM_LOCK(&node->lock);
	return node->nlink <= 1;
}

/* Some remote stores go by path, so that each hard link is a file of its own to us, and one that
 * loses its name can no longer be written. Data is therefore saved before names are shared out. */
static int save_for_other_names(struct dm_node *node, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file =
		node->tree->store->remote ? dm_file_use(node->file) : NULL;

	return file ? file->ops->commit(file, DM_WHOLE, NULL, error) : 0;
}

static int save_before_removal(struct dm_node *node, struct dm_error *error)
{
	return node && !had_one_name(node) ? save_for_other_names(node, error) : 0;
}

static int link_inode(struct dm_name name, struct dm_node *node)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, true);
	LOCK_NAME(name);
	DM_AUTO_CLOSE int directory = inode.fd < 0 ? inode.fd : open_parent(name);

	if (directory < 0)
		return directory;
	if (linkat(AT_FDCWD, DM_FD_PATH(inode.fd), directory, name.text, AT_SYMLINK_FOLLOW))
		return -errno;
	dm_store_node_changed(name.directory);
	/* Should this fail, the next lookup enters the name. */
	dm_entry_add(name, node);
	return 0;
}

static int store_link(struct dm_name name, struct dm_node *node)
{
	return save_for_other_names(node, NULL) ?: link_inode(name, node);
}

/* Announces that `node` may lose a name. Returns its store file if that is its last. */
static struct dm_stored *begin_removal(struct dm_node *node)
{
	if (!node || !node->file || !had_one_name(node))
		return NULL;
	dm_stored_begin_removal(dm_file_stored(node->file));
	return dm_file_stored(node->file);
}

/* `node` is yet to be stamped. Holds no lock, and returns `result`. */
static int end_removal(struct dm_node *node, struct dm_stored *last, int result)
{
	if (last)
		dm_stored_end_removal(last, !result);
	/* It may have entries in memory that the store no longer had. */
	if (node && !result && S_ISDIR(node->type))
		dm_store_node_retire(node, NULL);
	return result;
}

static int remove_name(struct dm_name name, const struct dm_node *node, struct dm_node **removed)
{
	LOCK_NAME(name);
	DM_AUTO_CLOSE int directory = open_parent(name);

	if (directory < 0)
		return directory;
	if (unlinkat(directory, name.text, S_ISDIR(node->type) ? AT_REMOVEDIR : 0))
		return -errno;
	dm_entry_remove(name, removed);
	dm_store_node_changed(name.directory);
	return 0;
}

static int remove_inode(struct dm_name name, struct dm_node *node)
{
	DM_AUTO_NODE struct dm_node *removed = NULL;
	/* This keeps hold of the inode for the file's remaining users. */
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, true);
	struct dm_stored *last;

	if (inode.fd < 0 && inode.fd != -ESTALE)
		return inode.fd;
	last = begin_removal(node);
	return end_removal(node, last, remove_name(name, node, &removed));
}

static int store_remove(struct dm_name name, struct dm_node *node, struct dm_error *error)
{
	return save_before_removal(node, error) ?: remove_inode(name, node);
}

/* Many network filesystems take no flags. No name of ours changes meanwhile. */
static int rename_in_store(int source, const char *from, int target, const char *to, unsigned flags)
{
	struct stat status;
	int result = dm_sys(renameat2(source, from, target, to, flags));

	if (flags != RENAME_NOREPLACE || (result != -EINVAL && result != -EOPNOTSUPP))
		return result;
	result = dm_sys(fstatat(target, to, &status, AT_SYMLINK_NOFOLLOW));
	return result == -ENOENT ? dm_sys(renameat(source, from, target, to)) : result ?: -EEXIST;
}

static int move_name(struct dm_name from, struct dm_name to, unsigned flags,
		     struct dm_node **replaced)
{
	DM_LOCK_EXCLUSIVE(&store_of(from)->paths);
	DM_AUTO_CLOSE int source = open_parent(from);
	DM_AUTO_CLOSE int target = source < 0 ? source : open_parent(to);
	int result =
		target < 0 ? target : rename_in_store(source, from.text, target, to.text, flags);

	if (result)
		return result;
	/* Without memory for the new name, neither old one may stay. Lookups enter them again. */
	if (dm_entry_move(from, to, flags, replaced)) {
		DM_AUTO_NODE struct dm_node *moved = NULL;

		dm_entry_remove(from, &moved);
		dm_entry_remove(to, replaced);
	}
	dm_store_node_changed(from.directory);
	dm_store_node_changed(to.directory);
	return 0;
}

static int rename_inodes(struct dm_name from, struct dm_name to, unsigned flags,
			 struct dm_node *moved, struct dm_node *target)
{
	DM_AUTO_NODE struct dm_node *replaced = NULL;
	DM_AUTO_INODE struct dm_inode source = dm_inode_open(moved, true);
	DM_AUTO_INODE struct dm_inode victim = dm_inode_open(target, true);
	struct dm_node *loser = flags & RENAME_EXCHANGE ? NULL : target;
	struct dm_stored *last;

	if (source.fd < 0)
		return source.fd;
	if (target && victim.fd < 0 && victim.fd != -ESTALE)
		return victim.fd;
	last = begin_removal(loser);
	return end_removal(loser, last, move_name(from, to, flags, &replaced));
}

static int store_rename(struct dm_name from, struct dm_name to, unsigned flags,
			struct dm_node *moved, struct dm_node *target, struct dm_error *error)
{
	/* So that after a crash the new name never shows half-written data. */
	int result = dm_store_node_commit(moved, error);

	if (!result && target && flags & RENAME_EXCHANGE)
		result = dm_store_node_commit(target, error);
	return result ?: save_before_removal(target, error) ?: rename_inodes(from, to, flags, moved, target);
}

static const struct dm_tree_ops store_tree_ops = {
	.lookup = store_lookup,
	.list = store_list,
	.create = store_create,
	.create_unnamed = store_create_unnamed,
	.link = store_link,
	.remove = store_remove,
	.rename = store_rename,
	.set_attributes = dm_store_node_set_attributes,
	.read_link = dm_store_node_read_link,
	.get_xattr = dm_store_node_get_xattr,
	.list_xattrs = dm_store_node_list_xattrs,
	.set_xattr = dm_store_node_set_xattr,
	.refresh = dm_store_node_refresh,
	.sync = dm_store_node_sync,
};

int dm_store_tree_open(struct dm_tree *tree)
{
	struct stat status;

	tree->ops = &store_tree_ops;
	if (fstat(tree->store->root, &status))
		return -errno;
	return dm_store_node_for(tree, tree->store->root, ".", &status, true, &tree->root);
}
