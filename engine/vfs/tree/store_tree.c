/* A tree over a store. It fills on lookup, and every change of a name goes to the store first. */
#include "kinds.h"
#include "store_nodes.h"

#include <dm/hash.h>

#include <fnmatch.h>

static struct dm_store *store_of(struct dm_name name)
{
	return name.directory->tree->store;
}

static struct dm_lease *lease_of(struct dm_name name)
{
	uint64_t hash = XXH3_64bits(name.text, strlen(name.text)) + name.directory->id;

	return &store_of(name)->names[hash % DM_COUNT(store_of(name)->names)];
}

/* Locks a name, and keeps renames off the path to it, until the end of the block. */
#define LOCK_NAME(name)                                                                            \
	DM_LOCK_SHARED(&store_of(name)->paths);                                                    \
	DM_LEASE(lease_of(name), DM_LOCK_NAME)

static bool is_private(struct dm_name name)
{
	return name.directory == name.directory->tree->root && !strcmp(name.text, DM_STORE_PRIVATE);
}

/* Holds `paths`. */
static struct dm_inode open_parent(struct dm_name name)
{
	struct dm_inode directory = { .handle.id = -EPERM };

	if (!is_private(name))
		directory = dm_inode_open(name.directory, DM_TO_USE_NAMES);
	/* After -ESTALE the kernel looks the directory up again. */
	if (directory.handle.id == -ESTALE && !dm_node_is_named(name.directory))
		directory.handle.id = -ENOENT;
	return directory;
}

/* Gives a locked name to the node for what was `seen` there. */
static int enter(struct dm_name name, const struct dm_store_entry *seen, struct dm_node **found)
{
	DM_AUTO_NODE struct dm_node *node = NULL;
	int result =
		dm_store_node_for(name.directory->tree, seen, &node) ?: dm_entry_add(name, node);

	if (!result)
		*found = DM_TAKE(node);
	return result;
}

/* Makes memory agree with the store about a name. Sets `*old` to a node that has lost it. */
static int revalidate_name(struct dm_name name, struct dm_node **found, struct dm_node **old)
{
	LOCK_NAME(name);
	DM_AUTO_INODE struct dm_inode directory = open_parent(name);
	DM_AUTO_NODE struct dm_node *node = dm_entry_find(name);
	DM_AUTO_STORE_ENTRY struct dm_store_entry seen = { .directory = &directory.handle,
							   .name = name.text };
	bool same = false;
	int result;

	directory.handle.found = &seen.below;
	result = DM_INODE_CALL(directory, lookup, name.text, node, dm_node_store_file(node),
			       &seen.status, &same);
	/* A name is also lost along with its directory. */
	if (result && result != -ENOENT && directory.handle.id != -ESTALE)
		return result;
	if (node && same && dm_store_node_confirm(node, &seen.status)) {
		*found = DM_TAKE(node);
		return 0;
	}
	if (node)
		dm_entry_remove(name, old);
	return result ?: enter(name, &seen, found);
}

static int store_lookup(struct dm_name name, struct dm_node **node)
{
	DM_AUTO_NODE struct dm_node *old = NULL;
	int result = is_private(name) ? -ENOENT : revalidate_name(name, node, &old);

	if (old)
		dm_store_node_retire(old, result ? NULL : *node);
	return result;
}

struct listing {
	struct dm_node *directory;
	dm_entry_visitor *visit;
	void *context;
};

/* NFS and libfuse rename a file that is removed while it is open. */
static bool hides_removed_file(struct dm_name name)
{
	DM_AUTO_NODE struct dm_node *node = NULL;

	return (!fnmatch(".nfs*", name.text, 0) || !fnmatch(".fuse_hidden*", name.text, 0)) &&
	       store_lookup(name, &node) == -ENOENT;
}

static int list_entry(void *context, const char *name, uint64_t number, mode_t type)
{
	const struct listing *listing = context;
	struct dm_node *directory = listing->directory;
	struct dm_inode_key key = { directory->key.device, number };

	if (is_private((struct dm_name){ directory, name }) ||
	    hides_removed_file((struct dm_name){ directory, name }))
		return 0;
	return listing->visit(listing->context, name,
			      dm_device_store_id(directory->tree->device, key), type);
}

static int store_list(struct dm_node *node, dm_entry_visitor *visit, void *context)
{
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, DM_TO_LOOK);
	struct listing listing = { node, visit, context };

	return inode.handle.id == -ESTALE ? 0 : DM_INODE_CALL(inode, list, list_entry, &listing);
}

static int make(struct dm_name name, const struct dm_create_args *args, struct dm_node **node,
		struct dm_node **old)
{
	LOCK_NAME(name);
	DM_AUTO_INODE struct dm_inode directory = open_parent(name);
	DM_AUTO_STORE_ENTRY struct dm_store_entry seen = { 0 };
	int result;

	directory.handle.found = &seen.below;
	result = DM_INODE_CALL(directory, create, name.text, args, &seen.status);
	if (result)
		return result;
	dm_store_node_changed(name.directory);
	dm_entry_remove(name, old);
	result = enter(name, &seen, node);
	if (result)
		store_of(name)->ops->remove(&directory.handle, name.text, args->mode);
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

static int store_create_unnamed(struct dm_node *parent, const struct dm_create_args *args,
				struct dm_node **node)
{
	DM_AUTO_INODE struct dm_inode directory = dm_inode_open(parent, DM_TO_LOOK);
	DM_AUTO_STORE_ENTRY struct dm_store_entry seen = { 0 };
	int result;

