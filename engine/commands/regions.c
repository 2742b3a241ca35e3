/* What evict and unmap do under regions/, the commands that only mirrors have, and invalidate. */
#include "selection.h"

#include <dm/pagecache.h>
#include <dm/regions.h>
#include <dm/rights.h>

static int check_is_mirror(const struct dm_command_args *args, int code, struct dm_error *error)
{
	struct dm_file *file = args->target->file;

	if (dm_in_regions(args->target) && (!file || dm_file_is(file, DM_KIND_MIRROR)))
		return 0;
	return dm_fail(error, code, "this is for a mirror, or a directory of them");
}

/* The context says whether to fill or to flush. */
static int transfer_file(struct dm_selection *selection, struct dm_file *file,
			 struct dm_error *error)
{
	const bool *fills = selection->context;

	if (!dm_mirror_has_source(file))
		return 0;
	return (*fills ? dm_mirror_fill : dm_mirror_flush)(
		file, dm_selection_range(selection, file), selection->args->job, error);
}

static int transfer(const struct dm_command_args *args, bool fills, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { .context = &fills };
	int result = check_is_mirror(args, EINVAL, error);

	if (!result && args->target->file && !dm_mirror_has_source(args->target->file))
		return dm_fail(error, EINVAL, "scratch memory has no source");
	return result ?: dm_selection_begin(&selection, args, W_OK, error)
			 ?: dm_selection_run(&selection, DM_IN_TURN, transfer_file, error);
}

int dm_fill(const struct dm_command_args *args, struct dm_error *error)
{
	return transfer(args, true, error);
}

int dm_flush(const struct dm_command_args *args, struct dm_error *error)
{
	return transfer(args, false, error);
}

static int check_evictable(struct dm_selection *selection, struct dm_file *file,
			   struct dm_error *error)
{
	return dm_mirror_check_evictable(file, error);
}

static int evict_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	return dm_mirror_evict(file, selection->args->job, error);
}

int dm_evict_regions(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };

	return check_is_mirror(args, EOPNOTSUPP, error)
		       ?: dm_selection_begin(&selection, args, 0, error)
		       ?: dm_selection_run(&selection, DM_IN_TURN, check_evictable, error)
		       ?: dm_selection_run(&selection, DM_IN_TURN, evict_file, error);
}

static int check_invalidate(struct dm_selection *selection, struct dm_file *file,
			    struct dm_error *error)
{
	if (!dm_file_is(file, DM_KIND_MIRROR))
		return 0;
	if (!dm_node_allows(file->node, selection->args->caller, W_OK))
		return dm_fail(error, EACCES, "no permission to write it");
	return dm_mirror_check_invalidate(file, dm_selection_range(selection, file),
					  selection->args->discard, error);
}

static int invalidate_file(struct dm_selection *selection, struct dm_file *file,
			   struct dm_error *error)
{
	struct dm_range range = dm_selection_range(selection, file);

	if (dm_file_is(file, DM_KIND_MIRROR))
		return dm_mirror_invalidate(file, range, selection->args->discard,
					    selection->args->job, error);
	dm_file_renew(file, range);
	return dm_file_check_lost_write(file, error);
}

int dm_invalidate(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };
	int which = dm_in_regions(args->target) ? DM_SELECT_ANY_REGION : DM_SELECT_CACHED;
	int result = args->discard ? check_is_mirror(args, EINVAL, error) : 0;

	if (result && !dm_in_regions(args->target))
		return dm_fail(error, EINVAL, "invalidate takes discard only on a mirror");
	result = result ?: dm_selection_begin(&selection, args, R_OK | which, error)
			 ?: dm_selection_run(&selection, DM_IN_TURN, check_invalidate, error);
	if (result || args->dry_run)
		return result;
	return dm_selection_run(&selection, DM_IN_TURN, invalidate_file, error);
}

static bool may_remove(struct dm_node *directory, struct dm_node *node,
		       const struct dm_caller *caller)
{
	struct stat above;
	struct stat status;

	dm_node_stat(directory, &above);
	dm_node_stat(node, &status);
	return dm_node_allows(directory, caller, W_OK | X_OK) &&
	       (!(above.st_mode & S_ISVTX) || !caller->uid || caller->uid == above.st_uid ||
		caller->uid == status.st_uid);
}

static int remove_file(struct dm_selection *selection, struct dm_file *file, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *directory = dm_node_parent(file->node);
	struct dm_kernel_ops *kernel = selection->device->engine->kernel;
	DM_AUTO_FREE char *route = NULL;
	int result;

	/* Like rm -r, this follows no link out of the tree. */
	if (!dm_node_is_under(file->node, selection->args->target))
		return 0;
	if (!may_remove(directory, file->node, selection->args->caller))
		return dm_fail(error, EACCES, "no permission to remove it");
	result = dm_node_route(file->node, 0, &route)
			 ?: dm_region_remove((struct dm_name){ directory, strrchr(route, '/') + 1 },
					     error);
	kernel->forget_attributes(kernel, directory);
	return result;
}

int dm_unmap_regions(const struct dm_command_args *args, struct dm_error *error)
{
	DM_AUTO_SELECTION struct dm_selection selection = { 0 };
	int result;

	if (args->has_range || args->discard)
		return dm_fail(error, EINVAL, "unmap removes a whole region: no range, no discard");
	result = dm_selection_begin(&selection, args, DM_SELECT_ANY_REGION, error);
	if (result)
		return result;
	/* Newest first, so that a view goes before the region that it shows. */
	dm_nodes_sort(&selection.nodes);
	return dm_selection_run(&selection, DM_IN_TURN, remove_file, error);
}
