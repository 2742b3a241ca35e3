/* Reading, changing and describing a file of any kind. */
#include <dm/file.h>
#include <dm/guarded.h>
#include <dm/pin.h>
#include <dm/tier.h>

uint64_t dm_file_version(struct dm_file *file)
{
	bool on_a_board = dm_file_device(file)->memory->backend->read_at;

	DM_LOCK(&file->node->lock);
	if (on_a_board || file->writing_holders || file->times_drift ||
	    (file->backing_id && file->writers))
		return 0;
	return 1 + file->node->modifications + file->direct_writers;
}

void dm_file_set_times(struct dm_file *file, const struct timespec times[2])
{
	DM_AUTO_USE struct dm_file *used = file->ops->set_times ? dm_file_use(file) : NULL;

	if (used)
		file->ops->set_times(file, times);
}

static void add_runs(struct dm_file *file, struct dm_residency *sum)
{
	for (uint64_t offset = 0, until; offset < file->size; offset = until) {
		unsigned state = dm_file_state_at(file, offset, &until);

		sum->resident += state & DM_RESIDENT ? until - offset : 0;
		sum->dirty += state & DM_DIRTY ? until - offset : 0;
		sum->pinned += state & DM_PINNED ? until - offset : 0;
	}
}

void dm_file_residency(struct dm_file *file, struct dm_residency *sum)
{
	if (dm_file_is(file, DM_KIND_VIEW)) {
		add_runs(file, sum);
		return;
	}
	DM_LOCK(&file->node->lock);
	dm_file_refresh(file);
	sum->pinned += file->pins.total;
	if (file->ops->residency)
		file->ops->residency(file, sum);
	else if (file->state != DM_FILE_GONE)
		sum->resident += file->size;
}

static unsigned state_at(struct dm_file *file, uint64_t offset, uint64_t *until)
{
	uint64_t limit = DM_SIZE_MAX;
	unsigned state =
		file->ops->state_at ? file->ops->state_at(file, offset, &limit) : DM_RESIDENT;

	if (dm_ranges_at(&file->pins, offset, until) && state)
		state |= DM_PINNED;
	*until = dm_min(dm_min(*until, limit), file->size);
	return state;
}

/* Looks no further than `end`. */
static unsigned run_at(struct dm_file *file, uint64_t offset, uint64_t end, uint64_t *until)
{
	unsigned state;

	DM_LOCK(&file->node->lock);
	state = state_at(file, offset, until);
	for (uint64_t next;
	     *until < dm_min(end, file->size) && state_at(file, *until, &next) == state;)
		*until = next;
	return state;
}

unsigned dm_file_state_at(struct dm_file *file, uint64_t offset, uint64_t *until)
{
	DM_AUTO_USE struct dm_file *window =
		dm_file_is(file, DM_KIND_VIEW) ? dm_file_use(file) : NULL;
	struct dm_file *inner;
	uint64_t start;
	unsigned state;

	if (!window)
		return run_at(file, offset, DM_SIZE_MAX, until);
	inner = dm_file_base(file, &start);
	state = run_at(inner, start + offset, start + file->size, until);
	/* The source of a removed view may have shrunk. */
	*until = *until > start + offset ? dm_min(*until - start, file->size) : file->size;
	return state;
}

int dm_file_read(struct dm_file *file, struct dm_range range, void *data, size_t *count,
		 struct dm_error *error)
{
	DM_LOCK_SHARED(&file->io_lock);
	range = dm_clip(range, dm_file_size(file));
	*count = range.length;
	return range.length ? file->ops->read(file, range, data, error) : 0;
}

int dm_file_peek(struct dm_file *file, struct dm_range range, void *data)
{
	DM_LOCK_SHARED(&file->io_lock);
	range = dm_clip(range, dm_file_size(file));
	if (!range.length)
		return 0;
	return file->ops->peek ? file->ops->peek(file, range, data)
			       : file->ops->read(file, range, data, NULL);
}

int dm_handle_read(struct dm_handle *handle, struct dm_range range, void *scratch, dm_sink *sink,
		   void *context, struct dm_error *error)
{
	struct dm_file *file = handle->file;
	int result = 0;

	if (file->ops->advise)
		file->ops->advise(handle, range);
	DM_LOCK_SHARED(&file->io_lock);
	range = dm_clip(range, dm_file_size(file));
	if (range.length && file->ops->lend && file->ops->lend(file, range, sink, context))
		return 0;
	if (range.length)
		result = file->ops->read(file, range, scratch, error);
	if (!result)
		sink(context, scratch, range.length);
	return result;
}

static int check_change(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	if (range.offset > DM_SIZE_MAX || range.length > DM_SIZE_MAX - range.offset)
		return dm_fail(error, EFBIG, "the range runs past the largest file size");
	return dm_tree_check_writable(file->node->tree, error);
}

