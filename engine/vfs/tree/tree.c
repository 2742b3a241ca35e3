/* The checks that both kinds of tree share. */
#include "kinds.h"
#include "pins.h"

#include <dm/device.h>
#include <dm/file.h>
#include <dm/rights.h>
#include <dm/store.h>

#include <inttypes.h>
#include <limits.h>

int dm_tree_open(struct dm_tree *tree, struct dm_device *device, const char *name,
		 struct dm_store *store, const struct dm_attributes *root)
{
	int result;

	*tree = (struct dm_tree){ .device = device,
				  .name = name,
				  .store = store,
				  .destroy_file = dm_file_destroy,
				  .lock = PTHREAD_MUTEX_INITIALIZER };
	result = store ? dm_store_tree_open(tree) : dm_memory_tree_open(tree);
	if (!result)
		dm_node_apply(tree->root, root);
	return result;
}

static int check_name(struct dm_name name)
{
	return strlen(name.text) > NAME_MAX ? -ENAMETOOLONG : 0;
}

int dm_tree_lookup(struct dm_name name, struct dm_node **node)
{
	return check_name(name) ?: name.directory->tree->ops->lookup(name, node);
}

int dm_tree_check_free(struct dm_name name)
{
	DM_AUTO_NODE struct dm_node *node = NULL;
	int result = dm_tree_lookup(name, &node);

	return result == -ENOENT ? 0 : result ?: -EEXIST;
}

int dm_tree_list(struct dm_node *directory, dm_entry_visitor *visit, void *context)
{
	return directory->tree->ops->list(directory, visit, context);
}

static int check_create(struct dm_tree *tree, const struct dm_create_args *args,
			struct dm_error *error)
{
	int result = dm_tree_check_writable(tree, error);

	if (result || !S_ISREG(args->mode))
		return result;
	if (tree == &tree->device->regions)
		return dm_fail(error, EPERM, "regions are made by commands; files go in buffers/");
	return dm_device_check_init(tree->device, error);
}

int dm_tree_create(struct dm_name name, const struct dm_create_args *args, struct dm_node **node,
		   struct dm_error *error)
{
	struct dm_tree *tree = name.directory->tree;

	return check_name(name) ?: check_create(tree, args, error) ?: tree->ops->create(name, args, node);
}

int dm_tree_create_unnamed(struct dm_node *directory, const struct dm_create_args *args,
			   struct dm_node **node, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *made = NULL;
	struct dm_tree *tree = directory->tree;
	char name[24];
	int result = check_create(tree, args, error)
			     ?: tree->ops->create_unnamed(directory, args, &made);

	if (result)
		return result;
	/* As /proc shows such a file on other filesystems. */
	snprintf(name, sizeof(name), "#%" PRIu64, made->id);
	result = dm_entry_add_former((struct dm_name){ directory, name }, made);
	if (!result)
		*node = DM_TAKE(made);
	return result;
}

int dm_tree_link(struct dm_name name, struct dm_node *node, struct dm_error *error)
{
	struct dm_tree *tree = name.directory->tree;

	if (node->tree != tree)
		return -EXDEV;
	if (node->file && tree == &tree->device->regions)
		return dm_fail(error, EPERM, "a region has one name; a view gives it another");
	return check_name(name) ?: dm_tree_check_writable(tree, error) ?: tree->ops->link(name, node);
}

static void end_removal(struct dm_file **removing)
{
	if (!*removing)
		return;
	DM_LOCK(&(*removing)->node->lock);
	(*removing)->removals--;
}

#define AUTO_REMOVAL DM_CLEANUP(end_removal)

static int count_removal(struct dm_file *file, struct dm_error *error)
{
	DM_LOCK(&file->node->lock);
	if (file->referrers)
		return dm_fail(error, EBUSY, "a region refers to it");
	file->removals++;
	return 0;
}

/* Asks whether `node`, which may be NULL, can lose a name, and keeps that so until end_removal().
 */