	directory.handle.found = &seen.below;
	result = DM_INODE_CALL(directory, create_unnamed, args, &seen.status, &seen.file);
	return result ?: dm_store_node_for(parent->tree, &seen, node);
}

/* Some remote stores go by path, so that each hard link is a file of its own to us, and one that
 * loses its name can no longer be written. So a file is committed before it gains a link, or loses
 * one of several. */
static int commit_if_links_split(struct dm_node *node, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file =
		node->tree->store->splits_links ? dm_file_use(node->file) : NULL;

	return file ? file->ops->commit(file, DM_WHOLE, NULL, error) : 0;
}

static int commit_before_unlink(struct dm_node *node, struct dm_error *error)
{
	bool has_other_names = node && DM_LOCKED(&node->lock, node->nlink) > 1;

	return has_other_names ? commit_if_links_split(node, error) : 0;
}

static int store_link(struct dm_name name, struct dm_node *node)
{
	int result = commit_if_links_split(node, NULL);

	if (result)
		return result;
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, DM_TO_CHANGE);

	if (inode.handle.id < 0)
		return inode.handle.id;
	LOCK_NAME(name);
	DM_AUTO_INODE struct dm_inode directory = open_parent(name);

	result = DM_INODE_CALL(directory, link, name.text, &inode.handle);
	if (result)
		return result;
	dm_store_node_changed(name.directory);
	/* Should this fail, the next lookup enters the name. */
	dm_entry_add(name, node);
	return 0;
}

/* Holds no lock, and returns `result`. */
static int end_unlink(struct dm_node *node, struct dm_inode *inode, int result)
{
	inode->handle.unlinked = !result;
	/* It may have entries in memory that the store no longer had. */
	if (node && !result && S_ISDIR(node->type))
		dm_store_node_retire(node, NULL);
	return result;
}

/* The kernel orders changes of names within one device, but not among those that share a tier. */
static bool still_names(struct dm_name name, const struct dm_node *node)
{
	DM_AUTO_NODE struct dm_node *found = dm_entry_find(name);

	return found == node;
}

static int remove_name(struct dm_name name, const struct dm_node *node, struct dm_node **removed)
{
	LOCK_NAME(name);
	DM_AUTO_INODE struct dm_inode directory = open_parent(name);
	int result = still_names(name, node)
			     ? DM_INODE_CALL(directory, remove, name.text, node->type)
			     : -ERESTART;

	if (result)
		return result;
	dm_entry_remove(name, removed);
	dm_store_node_changed(name.directory);
	return 0;
}

static int store_remove(struct dm_name name, struct dm_node *node, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *removed = NULL;
	int result = commit_before_unlink(node, error);

	if (result)
		return result;
	/* This keeps hold of the inode for the file's remaining users. */
	DM_AUTO_INODE struct dm_inode inode = dm_inode_open(node, DM_TO_UNLINK);

	if (inode.handle.id < 0 && inode.handle.id != -ESTALE)
		return inode.handle.id;
	return end_unlink(node, &inode, remove_name(name, node, &removed));
}

static int move_name(struct dm_name from, struct dm_name to, unsigned flags,
		     const struct dm_node *moved, const struct dm_node *victim,
		     struct dm_node **replaced)
{
	DM_LOCK_EXCLUSIVE(&store_of(from)->paths);
	if (!still_names(from, moved) || !still_names(to, victim))
		return -ERESTART;
	DM_AUTO_INODE struct dm_inode source = open_parent(from);
	DM_AUTO_INODE struct dm_inode target = source.handle.id < 0 ? source : open_parent(to);
	int result = target.handle.id < 0 ? target.handle.id
					  : DM_INODE_CALL(source, rename, from.text, &target.handle,
							  to.text, flags);

	if (result)
		return result;
	/* Without memory for the new name, neither old one may stay. Lookups enter them again. */
	if (dm_entry_move(from, to, flags, replaced)) {
		DM_AUTO_NODE struct dm_node *removed = NULL;

		dm_entry_remove(from, &removed);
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
	DM_AUTO_INODE struct dm_inode source = dm_inode_open(moved, DM_TO_CHANGE);
	struct dm_node *loser = flags & RENAME_EXCHANGE ? NULL : target;
	DM_AUTO_INODE struct dm_inode victim =
		dm_inode_open(target, loser ? DM_TO_UNLINK : DM_TO_CHANGE);

	if (source.handle.id < 0)
		return source.handle.id;
	if (target && victim.handle.id < 0 && victim.handle.id != -ESTALE)
		return victim.handle.id;
	return end_unlink(loser, &victim, move_name(from, to, flags, moved, target, &replaced));
}

static int store_rename(struct dm_name from, struct dm_name to, unsigned flags,
			struct dm_node *moved, struct dm_node *target, struct dm_error *error)
{
	return commit_before_unlink(target, error) ?: rename_inodes(from, to, flags, moved, target);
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
	.set_xattr = dm_store_node_set_xattr,
	.refresh = dm_store_node_refresh,
	.sync = dm_store_node_sync,
	.commit = dm_store_node_commit,
};

int dm_store_tree_open(struct dm_tree *tree)
{
	const struct dm_device *tier = tree->device->tier;
	const struct dm_store_entry root = { .status = tree->store->root,
					     .below = tier ? tier->buffers.root : NULL };

	tree->ops = &store_tree_ops;
	return dm_store_node_for(tree, &root, &tree->root);
}
