#include "store_nodes.h"

#include <dm/pagecache.h>
#include <dm/pin.h>
#include <dm/rights.h>
#include <dm/tier.h>
#include <dm/write_token.h>

#define FILES_AT_ONCE 16

struct dm_inode dm_inode_open(struct dm_node *node, enum dm_store_purpose purpose)
{
	struct dm_inode inode = { .handle.id = -ENOENT };

	if (!node)
		return inode;
	inode.file = dm_file_use(node->file);
	/* Its name and its inode number may both be another file's by now. */
	if (node->file && !inode.file) {
		inode.handle.id = -ESTALE;
		return inode;
	}
	inode.handle = (struct dm_store_handle){ .store = node->tree->store,
						 .owner = node,
						 .file = dm_node_store_file(node),
						 .purpose = purpose };
	inode.handle.store->ops->get(&inode.handle);
	return inode;
}

/* Shows all of `status`, in a node that is new or not a regular file. */
static void show_status(struct dm_node *node, const struct stat *status)
{
	DM_LOCK(&node->lock);
	dm_store_node_show_identity(node, status);
	node->rdev = (uint32_t)status->st_rdev;
	node->size = (uint64_t)status->st_size;
	node->atime = status->st_atim;
	node->mtime = status->st_mtim;
	if (node == node->tree->root)
		dm_node_apply(node, &node->tree->device->config.root);
	node->ctime = status->st_ctim;
}

/* Shows the store's attributes in a node that is not a regular file. */
static void refresh_inode(const struct dm_inode *inode)
{
	struct stat status;

	if (!DM_INODE_CALL(*inode, stat, &status))
		show_status(inode->handle.owner, &status);
}

void dm_inode_close(struct dm_inode *inode)
{
	if (inode->handle.id >= 0 && inode->handle.purpose >= DM_TO_CHANGE) {
		dm_store_node_changed(inode->handle.owner);
		if (!inode->file)
			refresh_inode(inode);
	}
	dm_store_put(&inode->handle);
	dm_file_unuse(&inode->file);
}

void dm_store_node_changed(struct dm_node *node)
{
	DM_LOCK(&node->lock);
	node->changes++;
	dm_node_changed(node);
}

bool dm_store_node_confirm(struct dm_node *node, const struct stat *status)
{
	if (!node->file) {
		show_status(node, status);
		return true;
	}
	DM_LOCK(&node->lock);
	return node->file->state != DM_FILE_GONE;
}

void dm_store_entry_free(struct dm_store_entry *seen)
{
	dm_node_cleanup(&seen->below);
}

static struct dm_store_file *new_file(struct dm_store *store, const struct dm_store_entry *seen)
{
	return seen->below ? dm_tier_file_new(store, seen->below)
			   : store->ops->new_file(store, &seen->status);
}

static int new_node(struct dm_tree *tree, const struct dm_store_entry *seen,
		    struct dm_node **created)
{
	const struct dm_store_ops *ops = tree->store->ops;
	const struct stat *status = &seen->status;
	struct dm_store_file *file = seen->file;
	DM_AUTO_NODE struct dm_node *node = dm_node_new(tree, status->st_mode);

	if (!file && S_ISREG(status->st_mode) && !(file = new_file(tree->store, seen)))
		return -ENOMEM;
	if (node) {
		node->below = dm_node_get(seen->below);
		node->key = (struct dm_inode_key){ status->st_dev, status->st_ino };
		node->id = dm_device_store_id(tree->device, node->key);
	}
	if (!node || (file && dm_cached_buffer_create(node, file))) {
		if (file)
			ops->free_file(file);
		return -ENOMEM;
	}
	show_status(node, status);
	*created = DM_TAKE(node);
	return 0;
}

int dm_store_node_for(struct dm_tree *tree, const struct dm_store_entry *seen,
		      struct dm_node **found)
{
	DM_AUTO_NODE struct dm_node *node = NULL;
	int result = new_node(tree, seen, &node);

	/* Hard links share one node. An inode number may also have been used again. */
	while (!result && !S_ISDIR(node->type)) {
		DM_AUTO_NODE struct dm_node *other = NULL;
		int is_link;

		result = dm_node_index(node, &other);
		if (!other)
			break;
		is_link = seen->directory
				  ? tree->store->ops->is_link(seen->directory, seen->name, other,
							      dm_node_store_file(other),
							      &seen->status)
				  : 0;
		if (is_link < 0)
			return is_link;
		if (is_link && dm_store_node_confirm(other, &seen->status)) {
			*found = DM_TAKE(other);
			return 0;
		}
		dm_node_unindex(other);
	}
	if (!result)
		*found = DM_TAKE(node);
	return result;
}

