/* attach. */
#include "selection.h"

#include <dm/attach.h>
#include <dm/cached_buffer.h>
#include <dm/pagecache.h>
#include <dm/rights.h>

#include <inttypes.h>

/* Between the load and the hold, someone may resize the file. */
#define MOST_TRIES 16

struct request {
	const struct dm_attach_args *args;
	struct dm_file *opened;
	struct dm_file *file;    /* that has the bytes; in use */
	uint64_t offset;         /* of the opened file's, there */
	struct dm_ranges wanted; /* the bytes of `file` that the client needs */
	bool is_part;            /* it is given only those */
	struct dm_ranges pages;  /* to hold; with none, all */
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

	if (!handle->readable || (request->args->writable && !handle->writable))
		return dm_fail(error, EBADF, "the file is not open for reading%s",
			       request->args->writable ? " and writing" : "");
	if (is_view && (!dm_node_is_reachable(node, request->args->caller) ||
			!dm_node_allows(node, request->args->caller,
					R_OK | (request->args->writable ? W_OK : 0))))
		return dm_fail(error, EACCES,
			       "attaching a view shares all of its source, which you may not %s",
			       request->args->writable ? "read and write" : "read");
	if (device->memory->exports == DM_EXPORT_CUDA && !device->config.trust_readers &&
	    (is_view || !handle->writable) && !is_owner(node, request->args->caller) &&
	    !dm_node_allows(node, request->args->caller, W_OK))
		return dm_fail(error, EACCES,
			       "GPU memory cannot be shared read-only, so attaching is for the "
			       "file's owner and writers, unless the mount has trust_readers");
	if (!request->args->writable)
		return 0;
	/* No write through the attachment will come by to clear the set-id bits. */
	return dm_tree_check_writable(node->tree, error)
		       ?: dm_node_note_writer(node, request->args->caller);
}

/* Sets `wanted` and `pages`. A writer holds all of the file, since a scan keeps every page from
 * eviction; and a mirror is resident whole or not at all. */
static int choose_ranges(struct request *request, struct dm_error *error)
{
	const struct dm_attach_args *args = request->args;
	struct dm_file *file = request->file;
	uint64_t size = dm_file_size(request->opened), whole = dm_file_size(file);
	int result = 0;

	if (!args->ranges.count)
		result =
			dm_ranges_add(&request->wanted, (struct dm_range){ request->offset, size });
	DM_FOR_RANGES(range, &args->ranges) {
		if (dm_end(*range) > size)
			return dm_fail(error, ERANGE,
				       "a range ends at %" PRIu64
				       ", past the end of the file (%" PRIu64 " bytes)",
				       dm_end(*range), size);
		result =
			result
				?: dm_ranges_add(&request->wanted,
						 (struct dm_range){ request->offset + range->offset,
								    range->length });
	}
	request->is_part = args->in_part && (request->wanted.total < whole || args->slept);
	if (!result && request->is_part && !args->writable && !dm_file_is(file, DM_KIND_MIRROR))
		result = dm_ranges_add_widened(&request->pages, &request->wanted,
					       dm_file_device(file)->config.page_size, whole);
	if (request->pages.total == whole)
		dm_ranges_free(&request->pages);
	return result;
}

/* Of the pages that are to be held. Holds the node's lock, as does the next. */
static uint64_t needed_bytes(const struct request *request)
{
	return request->pages.count ? request->pages.total : request->file->size;
}

static uint64_t resident_bytes(const struct request *request)
{
	struct dm_file *file = request->file;
	struct dm_residency residency = { 0 };

	if (!file->ops->residency)
		return needed_bytes(request);
	if (!request->pages.count)
		file->ops->residency(file, &residency);
	DM_FOR_RANGES(range, &request->pages)
		for (uint64_t at = range->offset, until; at < dm_end(*range); at = until)
			if (file->ops->state_at(file, at, &until) & DM_RESIDENT)
				residency.resident += dm_min(until, dm_end(*range)) - at;
	return residency.resident;
}

