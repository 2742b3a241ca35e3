/* The life of a file's contents, and its uses. */
#include <dm/cached_buffer.h>
#include <dm/pin.h>

#define CLOSE_POLL_MS 2

void dm_file_init(struct dm_file *file, const struct dm_file_ops *ops, struct dm_node *node)
{
	file->ops = ops;
	file->node = node;
	dm_rwlock_init(&file->io_lock);
	DM_RANK_RWLOCK(&file->io_lock, DM_LOCK_BUFFER_IO);
	node->file = file;
}

const char *dm_file_kind_name(const struct dm_file *file)
{
	static const char *const names[] = { "buffer", "buffer",  "view",
					     "mirror", "foreign", "array" };

	return names[file->ops->kind];
}

uint64_t dm_file_size(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	dm_file_refresh(file);
	return file->size;
}

void dm_file_anchor(struct dm_file *file, bool has_contents)
{
	bool wanted = has_contents || file->pins.count || file->pins_follow;

	if (wanted && !file->anchored)
		dm_node_get(file->node);
	else if (!wanted && file->anchored)
		dm_node_put(file->node);
	file->anchored = wanted;
}

struct dm_file *dm_file_use(struct dm_file *file)
{
	if (!file)
		return NULL;
	DM_LOCK(&file->node->lock);
	if (file->state == DM_FILE_GONE)
		return NULL;
	file->uses++;
	return file;
}

/* Only descriptors lead to a file that the store has lost. */
static bool may_rest(struct dm_file *file)
{
	return file->uses == file->resting_uses + (file->close_when_idle ? file->region_uses : 0) &&
	       dm_node_is_named(file->node) && !dm_file_is_stale(file);
}

/* Ends a use, unless it is the last of a file that nothing can reach: then shuts everyone else
 * out and returns true. */
static bool leave(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	if (file->uses == 1 && (!dm_node_is_named(file->node) || dm_file_is_stale(file))) {
		file->state = DM_FILE_GONE;
		return true;
	}
	if ((!--file->uses || may_rest(file)) && file->ops->idle)
		file->ops->idle(file);
	return false;
}

static void abandon(struct dm_file *file)
{
	struct dm_error error = { 0 };
	int result;

	/* A mirror's memory may outlive this name. */
	if (DM_LOCKED(&file->node->lock, file->has_mlocks))
		file->ops->mlock(file, &(struct dm_ranges){ 0 });
	result = file->ops->abandon(file, &error);
	if (result)
		dm_report_node(file->node, geteuid(), "write-back", result, &error);
	DM_LOCK(&file->node->lock);
	file->uses--;
	/* What could not be saved stays, descriptors and all, for the flusher to try again. */
	if (result) {
		file->state = DM_FILE_LIVE;
		if (file->ops->background_due)
			dm_flusher_watch(file);
		return;
	}
	/* A stale file that still has its name leaves its pins to its successor. */
	if (!dm_node_is_named(file->node))
		dm_pins_remove(file, DM_WHOLE);
	if (file->ops->idle)
		file->ops->idle(file);
}

void dm_file_unuse(struct dm_file **used)
{
	struct dm_file *file = DM_TAKE(*used);

	/* It may have hard links that we have not seen, and be found through one meanwhile. */
	if (file && dm_file_is(file, DM_KIND_CACHED) && !dm_node_is_named(file->node) &&
	    DM_LOCKED(&file->node->lock, file->uses) == 1)
		file->ops->save(file, NULL);
	if (file && leave(file))
		abandon(file);
	if (file && file->ops->close_idle)
		file->ops->close_idle(file);
}

void dm_file_outlive_name(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	if (dm_node_is_named(file->node) || !file->node->lookups || file->outlives_name)
		return;
	file->outlives_name = true;
	file->uses++;
}

void dm_file_forgotten(struct dm_file *file)
{
	DM_AUTO_USE struct dm_file *used = NULL;

	DM_LOCK(&file->node->lock);
	used = file->outlives_name ? file : NULL;
	file->outlives_name = false;
	/* The kernel's pages went with its inode, unless it has made a new one since. */
	if (!file->node->lookups && !file->ops->window)
		dm_radix_clear(&file->kept_chunks);
}

void dm_file_review(struct dm_file *file)
{
	DM_AUTO_USE struct dm_file *used = dm_file_use(file);

	DM_LOCK(&file->node->lock);
	if (!used && !dm_node_is_named(file->node))
		dm_pins_remove(file, DM_WHOLE);
}

bool dm_file_stays_busy(struct dm_file *file, bool (*is_busy)(struct dm_file *file),
			unsigned grace_ms)
{
	for (unsigned waited = 0; is_busy(file); waited += CLOSE_POLL_MS) {
		if (waited >= grace_ms)
			return true;
		dm_sleep_ms(CLOSE_POLL_MS);
	}
	return false;
}
