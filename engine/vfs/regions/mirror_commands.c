/* What commands do to one mirror. Each first collects what mappings changed, and afterwards has
 * them show the result. */
#include "mirror_memory.h"

#include <dm/pagecache.h>

/* Calls dm_file_collect() or dm_file_renew() on every name of the memory. */
static void sync_names(struct dm_mirror_memory *memory, struct dm_range range,
		       void (*sync)(struct dm_file *file, struct dm_range range))
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	struct dm_mirror *mirror;

	pthread_mutex_lock(&dm_mirror_memory_index(memory)->lock);
	LIST_FOREACH(mirror, &memory->mirrors, link)
		dm_nodes_add(&nodes, mirror->file.node);
	pthread_mutex_unlock(&dm_mirror_memory_index(memory)->lock);
	for (size_t i = 0; i < nodes.count; i++)
		sync(nodes.items[i]->file, range);
}

static void sync_source(struct dm_mirror_memory *memory, struct dm_range range,
			void (*sync)(struct dm_file *file, struct dm_range range))
{
	if (memory->source.file)
		sync(memory->source.file, dm_region_source_shift(&memory->source, range));
}

static int collect(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	struct dm_mirror_memory *memory = dm_mirror_from(file)->memory;

	sync_source(memory, range, dm_file_collect);
	sync_names(memory, range, dm_file_collect);
	return dm_file_check_lost_write(file, error);
}

static int fill(struct dm_mirror *mirror, struct dm_range range, struct dm_job *job,
		struct dm_error *error)
{
	struct dm_mirror_memory *memory = mirror->memory;
	bool loads = range.length == memory->size || mirror->policy & DM_POLICY_FILL;
	int result = dm_mirror_memory_enter(memory, loads, true, job, error);
	DM_AUTO_EXIT struct dm_mirror_memory *entered = result < 0 ? NULL : memory;

	if (result < 0)
		return result;
	return result && loads ? 0 : dm_mirror_memory_fill(memory, range, job, error);
}

int dm_mirror_fill(struct dm_file *file, struct dm_range range, struct dm_job *job,
		   struct dm_error *error)
{
	struct dm_mirror *mirror = dm_mirror_from(file);
	struct dm_change change = { .file = file, .range = range, .route = DM_BEHIND_CACHE };
	int result = collect(file, range, error);

	if (result)
		return result;
	dm_change_begin(&change);
	result = fill(mirror, range, job, error);
	dm_change_end(&change);
	sync_names(mirror->memory, range, dm_file_renew);
	return dm_region_note_write(file, result);
}

int dm_mirror_flush(struct dm_file *file, struct dm_range range, struct dm_job *job,
		    struct dm_error *error)
{
	struct dm_mirror_memory *memory = dm_mirror_from(file)->memory;
	struct dm_region_source *source = &memory->source;
	struct dm_change change = { .file = source->file,
				    .range = dm_region_source_shift(source, range),
				    .route = DM_BEHIND_CACHE };
	int result = dm_region_source_check_writable(source, error) ?: collect(file, range, error);

	if (result || !memory->space)
		return result;
	DM_REOPEN(source);
	dm_change_begin(&change);
	result =
		DM_EXCLUSIVE(&memory->lock,
			     memory->space ? dm_mirror_memory_flush(memory, range, job, error) : 0);
	dm_change_end(&change);
	return result;
}

int dm_mirror_check_evictable(struct dm_file *file, struct dm_error *error)
{
	return dm_mirror_memory_check_evictable(dm_mirror_from(file)->memory, true, error);
}

int dm_mirror_evict(struct dm_file *file, struct dm_job *job, struct dm_error *error)
{
	struct dm_mirror_memory *memory = dm_mirror_from(file)->memory;
	int result =
		collect(file, DM_WHOLE, error)
			?: DM_EXCLUSIVE(&memory->lock, dm_mirror_memory_evict(memory, job, error));

	sync_names(memory, DM_WHOLE, dm_file_renew);
	sync_source(memory, DM_WHOLE, dm_file_renew);
	return result;
}

/* Holds the lock exclusively. */
static int check_droppable(struct dm_mirror_memory *memory, struct dm_range range, bool discard,
			   struct dm_error *error)
{
	const struct dm_dirty_set *changed = &memory->changed;

	if (!discard &&
	    (changed->unseen != changed->settled || dm_changes_first(&changed->seen, range).length))
		return dm_fail(error, EBUSY, "it has been changed; flush it, or add discard");
	return dm_mirror_memory_check_evictable(memory, false, error);
}

int dm_mirror_check_invalidate(struct dm_file *file, struct dm_range range, bool discard,
			       struct dm_error *error)
{
	struct dm_mirror_memory *memory = dm_mirror_from(file)->memory;
	int result = collect(file, range, error);

	DM_LOCK_EXCLUSIVE(&memory->lock);
	return result ?: check_droppable(memory, range, discard, error);
}

/* A part, or a mirror that must stay resident, gets at once what its first use would give it. */
static int invalidate(struct dm_mirror *mirror, struct dm_range range, bool discard,
		      struct dm_job *job, struct dm_error *error)
{
	struct dm_mirror_memory *memory = mirror->memory;
	int result;

	DM_LOCK_EXCLUSIVE(&memory->lock);
	result = check_droppable(memory, range, discard, error);
	if (result || !memory->space)
		return result;
	if (range.length == memory->size && !dm_mirror_memory_check_evictable(memory, true, NULL)) {
		dm_mirror_memory_drop(memory);
		return 0;
	}
	if (mirror->policy & DM_POLICY_FILL)
		return dm_mirror_memory_fill(memory, range, job, error);
	result = dm_mirror_memory_zero(memory, range, error);
	if (!result)
		dm_mirror_memory_clear_dirty(memory, range);
	return result;
}

int dm_mirror_invalidate(struct dm_file *file, struct dm_range range, bool discard,
			 struct dm_job *job, struct dm_error *error)
{
	struct dm_mirror *mirror = dm_mirror_from(file);
	int result = invalidate(mirror, range, discard, job, error);

	sync_names(mirror->memory, range, dm_file_renew);
	return result;
}

int dm_region_remove(struct dm_name name, struct dm_error *error)
{
	DM_AUTO_NODE struct dm_node *node = NULL;
	DM_AUTO_NODE struct dm_node *source = NULL;
	struct dm_range range = { 0 };
	int result;

	if (!dm_tree_lookup(name, &node) && node->file) {
		DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);

		if (file && dm_file_is(file, DM_KIND_MIRROR) && dm_mirror_has_source(file)) {
			source = dm_node_get(dm_mirror_from(file)->memory->source.file->node);
			range = dm_mirror_from(file)->memory->source.range;
		}
		dm_file_collect(node->file, DM_WHOLE);
	}
	if (source)
		dm_file_collect(source->file, range);
	result = dm_tree_remove(name, error);
	if (source)
		dm_file_renew(source->file, range);
	return result;
}
