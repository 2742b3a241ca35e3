#include "region.h"

#include <inttypes.h>

void dm_regions_init(struct dm_device *device)
{
	struct dm_region_index *index = &device->region_index;

	pthread_mutex_init(&index->lock, NULL);
	TAILQ_INIT(&index->resident);
}

void dm_regions_free(struct dm_engine *engine)
{
	/* Regions refer to one another, so all let go before the first is freed. */
	for (unsigned i = 0; i < engine->device_count; i++)
		for (struct dm_node *node = NULL;
		     dm_tree_step(&engine->devices[i]->regions, &node);)
			if (node->file)
				node->file->ops->abandon(node->file, NULL);
	for (unsigned i = 0; i < engine->device_count; i++)
		dm_tree_free_nodes(&engine->devices[i]->regions);
}

int dm_region_new(const struct dm_region_plan *plan, const struct dm_file_ops *ops, size_t size,
		  struct dm_file **file, struct dm_error *error)
{
	const struct dm_create_args args = { .mode = S_IFREG,
					     .uid = plan->caller->uid,
					     .gid = plan->caller->gid };
	struct dm_node *directory = plan->name.directory;
	DM_AUTO_FREE struct dm_file *made = NULL;
	struct dm_node *node = NULL;
	int result;

	if (!dm_in_regions(directory))
		return dm_fail(error, EINVAL, "a region goes under regions/");
	result = dm_device_check_init(directory->tree->device, error)
			 ?: dm_tree_check_free(plan->name);
	if (result)
		return result;
	made = calloc(1, size);
	node = made ? dm_memory_node_new(directory, &args) : NULL;
	if (!node)
		return -ENOMEM;
	dm_file_init(made, ops, node);
	DM_RANK_RWLOCK(&made->io_lock,
		       ops->kind == DM_KIND_VIEW ? DM_LOCK_VIEW_IO : DM_LOCK_REGION_IO);
	made->fixed_size = true;
	made->never_direct = true;
	*file = DM_TAKE(made);
	return 0;
}

void dm_region_drop(struct dm_file **dropped)
{
	struct dm_file *file = DM_TAKE(*dropped);

	if (!file)
		return;
	if (!dm_node_is_named(file->node))
		file->ops->unlinked(file);
	dm_file_review(file);
	dm_node_put(file->node);
}

int dm_region_publish(struct dm_file *file, const struct dm_region_plan *plan, mode_t mode,
		      struct dm_error *error)
{
	file->node->mode = file->read_only ? mode & ~(mode_t)S_IWUSR : mode;
	return dm_tensor_store(file->node, plan->tensor, error)
		       ?: dm_memory_node_enter(plan->name, file->node);
}

int dm_region_range(const struct dm_region_plan *plan, uint64_t size, struct dm_range *range,
		    struct dm_error *error)
{
	const struct dm_tensor *tensor = plan->tensor;
	bool open_ended = plan->range.length == DM_SIZE_MAX;
	int result;

	*range = open_ended ? dm_span(plan->range.offset, size) : plan->range;
	if (range->offset && range->offset >= size)
		return dm_fail(error, ERANGE,
			       "offset %" PRIu64 " is past the end of the source (%" PRIu64
			       " bytes)",
			       range->offset, size);
	if (dm_end(*range) > size)
		return dm_fail(error, ERANGE,
			       "the range ends at %" PRIu64 ", past the end of the source (%" PRIu64
			       " bytes)",
			       dm_end(*range), size);
	if (!range->length)
		return dm_fail(error, EINVAL, "the source is empty");
	result = dm_tensor_check_given(tensor, &range->length, error);
	if (!result && open_ended && tensor->dtype)
		result = dm_tensor_size(tensor, &range->length, error);
	return result;
}

int dm_region_note_write(struct dm_file *file, int result)
{
	DM_LOCK(&file->node->lock);
	if (!result)
		dm_node_modified(file->node);
	return result;
}
