/* attach. */
#include "selection.h"

#include <dm/attach.h>
#include <dm/pagecache.h>
#include <dm/rights.h>

/* Between the load and the hold, someone may resize the file. */
#define MOST_TRIES 16

struct request {
	struct dm_file *opened;
	struct dm_file *file; /* that has the bytes */
	uint64_t offset;      /* of the opened file's, there */
	bool writable;
	const struct dm_caller *caller;
	struct dm_attachment *attachment;
};

static bool is_owner(struct dm_node *node, const struct dm_caller *caller)
{
	DM_LOCK(&node->lock);
	return node->uid == caller->uid;
}

static int check_kind(struct dm_file *file, struct dm_error *error)
{
	struct dm_device *device = dm_file_device(file);

	if (!file->ops->space)
		return dm_fail(error, EOPNOTSUPP, "a file of kind %s cannot be attached; map it",
			       dm_file_kind_name(file));
	if (!device->memory->exports)
		return dm_fail(
			error, EOPNOTSUPP,
			"the memory of %s (type %s) cannot be attached; read or map the file",
			device->config.name, device->config.type);
	return 0;
}

static int check_rights(const struct request *request, const struct dm_handle *handle,
			struct dm_error *error)
{
	struct dm_node *node = request->file->node;
	struct dm_device *device = node->tree->device;
	bool is_view = request->file != request->opened;

	if (!handle->readable || (request->writable && !handle->writable))
		return dm_fail(error, EBADF, "the file is not open for reading%s",
			       request->writable ? " and writing" : "");
	if (is_view &&
	    (!dm_node_is_reachable(node, request->caller) ||
	     !dm_node_allows(node, request->caller, R_OK | (request->writable ? W_OK : 0))))
		return dm_fail(error, EACCES,
			       "attaching a view shares all of its source, which you may not %s",
			       request->writable ? "read and write" : "read");
	if (device->memory->exports == DM_EXPORT_CUDA && !device->config.trust_readers &&
	    (is_view || !handle->writable) && !is_owner(node, request->caller) &&
	    !dm_node_allows(node, request->caller, W_OK))
		return dm_fail(error, EACCES,
			       "GPU memory cannot be shared read-only, so attaching is for the "
			       "file's owner and writers, unless the mount has trust_readers");
	if (!request->writable)
		return 0;
	/* No write through the attachment will come by to clear the set-id bits. */
	return dm_tree_check_writable(node->tree, error)
		       ?: dm_node_note_writer(node, request->caller);
}

static bool is_resident(struct dm_file *file)
{
	struct dm_residency residency = { 0 };

	if (!file->ops->residency)
		return true;
	file->ops->residency(file, &residency);
	return residency.resident == file->size;
}

/* Gives -EAGAIN if the file is no longer resident. */
static int hold(const struct request *request, struct dm_space **space)
{
	struct dm_file *file = request->file;

	/* Exclusive, so that no write is growing the file as one that nobody holds. */
	DM_LOCK_EXCLUSIVE(&file->io_lock);
	DM_LOCK(&file->node->lock);
	if (!is_resident(file))
		return -EAGAIN;
	*space = file->ops->space(file);
	if (!*space)
		return -ENOMEM;
	return dm_hold_attach(file, request->caller, request->writable,
			      &request->attachment->holder);
}

/* In pages, as reads are. A mirror counts its own. */
static void count_hits(struct dm_file *file)
{
	struct dm_cache *cache = &dm_file_device(file)->cache;
	struct dm_residency residency = { 0 };
	uint64_t hits;

	if (!file->node->tree->store)
		return;
	dm_file_residency(file, &residency);
	hits = dm_div_up(residency.resident, cache->page_size);
	cache->stats.hits += hits;
	cache->stats.misses += dm_span(hits, dm_div_up(file->size, cache->page_size)).length;
}

static int load_and_hold(const struct request *request, struct dm_job *job, struct dm_space **space,
			 struct dm_error *error)
{
	const struct dm_command_args args = { .target = request->file->node,
					      .range = DM_WHOLE,
					      .caller = request->caller,
					      .job = job };
	struct dm_device *device = dm_file_device(request->file);
	DM_AUTO_SELECTION struct dm_selection selection = { .args = &args, .device = device };
	int result = dm_nodes_add(&selection.nodes, args.target) ?: -EAGAIN;