static void retire_file(struct dm_file *old, struct dm_node *successor)
{
	DM_AUTO_USE struct dm_file *used = dm_file_use(old);
	struct dm_error error = { 0 };
	bool stale = !used || dm_store_file_revalidate(dm_node_store_file(old->node)) == -ESTALE;
	int result;

	if (successor && successor->file && (stale || !dm_node_is_named(old->node)))
		dm_pins_inherit(successor->file, old);
	/* Save the conflict now: the lookup's caller expects it, and opens may last long. */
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

void dm_store_node_retire(struct dm_node *old, struct dm_node *successor)
{
	DM_AUTO_NODES struct dm_nodes orphans = { 0 };

	old->remembered.lost_name = true;
	if (old->file) {
		retire_file(old->file, successor);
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
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, DM_TO_LOOK);

	if (!inode.file)
		refresh_inode(&inode);
	else if (inode.handle.id >= 0)
		dm_store_file_revalidate(inode.handle.file);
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
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, DM_TO_CHANGE);
	struct dm_attributes *root = &node->tree->device->config.root;
	int result = save_before_losing_access(node, attributes);

	if (result)
		return result;
	if (node->file)
		dm_file_set_times(node->file, attributes->times);
	/* Under the lease, so that write-back cannot put an older time on top. */
	DM_LEASE(node->file ? &dm_node_store_file(node)->inode_lease : NULL, DM_LOCK_INODE);
	result = DM_INODE_CALL(inode, set_attributes, attributes);
	DM_LOCK(&node->lock);
	/* What is no longer in the store changes for its remaining users only. */
	if (result && (result != -ESTALE || dm_node_is_named(node)))
		return result;
	dm_node_apply(node, attributes);
	/* The mount options override the root's attributes only until those are set. */
	if (node == node->tree->root) {
		root->has_mode &= !attributes->has_mode;
		root->uid = attributes->uid == (uid_t)-1 ? root->uid : (uid_t)-1;
		root->gid = attributes->gid == (gid_t)-1 ? root->gid : (gid_t)-1;
	}
	return 0;
}

int dm_store_node_read_link(struct dm_node *node, char **target)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, DM_TO_LOOK);

	return DM_INODE_CALL(inode, read_link, target);
}

int dm_store_node_get_xattr(struct dm_node *node, const char *name, void *value, size_t size)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, DM_TO_LOOK);
	int result = DM_INODE_CALL(inode, get_xattr, name, value, size);

	if (result == -EOPNOTSUPP)
		return name ? -ENODATA : 0;
	return result;
}

int dm_store_node_set_xattr(struct dm_node *node, const char *name, const void *value, size_t size,
			    int flags)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, DM_TO_CHANGE);

	return DM_INODE_CALL(inode, set_xattr, name, value, size, flags);
}

static int commit_item(uint64_t index, void *context, struct dm_error *error)
{
	struct dm_node *node = ((struct dm_nodes *)context)->items[index];
	DM_AUTO_NODE struct dm_node *writer =
		node->file ? dm_write_token_get_owner(node->file) : NULL;
	DM_AUTO_USE struct dm_file *file = dm_file_use((writer ?: node)->file);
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
	int result = dm_nodes_add_below(&nodes, dm_node_bottom(top));
	struct dm_loop loop = { nodes.count, FILES_AT_ONCE, false, commit_item, &nodes };

	return result ?: dm_parallel(loop, error);
}

static int sync_inode(struct dm_node *node)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, DM_TO_LOOK);

	return inode.handle.id == -ESTALE ? 0 : DM_INODE_CALL(inode, sync);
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

/* Syncs the whole store if nodes were freed with unsynced changes, since their inodes are unknown.
 */
static int sync_forgotten(struct dm_tree *tree)
{
	uint64_t forgotten = tree->forgotten;
	int result;

	if (forgotten == tree->forgotten_synced)
		return 0;
	result = tree->store->ops->sync_all(tree->store);
	if (!result)
		tree->forgotten_synced = forgotten;
	return result;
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
	if (result)
		return dm_fail_call(error, result, "cannot sync the store");
	/* For what was changed through other devices. */
	return node->below ? dm_store_node_sync(node->below, error) : 0;
}
