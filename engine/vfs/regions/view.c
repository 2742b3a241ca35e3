/* A view: a window on another file. */
#include "region.h"

#include <dm/pagecache.h>

struct view {
	struct dm_file file;
	struct dm_region_source source; /* never a view, so that windows nest at no cost */
	/* The view that this one was made from, while both have names. */
	struct dm_region_source parent;
};

static struct view *view_from(struct dm_file *file)
{
	return DM_CONTAINER(file, struct view, file);
}

static struct dm_region_source *source_of(struct dm_file *file)
{
	return &view_from(file)->source;
}

static int view_read(struct dm_file *file, struct dm_range range, void *data,
		     struct dm_error *error)
{
	return dm_region_source_read(source_of(file), range, data, error);
}

static int view_peek(struct dm_file *file, struct dm_range range, void *data)
{
	struct dm_region_source *source = source_of(file);

	DM_REOPEN(source);
	return dm_file_peek(source->file, dm_region_source_shift(source, range), data);
}

static bool view_lend(struct dm_file *file, struct dm_range range, dm_sink *sink, void *context)
{
	return dm_region_source_lend(source_of(file), range, sink, context);
}

static void view_advise(struct dm_handle *handle, struct dm_range range)
{
	struct dm_region_source *source = source_of(handle->file);
	pthread_mutex_t *lock = &handle->file->node->lock;
	struct dm_handle inner;

	if (!source->file->ops->advise)
		return;
	inner = DM_LOCKED(lock, *handle);
	inner.file = source->file;
	source->file->ops->advise(&inner, dm_region_source_shift(source, range));
	DM_LOCK(lock);
	handle->readahead = inner.readahead;
}

static int view_write(struct dm_file *file, struct dm_range range, const void *data,
		      struct dm_error *error)
{
	return dm_region_note_write(file,
				    dm_region_source_write(source_of(file), range, data, error));
}

static int view_write_mapped(struct dm_file *file, struct dm_range range, const void *data,
			     struct dm_error *error)
{
	struct dm_region_source *source = source_of(file);

	if (!source->file->ops->write_mapped)
		return view_write(file, range, data, error);
	DM_REOPEN(source);
	return dm_region_note_write(
		file, dm_file_write_mapped(source->file, dm_region_source_shift(source, range),
					   data, error));
}

static int view_allocate(struct dm_file *file, struct dm_range range, bool keep_size,
			 struct dm_error *error)
{
	struct dm_region_source *source = source_of(file);

	DM_REOPEN(source);
	return dm_file_allocate(source->file, dm_region_source_shift(source, range), true, error);
}

static int view_punch(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	struct dm_region_source *source = source_of(file);

	range = dm_region_source_shift(source, range);
	DM_REOPEN(source);
	if (!range.length)
		return 0;
	return dm_node_drop_set_id(source->file->node)
		       ?: dm_region_note_write(file, dm_file_punch(source->file, range, error));
}

static int view_commit(struct dm_file *file, struct dm_range range, struct dm_job *job,
		       struct dm_error *error)
{
	struct dm_region_source *source = source_of(file);

	DM_REOPEN(source);
	return dm_file_sync(source->file, dm_region_source_shift(source, range), job, error);
}

static struct dm_file *view_window(struct dm_file *file, uint64_t *offset)
{
	*offset = source_of(file)->range.offset;
	return source_of(file)->file;
}

static bool view_address(struct dm_file *file, uint64_t *address)
{
	DM_AUTO_USE struct dm_file *used = dm_file_use(file);
	struct dm_file *inner = used ? source_of(file)->file : NULL;

	if (!inner || !inner->ops->address || !inner->ops->address(inner, address))
		return false;
	*address += source_of(file)->range.offset;
	return true;
}

static int view_describe(struct dm_file *file, const char *what, FILE *out, struct dm_error *error)
{
	if (strcmp(what, "source") != 0)
		return -ENODATA;
	dm_region_source_print(source_of(file), dm_file_device(file), out);
	return 0;
}

static void view_unlinked(struct dm_file *file)
{
	DM_LOCK_EXCLUSIVE(&file->io_lock);
	dm_region_source_let_go(source_of(file));
	dm_region_source_close(&view_from(file)->parent);
}

static int view_abandon(struct dm_file *file, struct dm_error *error)
{
	DM_LOCK_EXCLUSIVE(&file->io_lock);
	dm_region_source_close(&view_from(file)->parent);
	dm_region_source_close(source_of(file));
	return 0;
}

static const struct dm_file_ops view_ops = {
	.kind = DM_KIND_VIEW,
	.read = view_read,
	.write = view_write,
	.write_mapped = view_write_mapped,
	.lend = view_lend,
	.peek = view_peek,
	.allocate = view_allocate,
	.punch = view_punch,
	.abandon = view_abandon,
	.address = view_address,
	.window = view_window,
	.advise = view_advise,
	.commit = view_commit,
	.unlinked = view_unlinked,
	.describe = view_describe,
};

int dm_view_create(const struct dm_region_plan *plan, struct dm_node *source,
		   struct dm_error *error)
{
	DM_AUTO_REGION struct dm_file *file = NULL;
	int result = dm_region_new(plan, &view_ops, sizeof(struct view), &file, error);
	bool nested = dm_file_is(source->file, DM_KIND_VIEW);
	struct dm_region_source *named;

	if (result)
		return result;
	named = nested ? &view_from(file)->parent : source_of(file);
	result = dm_region_source_open(named, source, plan->caller, error)
			 ?: dm_region_range(plan, named->range.length, &named->range, error);
	if (!result && nested)
		result = dm_region_source_open_inner(source_of(file), named, error);
	if (result)
		return result;
	file->size = named->range.length;
	file->read_only = !named->writable;
	dm_file_note_volatile(source_of(file)->file);
	return dm_region_publish(file, plan, dm_region_source_mode(named), error);
}
