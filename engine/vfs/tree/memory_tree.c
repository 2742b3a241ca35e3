/* A tree that lives in memory alone. */
#include "kinds.h"
#include "xattrs.h"

#include <dm/device.h>
#include <dm/file.h>

/* Notes in `directory` that `node` came (1) or went (-1). */
static void count_child(struct dm_node *directory, const struct dm_node *node, int step)
{
	DM_LOCK(&directory->lock);
	if (S_ISDIR(node->type))
		directory->nlink += (uint32_t)step;
	dm_node_modified(directory);
}

static void count_link(struct dm_node *node, int step)
{
	DM_LOCK(&node->lock);
	node->nlink = S_ISDIR(node->type) && step < 0 ? 0 : node->nlink + (uint32_t)step;
	dm_node_changed(node);
}

static struct dm_node *new_node(struct dm_tree *tree, mode_t mode)
{
	struct dm_node *node = dm_node_new(tree, mode);

	if (node) {
		node->id = dm_device_new_id(tree->device);
		node->nlink = S_ISDIR(mode) ? 2 : 1;
	}
	return node;
}

static void set_owner(struct dm_node *node, struct dm_node *directory,
		      const struct dm_create_args *args)
{
	DM_LOCK(&directory->lock);
	node->uid = args->uid;
	node->bank = directory->bank;
	node->gid = directory->mode & S_ISGID ? directory->gid : args->gid;
	if (S_ISDIR(node->type))
		node->mode |= directory->mode & S_ISGID;
}

struct dm_node *dm_memory_node_new(struct dm_node *directory, const struct dm_create_args *args)
{
	struct dm_node *node = new_node(directory->tree, args->mode);

	if (node) {
		set_owner(node, directory, args);
		node->rdev = (uint32_t)args->rdev;
	}
	return node;
}

int dm_memory_node_enter(struct dm_name name, struct dm_node *node)
{
	int result = dm_entry_add(name, node);

	if (!result)
		count_child(name.directory, node, 1);
	return result;
}

static int memory_create(struct dm_name name, const struct dm_create_args *args,
			 struct dm_node **created)
{
	DM_AUTO_NODE struct dm_node *node = dm_memory_node_new(name.directory, args);
	int result = 0;

	if (!node)
		return -ENOMEM;
	if (S_ISREG(node->type))
		result = dm_plain_create(node);
	if (S_ISLNK(node->type)) {
		node->size = strlen(args->target);
		node->target = strdup(args->target);
		result = node->target ? 0 : -ENOMEM;
	}
	result = result ?: dm_memory_node_enter(name, node);
	if (!result)
		*created = DM_TAKE(node);
	return result;
}

static int memory_create_unnamed(struct dm_node *directory, const struct dm_create_args *args,
				 struct dm_node **node)
{
	*node = dm_memory_node_new(directory, args);
	if (!*node)
		return -ENOMEM;
	(*node)->nlink = 0;
	return dm_plain_create(*node);
}

static int memory_link(struct dm_name name, struct dm_node *node)
{
	int result = dm_entry_add(name, node);

	if (!result) {
		count_link(node, 1);
		count_child(name.directory, node, 1);
	}
	return result;
}

static void note_removal(struct dm_node *directory, struct dm_node *node)
{
	count_link(node, -1);
	count_child(directory, node, -1);
	if (node->file && node->file->ops->unlinked)
		node->file->ops->unlinked(node->file);
	if (node->file)
		dm_file_review(node->file);
}

static int memory_remove(struct dm_name name, struct dm_node *node, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *removed = NULL;
	int result = dm_entry_remove(name, &removed);

	if (!result)
		note_removal(name.directory, removed);
	return result;
}

static void note_move(struct dm_node *node, struct dm_node *from, struct dm_node *to)
{
	count_link(node, 0);
	count_child(to, node, 1);
	count_child(from, node, -1);
}

static int memory_rename(struct dm_name from, struct dm_name to, unsigned flags,
			 struct dm_node *moved, struct dm_node *target, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *replaced = NULL;
	int result = dm_entry_move(from, to, flags, &replaced);

	if (result)
		return result;
	note_move(moved, from.directory, to.directory);
	if (replaced && flags & RENAME_EXCHANGE)
		note_move(replaced, to.directory, from.directory);
	else if (replaced)
		note_removal(to.directory, replaced);
	return 0;
}

static int memory_set_attributes(struct dm_node *node, const struct dm_attributes *attributes)
{
	if (node->file)
		dm_file_set_times(node->file, attributes->times);
	DM_LOCK(&node->lock);
	dm_node_apply(node, attributes);
	return 0;
}

static int memory_read_link(struct dm_node *node, char **target)
{
	*target = strdup(node->target);
	return *target ? 0 : -ENOMEM;
}

static const struct dm_tree_ops memory_tree_ops = {
	.lookup = dm_entry_lookup,
	.list = dm_entries_visit,
	.create = memory_create,
	.create_unnamed = memory_create_unnamed,
	.link = memory_link,
	.remove = memory_remove,
	.rename = memory_rename,
	.set_attributes = memory_set_attributes,
	.read_link = memory_read_link,
	.get_xattr = dm_xattrs_get,
	.set_xattr = dm_xattrs_set,
};

int dm_memory_tree_open(struct dm_tree *tree)
{
	tree->ops = &memory_tree_ops;
	tree->root = new_node(tree, S_IFDIR | 0755);
	if (!tree->root)
		return -ENOMEM;
	tree->root->uid = tree->device->owner;
	tree->root->gid = tree->device->group;
	return 0;
}
