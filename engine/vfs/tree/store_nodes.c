#include "store_nodes.h"

#include <dm/io.h>
#include <dm/pagecache.h>
#include <dm/pin.h>
#include <dm/rights.h>

#include <fcntl.h>
#include <limits.h>
#include <sys/xattr.h>

#define FILES_AT_ONCE 16

struct dm_inode dm_inode_open(struct dm_node *node, bool for_change)
{
	struct dm_inode inode = { .node = node, .fd = -ENOENT, .own_fd = -1 };

	if (!node)
		return inode;
	inode.file = dm_file_use(node->file);
	/* Its name and its inode number may both be another file's by now. */
	if (node->file && !inode.file)
		inode.fd = -ESTALE;
	else if (!inode.file)
		inode.fd = inode.own_fd = dm_store_reach(node);
	else if (for_change)
		inode.fd = dm_stored_begin(dm_file_stored(inode.file));
	else
		inode.fd = dm_stored_find(dm_file_stored(inode.file));
	inode.changing = for_change && inode.fd >= 0;
	return inode;
}

void dm_inode_close(struct dm_inode *inode)
{
	struct stat status;

	if (inode->changing) {
		dm_store_node_changed(inode->node);
		if (inode->file)
			dm_stored_end(dm_file_stored(inode->file), false);
		else if (!inode->node->file && !fstat(inode->fd, &status))
			dm_store_node_show(inode->node, &status);
	}
	dm_cleanup_close(&inode->own_fd);
	dm_file_unuse(&inode->file);
}

void dm_store_node_changed(struct dm_node *node)
{
	DM_LOCK(&node->lock);
	node->changes++;
	dm_node_changed(node);
}

void dm_store_node_show(struct dm_node *node, const struct stat *status)
{
	DM_LOCK(&node->lock);
	dm_store_show_identity(node, status);
	node->rdev = (uint32_t)status->st_rdev;
	node->size = (uint64_t)status->st_size;
	node->atime = status->st_atim;
	node->mtime = status->st_mtim;
	if (node == node->tree->root)
		dm_node_apply(node, &node->tree->device->config.root);
	node->ctime = status->st_ctim;
}

bool dm_store_node_is_at(struct dm_node *node, int directory, const char *name,
			 const struct stat *status)
{
	if (node->file)
		return dm_stored_is_at(dm_file_stored(node->file), directory, name, status);
	if (!dm_store_is_node(node, status))
		return false;
	dm_store_node_show(node, status);
	return true;
}

static int new_node(struct dm_tree *tree, const struct stat *status, struct dm_node **created)
{
	DM_AUTO_NODE struct dm_node *node = dm_node_new(tree, status->st_mode);

	if (!node)
		return -ENOMEM;
	node->key = (struct dm_inode_key){ status->st_dev, status->st_ino };
	node->id = dm_device_store_id(tree->device, node->key);
	if (S_ISREG(node->type) && dm_cached_buffer_create(node, status))
		return -ENOMEM;
	dm_store_node_show(node, status);
	*created = DM_TAKE(node);
	return 0;
}

/* Whether a node's inode number can be taken to mean the same file under another name. */
static bool number_holds(struct dm_node *node, const struct stat *status)
{
	if (!node->tree->store->remote || status->st_nlink > 1)
		return true;
	DM_LOCK(&node->lock);
	return node->file && dm_file_stored(node->file)->fds[DM_FD_PATH_ONLY] >= 0;
}

int dm_store_node_for(struct dm_tree *tree, int directory, const char *name,
		      const struct stat *status, bool is_new, struct dm_node **found)
{
	DM_AUTO_NODE struct dm_node *node = NULL;
	int result = new_node(tree, status, &node);

	/* Hard links share one node. An inode number may also have been used again. */
	while (!result && !S_ISDIR(node->type)) {
		DM_AUTO_NODE struct dm_node *other = NULL;

		result = dm_node_index(node, &other);
		if (!other)
			break;
		if (!is_new && number_holds(other, status) &&
		    dm_store_node_is_at(other, directory, name, status)) {
			*found = DM_TAKE(other);
			return 0;
		}
		dm_node_unindex(other);
	}
	if (!result)
		*found = DM_TAKE(node);
	return result;
}