static int begin_removal(struct dm_node *node, struct dm_file **removing, struct dm_error *error)
{
	struct dm_file *file = node ? node->file : NULL;
	int result;

	if (!file)
		return 0;
	/* A remote store would keep a file that we still have open under a hidden name. */
	dm_soft_hold_reap(file);
	result = count_removal(file, error);
	*removing = result ? NULL : file;
	if (!result && file->ops->unlinking) {
		DM_AUTO_USE struct dm_file *used = dm_file_use(file);

		result = used ? file->ops->unlinking(file, error) : 0;
	}
	return dm_node_error(node, result, error);
}

static int announce_move(struct dm_node *node, struct dm_node *directory, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file =
		node && node->file && node->file->ops->move ? dm_file_use(node->file) : NULL;

	return file ? file->ops->move(file, directory, error) : 0;
}

/* So that after a crash the new name never shows half-written data. */
static int commit_moved(struct dm_node *node, struct dm_error *error)
{
	return node && node->tree->ops->commit ? node->tree->ops->commit(node, error) : 0;
}

static int rename_nodes(struct dm_name from, struct dm_name to, unsigned flags, bool commits,
			struct dm_node *moved, struct dm_node *target, struct dm_error *error)
{
	struct dm_node *swapped = flags & RENAME_EXCHANGE ? target : NULL;
	AUTO_REMOVAL struct dm_file *removing = NULL;
	int result = flags ? 0 : begin_removal(target, &removing, error);

	if (result)
		return result;
	result = announce_move(moved, to.directory, error)
			 ?: announce_move(swapped, from.directory, error)
			 ?: (commits ? commit_moved(moved, error) ?: commit_moved(swapped, error) : 0)
			 ?: from.directory->tree->ops->rename(from, to, flags, moved, target, error);
	if (result) {
		announce_move(swapped, to.directory, NULL);
		announce_move(moved, from.directory, NULL);
	}
	return result;
}

static int try_remove(struct dm_name name, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *node = NULL;
	AUTO_REMOVAL struct dm_file *removing = NULL;
	struct dm_tree *tree = name.directory->tree;
	int result = dm_tree_check_writable(tree, error) ?: dm_tree_lookup(name, &node);

	return result ?: begin_removal(node, &removing, error) ?: tree->ops->remove(name, node, error);
}

int dm_tree_remove(struct dm_name name, struct dm_error *error)
{
	int result;

	while ((result = try_remove(name, error)) == -ERESTART)
		;
	return result;
}

static int try_rename(struct dm_name from, struct dm_name to, unsigned flags, bool commits,
		      struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *moved = NULL;
	DM_AUTO_NODE struct dm_node *target = NULL;
	DM_AUTO_USE struct dm_file *victim = NULL;
	struct dm_tree *tree = from.directory->tree;
	int result;

	if (to.directory->tree != tree)
		return -EXDEV;
	if (flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	result = dm_tree_check_writable(tree, error) ?: dm_tree_lookup(from, &moved);
	if (result)
		return result;
	result = dm_tree_lookup(to, &target);
	if (result && result != -ENOENT)
		return result;
	if (target == moved)
		return flags & RENAME_NOREPLACE ? -EEXIST : 0;
	victim = target && tree == &tree->device->buffers ? dm_file_use(target->file) : NULL;
	result = rename_nodes(from, to, flags, commits, moved, target, error);
	if (!result && target && tree == &tree->device->buffers)
		dm_pins_follow_names(moved, target, flags & RENAME_EXCHANGE);
	if (victim)
		dm_file_outlive_name(victim);
	return result;
}

int dm_tree_rename(struct dm_name from, struct dm_name to, unsigned flags, struct dm_error *error)
{
	bool commits = !(flags & DM_RENAME_COMMITTED);
	int result;

	while ((result = try_rename(from, to, flags & ~DM_RENAME_COMMITTED, commits, error)) ==
	       -ERESTART)
		;
	return result;
}

int dm_tree_sync_all(struct dm_tree *tree, struct dm_error *error)
{
	int result = 0;

	for (struct dm_node *node = NULL; tree->store && dm_tree_step(tree, &node);)
		result = result ?: dm_node_sync(node, error);
	return result;
}