	for (unsigned try = 0; result == -EAGAIN && try < MOST_TRIES; try++) {
		DM_AUTO_LOAD struct dm_load load = { 0 };

		result = dm_load(&load, &selection, DM_RESERVE_TO_KEEP, error)
				 ?: hold(request, space);
	}
	if (result == -EAGAIN)
		return dm_fail(error, EBUSY, "it is being evicted or resized as fast as it loads");
	return result;
}

/* Holes take memory too, since the daemon will not see them being touched. */
static int fill_holes(struct dm_device *device, struct dm_space *space, uint64_t size,
		      struct dm_job *job, struct dm_error *error)
{
	uint64_t capacity = device->memory->capacity;
	uint64_t left = capacity - dm_min(capacity, dm_memory_used(device->memory));
	uint64_t missing = size - dm_min(size, dm_space_allocated(space));

	if (!device->store && missing > left)
		return dm_fail(error, ENOSPC,
			       "its holes need %s, but %s of the device (%s) is free",
			       DM_HUMAN(missing), DM_HUMAN(left), DM_HUMAN(capacity));
	return dm_reclaim_populate(DM_RECLAIM(&device->cache, DM_RECLAIM_ALL, job), space,
				   dm_span(0, size), error);
}

static int share(const struct request *request, struct dm_space *space, struct dm_job *job,
		 struct dm_error *error)
{
	struct dm_reclaim reclaim =
		DM_RECLAIM(&dm_file_device(request->file)->cache, DM_RECLAIM_ALL, job);
	int result;

	do
		result = dm_space_export(space, request->writable, &request->attachment->export,
					 error);
	while (result == -ENOSPC && !(result = dm_reclaim(&reclaim, error)));
	return result;
}

static int export(const struct request *request, struct dm_space *space, struct dm_job *job,
		  struct dm_error *error)
{
	struct dm_attachment *attachment = request->attachment;
	struct dm_device *device = dm_file_device(request->file);
	uint64_t size = dm_file_size(request->opened);
	int result;

	DM_LOCK_SHARED(&request->file->io_lock);
	if (request->offset + size > request->file->size)
		return dm_fail(error, ERANGE, "the source has shrunk since this view was removed");
	result = fill_holes(device, space, dm_file_size(request->file), job, error)
			 ?: share(request, space, job, error);
	if (result)
		return result;
	attachment->holder->exported = space;
	attachment->memory = device->memory;
	attachment->range = (struct dm_range){ attachment->export.start + request->offset, size };
	return 0;
}

static int name_holders(struct dm_device *device, struct dm_error *error)
{
	if (!error || !dm_holds_bytes(device) ||
	    (error->text[0] && error->cause == DM_CAUSE_HOLDERS))
		return -ENOSPC;
	return dm_error_append(error, -ENOSPC, "; the holders are %s",
			       dm_holds_describe(device, NULL).text);
}

int dm_attach(const struct dm_handle *handle, bool writable, const struct dm_caller *caller,
	      struct dm_job *job, struct dm_attachment *attachment, struct dm_error *error)
{
	struct request request = { handle->file, NULL, 0, writable, caller, attachment };
	DM_AUTO_USE struct dm_file *file =
		dm_file_use(dm_file_base(request.opened, &request.offset));
	struct dm_space *space = NULL;
	int result;

	if (!file)
		return dm_fail(error, ENOENT, "the file behind it is gone");
	request.file = file;
	result = check_kind(file, error) ?: check_rights(&request, handle, error);
	if (result)
		return result;
	dm_file_collect(request.opened, DM_WHOLE);
	count_hits(file);
	result = load_and_hold(&request, job, &space, error) ?: export(&request, space, job, error);
	if (result)
		dm_attachment_cleanup(attachment);
	else if (writable)
		dm_file_note_volatile(file);
	return result == -ENOSPC ? name_holders(dm_file_device(file), error) : result;
}

void dm_attachment_hand_over(struct dm_attachment *attachment, int socket)
{
	dm_hold_tether(DM_TAKE(attachment->holder), socket);
}

void dm_attachment_cleanup(struct dm_attachment *attachment)
{
	dm_export_close(&attachment->export);
	if (attachment->holder)
		dm_hold_end(DM_TAKE(attachment->holder));
}

void dm_attachments_reap(struct dm_file *opened)
{
	uint64_t offset;
	struct dm_file *file = dm_file_base(opened, &offset);

	if (file)
		dm_holds_reap_file(file);
	if (dm_file_may_be_stale(opened))
		dm_file_renew(opened, DM_WHOLE);
}