/* Gives -EAGAIN if the pages are no longer resident. */
static int hold(const struct request *request, struct dm_space **space, struct dm_error *error)
{
	struct dm_file *file = request->file;

	/* Exclusive, so that no write is growing the file as one that nobody holds. */
	DM_LOCK_EXCLUSIVE(&file->io_lock);
	DM_LOCK(&file->node->lock);
	if (request->is_part &&
	    dm_ranges_overlap(&request->wanted, dm_span(file->size, DM_SIZE_MAX)))
		return dm_fail(error, ERANGE, "the file that has its bytes has shrunk");
	if (resident_bytes(request) < needed_bytes(request))
		return -EAGAIN;
	*space = file->ops->space(file);
	if (!*space)
		return -ENOMEM;
	return dm_hold_begin(file, request->args->caller, request->args->writable, &request->pages,
			     &request->attachment->holder, error);
}

/* In pages, as reads are. A mirror counts its own. */
static void count_hits(const struct request *request)
{
	struct dm_file *file = request->file;
	struct dm_cache *cache = &dm_file_device(file)->cache;
	uint64_t hits;

	if (!file->node->tree->store)
		return;
	DM_LOCK(&file->node->lock);
	hits = dm_div_up(resident_bytes(request), cache->page_size);
	cache->stats.hits += hits;
	cache->stats.misses +=
		dm_span(hits, dm_div_up(needed_bytes(request), cache->page_size)).length;
}

/* Before anything is loaded or evicted for it. The hold itself is checked again. */
static int check_limit(const struct request *request, struct dm_error *error)
{
	uid_t uid = request->args->caller->uid;

	if (!dm_holds_admit(request->file, uid, &request->pages, NULL))
		return 0;
	dm_holds_reap(dm_file_device(request->file));
	return dm_holds_admit(request->file, uid, &request->pages, error);
}

static int load_and_hold(const struct request *request, struct dm_space **space,
			 struct dm_error *error)
{
	const struct dm_command_args args = { .target = request->file->node,
					      .range = DM_WHOLE,
					      .caller = request->args->caller,
					      .job = request->args->job };
	DM_AUTO_SELECTION struct dm_selection selection = { .args = &args,
							    .device = dm_file_device(request->file),
							    .only = request->pages.count
									    ? &request->pages
									    : NULL };
	int result = dm_nodes_add(&selection.nodes, args.target) ?: -EAGAIN;

	count_hits(request);
	for (unsigned try = 0; result == -EAGAIN && try < MOST_TRIES; try++) {
		DM_AUTO_LOAD struct dm_load load = { 0 };

		result = dm_load(&load, &selection, DM_RESERVE_TO_KEEP, error)
				 ?: hold(request, space, error);
	}
	if (result == -EAGAIN)
		return dm_fail(error, EBUSY, "it is being evicted or resized as fast as it loads");
	return result;
}

/* Holes take memory too, since the daemon will not see them being touched. */
static int fill_holes(const struct request *request, struct dm_space *space, struct dm_error *error)
{
	struct dm_device *device = dm_file_device(request->file);
	struct dm_reclaim reclaim = DM_RECLAIM(&device->cache, DM_RECLAIM_ALL, request->args->job);
	uint64_t capacity = device->memory->capacity;
	uint64_t left = capacity - dm_min(capacity, dm_memory_used(device->memory));
	uint64_t size = request->pages.count ? request->pages.total : dm_file_size(request->file);
	uint64_t missing = size - dm_min(size, dm_space_allocated(space));
	int result = 0;

	if (!device->store && missing > left)
		return dm_fail(error, ENOSPC,
			       "its holes need %s, but %s of the device (%s) is free",
			       DM_HUMAN(missing), DM_HUMAN(left), DM_HUMAN(capacity));
	if (!request->pages.count)
		return dm_reclaim_populate(reclaim, space, dm_span(0, size), error);
	DM_FOR_RANGES(range, &request->pages)
		result = result ?: dm_reclaim_populate(reclaim, space, *range, error);
	return result;
}