static void retire_file(struct dm_file *old, struct dm_node *heir)
{
	DM_AUTO_USE struct dm_file *used = dm_file_use(old);
	struct dm_error error = { 0 };
	bool stale = !used || dm_stored_check(dm_file_stored(old)) == -ESTALE;
	int result;

	if (heir && heir->file && (stale || !dm_node_is_named(old->node)))
		dm_pins_inherit(heir->file, old);
	/* Its opens may last long, and whoever looked expects to find the conflict saved. */
	result = used && stale ? old->ops->commit(old, DM_WHOLE, NULL, &error) : 0;
	if (result)
		dm_report_node(old->node, geteuid(), "write-back", result, &error);
}

/* Takes all names out of a directory, and adds their nodes to `orphans`. */
static void empty_out(struct dm_node *directory, struct dm_nodes *orphans)
{
	for (struct dm_node *child; (child = dm_entry_remove_any(directory));) {
		dm_nodes_add(orphans, child);
		dm_node_put(child);
	}
}

void dm_store_node_retire(struct dm_node *old, struct dm_node *heir)
{
	DM_AUTO_NODES struct dm_nodes orphans = { 0 };

	if (old->file) {
		retire_file(old->file, heir);
		dm_file_review(old->file);
		return;
	}
	empty_out(old, &orphans);
	for (size_t i = 0; i < orphans.count; i++) {
		if (orphans.items[i]->file)
			dm_store_node_retire(orphans.items[i], NULL);
		else
			empty_out(orphans.items[i], &orphans);
	}
}

void dm_store_node_refresh(struct dm_node *node)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	DM_AUTO_CLOSE int fd = node->file ? -1 : dm_store_reach(node);
	struct stat status;

	if (file)
		dm_stored_check(dm_file_stored(file));
	else if (fd >= 0 && !fstat(fd, &status))
		dm_store_node_show(node, &status);
}

static int change_inode(int fd, const struct dm_attributes *change)
{
	int result = 0;

	if (change->uid != (uid_t)-1 || change->gid != (gid_t)-1)
		result = dm_sys(fchownat(fd, "", change->uid, change->gid, AT_EMPTY_PATH));
	if (!result && change->has_mode)
		result = dm_sys(chmod(DM_FD_PATH(fd), change->mode & ALLPERMS));
	return result ?: dm_sys(utimensat(fd, "", change->times, AT_EMPTY_PATH));
}

/* Without privilege, we could not reach the closed files below such a directory to save them. */
static int save_before_losing_access(struct dm_node *top, const struct dm_attributes *change)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	int result;

	if (geteuid() == 0 || !S_ISDIR(top->type) || !change->has_mode || change->mode & S_IXUSR)
		return 0;
	result = dm_nodes_add_below(&nodes, top);
	for (size_t i = 0; i < nodes.count && !result; i++) {
		DM_AUTO_USE struct dm_file *file = dm_file_use(nodes.items[i]->file);

		result = file ? file->ops->save(file, NULL) : 0;
	}
	return result;
}

int dm_store_node_set_attributes(struct dm_node *node, const struct dm_attributes *attributes)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, true);
	struct dm_attributes *root = &node->tree->device->config.root;
	pthread_mutex_t no_file_lock = PTHREAD_MUTEX_INITIALIZER;
	int result = save_before_losing_access(node, attributes);

	if (result)
		return result;
	if (node->file)
		dm_file_set_times(node->file, attributes->times);
	/* Under the lock, so that write-back cannot put an older time on top. */
	DM_LOCK(node->file ? &dm_file_stored(node->file)->inode_lock : &no_file_lock);
	result = inode.fd < 0 ? inode.fd : change_inode(inode.fd, attributes);
	DM_LOCK(&node->lock);
	/* What is no longer in the store changes for its remaining users only. */
	if (result && (result != -ESTALE || dm_node_is_named(node)))
		return result;
	dm_node_apply(node, attributes);
	/* The mount options stand only until someone sets the real thing. */
	if (node == node->tree->root) {
		root->has_mode &= !attributes->has_mode;
		root->uid = attributes->uid == (uid_t)-1 ? root->uid : (uid_t)-1;
		root->gid = attributes->gid == (gid_t)-1 ? root->gid : (gid_t)-1;
	}
	return 0;
}

/* A link has been replaced from another machine. The kernel looks its name up only once more. */
static int await_successor(struct dm_node *node)
{
	for (uint64_t since_ms = 0; dm_store_lags(node->tree->store, &since_ms);) {
		DM_AUTO_CLOSE int fd = dm_store_reach(node);

		if (fd < 0)
			break;
	}
	return -ESTALE;
}

