#include "selection.h"

#include <dm/pagecache.h>
#include <dm/regions.h>
#include <dm/rights.h>

#include <inttypes.h>

#define FILES_AT_ONCE 16

int dm_check_target(const struct dm_command_args *args, struct dm_error *error)
{
	struct dm_file *file = args->target->file;
	struct dm_range range = args->range;
	uint64_t size;

	if (!file && !S_ISDIR(args->target->type))
		return dm_fail(error, EINVAL, "not a regular file or a directory");
	if (!args->has_range)
		return 0;
	if (!file)
		return dm_fail(error, EINVAL, "offset= and length= need a file, not a directory");
	size = dm_file_size(file);
	if (range.length == DM_SIZE_MAX && range.offset >= size && range.offset)
		return dm_fail(error, ERANGE,
			       "offset %" PRIu64 " is past the end of the file (%" PRIu64 " bytes)",
			       range.offset, size);
	if (range.length != DM_SIZE_MAX && dm_end(range) > size)
		return dm_fail(error, ERANGE,
			       "the range ends at %" PRIu64 ", past the end of the file (%" PRIu64
			       " bytes)",
			       dm_end(range), size);
	return 0;
}

int dm_run_through_view(const struct dm_command_args *args, dm_action *action,
			struct dm_error *error)
{
	struct dm_file *file = args->target->file;
	DM_AUTO_USE struct dm_file *view =
		file && dm_file_is(file, DM_KIND_VIEW) ? dm_file_use(file) : NULL;
	struct dm_command_args inner = *args;
	uint64_t start = 0;
	int result;

	if (!view)
		return action(args, error);
	result = dm_check_target(args, error);
	if (result)
		return result;
	inner.target = file->ops->window(file, &start)->node;
	inner.has_range = true;
	inner.range = dm_clip(args->range, file->size);
	inner.range.offset += start;
	dm_file_collect(file, args->range);
	return action(&inner, error);
}

static void keep_only_mirrors(struct dm_nodes *nodes)
{
	size_t kept = 0;

	for (size_t i = 0; i < nodes->count; i++) {
		struct dm_node *node = nodes->items[i];

		if (node->file && !dm_file_is(node->file, DM_KIND_MIRROR))
			dm_node_put(node);
		else
			nodes->items[kept++] = node;
	}
	nodes->count = kept;
}

static int check_rights(struct dm_selection *selection, int wanted, struct dm_error *error)
{
	for (size_t i = 0; i < selection->nodes.count && wanted; i++) {
		struct dm_node *node = selection->nodes.items[i];

		if (!node->file || dm_node_allows(node, selection->args->caller, wanted))
			continue;
		dm_explain(error, "no permission to %s it", wanted & W_OK ? "write" : "read");
		return dm_node_error_for(node, selection->args->caller, -EACCES, error);
	}
	return 0;
}

int dm_selection_begin(struct dm_selection *selection, const struct dm_command_args *args,
		       int flags, struct dm_error *error)
{
	int result = dm_check_target(args, error);

	selection->args = args;
	selection->listed = !(flags & DM_SELECT_CACHED);
	selection->device = args->target->tree->device;
	if (!result)
		result = (flags & DM_SELECT_CACHED ? dm_path_select_cached : dm_path_select)(
			args->target, args->caller, &selection->nodes, args->job, error);
	if (dm_in_regions(args->target) && !(flags & DM_SELECT_ANY_REGION))
		keep_only_mirrors(&selection->nodes);
	return result ?: check_rights(selection, flags & (R_OK | W_OK), error);
}

void dm_selection_free(struct dm_selection *selection)
{
	dm_nodes_free(&selection->nodes);
}

struct dm_range dm_selection_range(const struct dm_selection *selection, struct dm_file *file)
{
	return dm_clip(selection->args->range, dm_file_size(file));
}

struct dm_range dm_selection_pages(const struct dm_selection *selection, struct dm_file *file)
{
	uint64_t size = dm_file_size(file);

	/* It is resident, and so pinned, whole. */
	if (dm_file_is(file, DM_KIND_MIRROR))
		return dm_span(0, size);
	return dm_clip(dm_widen(dm_clip(selection->args->range, size),
				selection->device->config.page_size),
		       size);
}

struct stepper {
	struct dm_selection *selection;
	dm_selection_step *step;
};

static int run_step(uint64_t index, void *context, struct dm_error *error)
{
	const struct stepper *stepper = context;
	struct dm_selection *selection = stepper->selection;
	struct dm_node *node = selection->nodes.items[index];
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	int result;

	if (!file)
		return 0;
	result = stepper->step(selection, file, error);
	if (result == -ESTALE && selection->listed && node != selection->args->target &&
	    dm_path_has_left(file))
		return 0;
	selection->failed += result != 0;
	if (node == selection->args->target || result == -EINTR || result == -ECANCELED)
		return result;
	return dm_node_error_for(node, selection->args->caller, result, error);
}

int dm_selection_run(struct dm_selection *selection, enum dm_pace pace, dm_selection_step *step,
		     struct dm_error *error)
{
	struct stepper stepper = { selection, step };

	return dm_parallel((struct dm_loop){ .count = selection->nodes.count,
					     .width = pace == DM_IN_TURN ? 1 : FILES_AT_ONCE,
					     .keep_going = pace == DM_AT_ONCE_REGARDLESS,
					     .run = run_step,
					     .context = &stepper },
			   error);
}
