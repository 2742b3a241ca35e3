#include <dm/cached_buffer.h>

static struct dm_soft_holds *holds_of(const struct dm_file *file)
{
	return &dm_file_device(file)->holds.soft;
}

bool dm_soft_hold_would_fit(const struct dm_file *file)
{
	return holds_of(file)->charged + file->size <=
	       dm_file_device(file)->memory->overdraft_limit;
}

int dm_soft_hold_begin(struct dm_file *file)
{
	struct dm_soft_holds *holds = holds_of(file);
	DM_AUTO_FREE struct dm_soft_hold *hold = malloc(sizeof(*hold));

	if (!hold || !dm_add_within(&holds->charged, file->size,
				    dm_file_device(file)->memory->overdraft_limit))
		return -ENOSPC;
	*hold = (struct dm_soft_hold){ .file = file, .charged = file->size };
	file->soft_hold = DM_TAKE(hold);
	file->uses++;
	dm_node_get(file->node);
	dm_file_reconsider(file, DM_WHOLE);
	DM_LOCK(&holds->lock);
	LIST_INSERT_HEAD(&holds->all, file->soft_hold, link);
	return 0;
}

void dm_soft_hold_add_writer(struct dm_file *file)
{
	if (file->soft_hold->writable)
		return;
	file->soft_hold->writable = true;
	file->writing_holders++;
	dm_file_reconsider(file, dm_span(0, 0));
}

void dm_soft_hold_follow_size(struct dm_file *file)
{
	struct dm_soft_hold *hold = file->soft_hold;

	if (!hold || hold->charged == file->size)
		return;
	holds_of(file)->charged += file->size - hold->charged;
	hold->charged = file->size;
}

/* Returns the hold if it was over, and leaves its use and reference to the caller. */
static struct dm_soft_hold *take_if_over(struct dm_file *file, bool *left)
{
	struct dm_soft_hold *hold;

	DM_LOCK(&file->node->lock);
	*left = file->soft_hold && (file->opens || dm_space_is_shared(file->ops->space(file)));
	hold = *left ? NULL : DM_TAKE(file->soft_hold);
	if (!hold)
		return NULL;
	file->writing_holders -= hold->writable;
	file->node->modifications += hold->writable;
	dm_file_reconsider(file, DM_WHOLE);
	DM_LOCK(&holds_of(file)->lock);
	LIST_REMOVE(hold, link);
	return hold;
}

bool dm_soft_hold_reap(struct dm_file *file)
{
	bool left;
	DM_AUTO_FREE struct dm_soft_hold *hold = take_if_over(file, &left);
	DM_AUTO_NODE struct dm_node *node = hold ? file->node : NULL;
	DM_AUTO_USE struct dm_file *used = hold ? file : NULL;

	if (!hold)
		return left;
	dm_cached_end_overdraft(&dm_buffer_cache(file)->cached);
	/* What must be written back first is left to the flusher. */
	dm_reclaim_settle(DM_RECLAIM(&dm_file_device(file)->cache, DM_EVICT_CLEAN, NULL), NULL);
	holds_of(file)->charged -= hold->charged;
	return false;
}

bool dm_soft_holds_reap(struct dm_soft_holds *holds)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	const struct dm_soft_hold *hold;
	bool lingering = false;

	pthread_mutex_lock(&holds->lock);
	LIST_FOREACH(hold, &holds->all, link)
		lingering |= dm_nodes_add(&nodes, hold->file->node) != 0;
	pthread_mutex_unlock(&holds->lock);
	for (size_t i = 0; i < nodes.count; i++)
		lingering |= dm_soft_hold_reap(nodes.items[i]->file) &&
			     !DM_LOCKED(&nodes.items[i]->lock, nodes.items[i]->file->opens);
	return lingering;
}

void dm_soft_holds_free(struct dm_soft_holds *holds)
{
	for (struct dm_soft_hold *hold, *next = LIST_FIRST(&holds->all); (hold = next);) {
		next = LIST_NEXT(hold, link);
		free(hold);
	}
}