static int share(const struct request *request, struct dm_space *space, struct dm_error *error)
{
	const struct dm_attach_args *args = request->args;
	struct dm_holder *holder = request->attachment->holder;
	DM_AUTO_RECLAIM struct dm_reclaim reclaim =
		DM_RECLAIM(&dm_file_device(request->file)->cache, DM_RECLAIM_ALL, args->job);
	int result;

	if (request->is_part &&
	    dm_ranges_add_widened(&holder->part.ranges, &request->wanted, 1, DM_SIZE_MAX))
		return -ENOMEM;
	holder->part.has_start = args->slept;
	holder->part.start = args->slept ? args->slept->start - request->offset : 0;
	do
		result = dm_space_export(space, dm_holder_part(holder), args->writable,
					 &request->attachment->export, error);
	while (result == -ENOSPC && !(result = dm_reclaim(&reclaim, error)));
	return result;
}

static int export(const struct request *request, struct dm_space *space, struct dm_error *error)
{
	struct dm_attachment *attachment = request->attachment;
	uint64_t size = dm_file_size(request->opened);
	int result;

	DM_LOCK_SHARED(&request->file->io_lock);
	if (request->offset + size > request->file->size)
		return dm_fail(error, ERANGE, "the source has shrunk since this view was removed");
	result = fill_holes(request, space, error) ?: share(request, space, error);
	if (result)
		return result;
	attachment->holder->exported = space;
	attachment->memory = dm_file_device(request->file)->memory;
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

static void end_request(struct request *request)
{
	dm_ranges_free(&request->wanted);
	dm_ranges_free(&request->pages);
	dm_file_unuse(&request->file);
}

static int begin_request(struct request *request, struct dm_error *error)
{
	const struct dm_attach_args *args = request->args;
	int result;

	request->opened = args->handle->file;
	request->file = dm_file_use(dm_file_base(request->opened, &request->offset));
	if (!request->file)
		return dm_fail(error, ENOENT, "the file behind it is gone");
	result = check_kind(request->file, error) ?: check_rights(request, args->handle, error);
	if (result)
		return result;
	dm_file_collect(request->opened, DM_WHOLE);
	if (args->slept && args->slept->size != dm_file_size(request->opened))
		return dm_fail(error, ESTALE, "its size changed while the attachment slept");
	return choose_ranges(request, error);
}

int dm_attach(const struct dm_attach_args *args, struct dm_attachment *attachment,
	      struct dm_error *error)
{
	DM_CLEANUP(end_request) struct request request = { .args = args, .attachment = attachment };
	struct dm_space *space = NULL;
	int result = begin_request(&request, error) ?: check_limit(&request, error);

	if (result)
		return result;
	result = load_and_hold(&request, &space, error);
	if (!result && args->slept)
		result = dm_stamp_check(request.file, &request.wanted, &args->slept->stamp,
					args->job, error);
	result = result ?: export(&request, space, error);
	if (result)
		dm_attachment_cleanup(attachment);
	else if (args->writable)
		dm_file_note_volatile(request.file);
	return result == -ENOSPC ? name_holders(dm_file_device(request.file), error) : result;
}

/* Whether an open of its name would now lead to other bytes, or to none. */
static bool is_superseded(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	return !dm_node_is_named(file->node) || dm_file_is_stale(file);
}

int dm_attach_prepare_sleep(const struct dm_attach_args *args, struct dm_sleep *sleep,
			    struct dm_error *error)
{
	DM_CLEANUP(end_request) struct request request = { .args = args };
	int result = begin_request(&request, error);

	if (result)
		return result;
	if (is_superseded(request.opened) || is_superseded(request.file))
		return dm_fail(error, ESTALE,
			       "it was removed, replaced or rewritten since it was attached, so it "
			       "could not wake");
	if (args->writable && dm_file_is(request.file, DM_KIND_MIRROR))
		return dm_fail(error, EOPNOTSUPP,
			       "a mirror that is attached for writing cannot sleep, since eviction "
			       "could drop its changes");
	sleep->size = dm_file_size(request.opened);
	return dm_stamp_take(request.file, &request.wanted, &sleep->stamp, args->job, error);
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