static int check_growth(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	int result = check_change(file, range, error);

	if (!result && file->fixed_size && dm_end(range) > file->size)
		return dm_fail(error, ENOSPC, "its size is fixed, at %s", DM_HUMAN(file->size));
	return result;
}

int dm_file_write(struct dm_file *file, struct dm_range range, const void *data,
		  struct dm_error *error)
{
	int result = check_growth(file, range, error);
	bool grows = dm_end(range) > file->size;

	if (result || !range.length)
		return result;
	result = DM_SHARED(&file->io_lock, file->ops->write(file, range, data, error));
	if (grows)
		dm_pins_fit(file);
	return result;
}

bool dm_file_write_with_early_reply(struct dm_file *file, struct dm_range range, const void *data,
				    dm_sink *accepted, void *context)
{
	/* The file may be closed as soon as the writer has its answer. */
	DM_AUTO_NODE struct dm_node *node = dm_node_get(file->node);
	DM_AUTO_USE struct dm_file *used = file->ops->map_to_overwrite ? dm_file_use(file) : NULL;
	void *memory;

	if (!used || check_change(file, range, NULL) || pthread_rwlock_trywrlock(&file->io_lock))
		return false;
	memory = file->ops->map_to_overwrite(file, range);
	if (memory)
		accepted(context, data, range.length);
	/* Only memory that the hardware has lost is refused now. */
	if (memory && dm_guarded_stream(memory, data, range.length)) {
		DM_LOCK(&node->lock);
		file->lost_write = -EIO;
	}
	pthread_rwlock_unlock(&file->io_lock);
	return memory;
}

int dm_file_write_mapped(struct dm_file *file, struct dm_range range, const void *data,
			 struct dm_error *error)
{
	int result;

	DM_LOCK_SHARED(&file->io_lock);
	range = dm_clip(range, file->size);
	result = range.length
			 ? (file->ops->write_mapped ?: file->ops->write)(file, range, data, error)
			 : 0;
	if (result) {
		DM_LOCK(&file->node->lock);
		file->lost_write = result;
	}
	return result;
}

static int check_resize(struct dm_file *file, uint64_t size, struct dm_error *error)
{
	DM_LOCK(&file->node->lock);
	dm_file_refresh(file);
	if (file->fixed_size && size != file->size)
		return dm_fail(error, EINVAL, "its size is fixed, at %s", DM_HUMAN(file->size));
	if (size < file->size && (file->attachments || file->referrers))
		return dm_fail(error, EBUSY, "it cannot shrink while %s",
			       file->referrers ? "a region refers to it" : "it is attached");
	return 0;
}

int dm_file_resize(struct dm_file *file, uint64_t size, struct dm_error *error)
{
	int result = check_change(file, dm_span(0, size), error);

	if (result)
		return result;
	pthread_rwlock_wrlock(&file->io_lock);
	result = check_resize(file, size, error);
	if (!result && !file->fixed_size)
		result = file->ops->resize(file, size, error);
	pthread_mutex_lock(&file->node->lock);
	dm_reservations_truncate(file);
	pthread_mutex_unlock(&file->node->lock);
	pthread_rwlock_unlock(&file->io_lock);
	dm_pins_fit(file);
	return result;
}

int dm_file_allocate(struct dm_file *file, struct dm_range range, bool keep_size,
		     struct dm_error *error)
{
	int result = check_growth(file, range, error);

	if (result || !file->ops->allocate)
		return result;
	result = DM_EXCLUSIVE(&file->io_lock, file->ops->allocate(file, range, keep_size, error));
	dm_pins_fit(file);
	return result;
}

int dm_file_punch(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	DM_LOCK_EXCLUSIVE(&file->io_lock);
	return check_change(file, range, error)
		       ?: (file->ops->punch ? file->ops->punch(file, range, error) : -EOPNOTSUPP);
}

int dm_file_seek(struct dm_file *file, uint64_t offset, bool hole, uint64_t *found)
{
	uint64_t size;

	DM_LOCK_SHARED(&file->io_lock);
	size = dm_file_size(file);
	if (offset >= size)
		return -ENXIO;
	if (file->ops->seek)
		*found = dm_min(file->ops->seek(file, offset, hole), size);
	else
		*found = hole ? size : offset;
	return hole || *found < size ? 0 : -ENXIO;
}

int dm_file_check_lost_write(struct dm_file *file, struct dm_error *error)
{
	int result;

	DM_LOCK(&file->node->lock);
	result = file->lost_write;
	file->lost_write = 0;
	return result ? dm_fail_call(error, result, "an earlier write was lost") : 0;
}

int dm_file_sync(struct dm_file *file, struct dm_range range, struct dm_job *job,
		 struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *below = dm_file_use(dm_file_below(file));
	int result = file->ops->commit ? file->ops->commit(file, range, job, error) : 0;

	/* The tier may have changes of its own. */
	if (!result && below)
		result = dm_file_sync(below, range, NULL, error);
	return result ?: dm_node_sync(file->node, error) ?: dm_file_check_lost_write(file, error);
}