int dm_store_node_read_link(struct dm_node *node, char **target)
{
	DM_AUTO_CLOSE int fd = dm_store_reach(node);
	char text[PATH_MAX];
	int length = fd < 0 ? fd : dm_sys(readlinkat(fd, "", text, sizeof(text)));

	if (fd >= 0 && (length == -ESTALE || length == -ENOENT))
		return await_successor(node);
	if (length < 0)
		return length;
	*target = strndup(text, (size_t)length);
	return *target ? 0 : -ENOMEM;
}

int dm_store_node_get_xattr(struct dm_node *node, const char *name, void *value, size_t size)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, false);
	int result =
		inode.fd < 0 ? inode.fd : dm_sys(getxattr(DM_FD_PATH(inode.fd), name, value, size));

	return result == -EOPNOTSUPP ? -ENODATA : result;
}

int dm_store_node_list_xattrs(struct dm_node *node, char *names, size_t size)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, false);
	int result = inode.fd < 0 ? inode.fd : dm_sys(listxattr(DM_FD_PATH(inode.fd), names, size));

	return result == -EOPNOTSUPP ? 0 : result;
}

int dm_store_node_set_xattr(struct dm_node *node, const char *name, const void *value, size_t size,
			    int flags)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, true);

	if (inode.fd < 0)
		return inode.fd;
	if (!value)
		return dm_sys(removexattr(DM_FD_PATH(inode.fd), name));
	return dm_sys(setxattr(DM_FD_PATH(inode.fd), name, value, size, flags));
}

static int commit_item(uint64_t index, void *context, struct dm_error *error)
{
	struct dm_node *node = ((struct dm_nodes *)context)->items[index];
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	int result;

	if (!file)
		return 0;
	dm_file_collect(file, DM_WHOLE);
	result = file->ops->commit(file, DM_WHOLE, NULL, error);
	/* The first is the one that the caller named. */
	return index ? dm_node_error(node, result, error) : result;
}

int dm_store_node_commit(struct dm_node *top, struct dm_error *error)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	int result = dm_nodes_add_below(&nodes, top);
	struct dm_loop loop = { nodes.count, FILES_AT_ONCE, false, commit_item, &nodes };

	return result ?: dm_parallel(loop, error);
}

static int sync_inode(struct dm_node *node)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, false);
	DM_AUTO_CLOSE int fd = -1;

	if (inode.fd < 0)
		return inode.fd == -ESTALE ? 0 : inode.fd;
	fd = dm_sys(open(DM_FD_PATH(inode.fd), O_RDONLY | O_CLOEXEC));
	/* What we may not open is synced along with everything else. */
	if (fd == -EACCES)
		return dm_sys(syncfs(node->tree->store->root));
	/* A remote store has let it go. */
	if (fd < 0)
		return fd == -ESTALE || fd == -ENOENT ? 0 : fd;
	return node->file ? dm_sys(fsync(fd)) : dm_store_sync_directory(fd);
}

static int sync_if_changed(struct dm_node *node)
{
	uint32_t changes;
	bool changed;
	int result;

	pthread_mutex_lock(&node->lock);
	changes = node->changes;
	changed = changes != node->synced && (node->file || S_ISDIR(node->type));
	pthread_mutex_unlock(&node->lock);
	result = changed ? sync_inode(node) : 0;
	if (changed && !result) {
		DM_LOCK(&node->lock);
		node->synced = changes;
	}
	return result;
}

/* Nobody knows any more which inodes those changes were to. */
static int sync_forgotten(struct dm_tree *tree)
{
	uint64_t forgotten = tree->forgotten;

	if (forgotten == tree->forgotten_synced)
		return 0;
	if (syncfs(tree->store->root))
		return -errno;
	tree->forgotten_synced = forgotten;
	return 0;
}

int dm_store_node_sync(struct dm_node *node, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *next = dm_node_get(node);
	int result = sync_forgotten(node->tree);

	while (!result && next && dm_node_is_named(next)) {
		DM_AUTO_NODE struct dm_node *current = DM_TAKE(next);

		result = sync_if_changed(current);
		next = dm_node_parent(current);
	}
	return result ? dm_fail_call(error, result, "cannot sync the store") : 0;
}
