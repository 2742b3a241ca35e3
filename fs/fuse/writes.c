/* Requests that change a file's bytes. Each is a dm_change, and goes to a task if the kernel has
 * pages that must be patched. */
#include "handlers.h"
#include "kernel.h"
#include "standby.h"

#include <dm/pagecache.h>

#include <fcntl.h>

/* One request copies no more, so that it cannot keep a worker for long. */
#define MOST_COPIED (64 * DM_MIB)
/* From this size, copying a write takes longer than waking its writer. */
#define WORTH_OVERLAPPING (256 * DM_KIB)

enum write_flags {
	BYPASSES_CACHE = 1,
	DROPS_SET_ID = 2,
	SYNCS = 4,
};

static struct dm_change change_for(struct dm_handle *handle, struct dm_range range, unsigned flags)
{
	return (struct dm_change){ .file = handle->file,
				   .range = range,
				   .route = flags & BYPASSES_CACHE ? DM_AROUND_CACHE
								   : DM_THROUGH_CACHE,
				   .handle = handle };
}

static int write_file(const struct dm_change *change, const char *data, unsigned flags,
		      struct dm_error *error)
{
	int result = flags & DROPS_SET_ID ? dm_node_drop_set_id(change->file->node) : 0;

	return result ?: dm_file_write(change->file, change->range, data, error);
}

void dm_on_starved_write(fuse_ino_t id, struct dm_range range)
{
	if (dm_node_of(id) && dm_node_of(id)->file)
		dm_file_note_refused(dm_node_of(id)->file, range);
}

static int run_refusal(struct dm_deferred *deferred)
{
	return dm_write_refuse(deferred, -(int)deferred->number);
}

static int run_write(struct dm_deferred *deferred)
{
	struct dm_change change = change_for(deferred->handle, deferred->range, deferred->flags);
	/* The file may be closed as soon as the writer has its answer. */
	DM_AUTO_USE struct dm_file *file = dm_file_use(change.file);
	int result;

	dm_change_begin(&change);
	result = write_file(&change, deferred->data, deferred->flags, &deferred->error);
	dm_note_failure(file->node, deferred->caller.uid, "write", result, &deferred->error);
	if (!result)
		change.written = deferred->data;
	dm_write_end(deferred, &change, result);
	if (result && change.route == DM_THROUGH_CACHE)
		return dm_write_refuse(deferred, result);
	return result || !(deferred->flags & SYNCS) ? result : dm_run_fsync(deferred);
}

void dm_reply_written(struct dm_deferred *deferred)
{
	fuse_reply_write(deferred->request, deferred->range.length);
}

static void reply_accepted(void *request, const void *data, size_t size)
{
	fuse_reply_write(request, size);
}

/* Returns false if the write must wait for the kernel. */
static bool write_at_once(fuse_req_t request, struct dm_deferred *write, const char *data)
{
	struct dm_change change = change_for(write->handle, write->range, write->flags);
	bool overlaps = write->range.length >= WORTH_OVERLAPPING &&
			!(write->flags & (DROPS_SET_ID | SYNCS));
	DM_AUTO_NODE struct dm_node *node = overlaps ? dm_node_get(change.file->node) : NULL;
	DM_AUTO_USE struct dm_file *file = overlaps ? dm_file_use(change.file) : NULL;
	bool answered;
	int result;

	if (!dm_change_try_begin(&change))
		return false;
	answered = file && dm_file_write_with_early_reply(file, write->range, data, reply_accepted,
							  request);
	result = answered ? 0 : write_file(&change, data, write->flags, &write->error);
	dm_change_end(&change);
	if (result)
		dm_note_for(request, change.file, "write", result, &write->error);
	write->run = result ? run_refusal : dm_run_fsync;
	write->number = (uint64_t)-result;
	if (result && change.route != DM_THROUGH_CACHE)
		fuse_reply_err(request, -result);
	else if (result || write->flags & SYNCS)
		dm_defer(request, write, NULL, 0);
	else if (!answered)
		fuse_reply_write(request, write->range.length);
	return true;
}

static unsigned flags_of(const struct fuse_file_info *info)
{
	const struct dm_handle *handle = dm_handle_of(info);
	/* With direct_io, the kernel sends no FSYNC after such a write. */
	bool syncs = handle->direct_io && info->flags & O_DSYNC && dm_can_sync(handle->file->node);

	return (dm_bypasses_cache(info) ? BYPASSES_CACHE : 0) |
	       (dm_kernel_drops_set_id() ? DROPS_SET_ID : 0) | (syncs ? SYNCS : 0);
}

static void write_for_program(fuse_req_t request, fuse_ino_t id, struct dm_range range,
			      const char *data, const struct fuse_file_info *info)
{
	struct dm_file *file = dm_node_of(id)->file;
	struct dm_deferred write = { .run = run_write,
				     .reply = dm_reply_written,
				     .id = id,
				     .handle = dm_handle_of(info),
				     .range = range,
				     .flags = flags_of(info) };

	/* What fits is written, and the next write is refused. */
	if (file->fixed_size && range.offset < file->size)
		write.range = dm_clip(range, file->size);
	if (!write_at_once(request, &write, data))
		dm_defer(request, &write, data, write.range.length);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	struct dm_file *file = dm_node_of(id) ? dm_node_of(id)->file : NULL;
	struct dm_range range = { (uint64_t)offset, size };
	DM_ERROR(error);
	int result;

	if (!file)
		dm_control_write(request, data, size, info);
	else if (!info->writepage)
		write_for_program(request, id, range, data, info);
	else if ((result = dm_pagecache_write_back(file, range, data, &error)))
		fuse_reply_err(request, -dm_note_for(request, file, "write", result, &error));
	else
		fuse_reply_write(request, size);
}

/* Ends the change. */
static int punch(fuse_req_t request, struct dm_change *change)
{
	DM_ERROR(error);
	int result = dm_file_punch(change->file, change->range, &error);

	dm_change_end(change);
	return dm_note_for(request, change->file, "fallocate", result, &error);
}

static int run_punch(struct dm_deferred *deferred)
{
	struct dm_change change = { .file = deferred->handle,
				    .range = deferred->range,
				    .route = DM_BEHIND_CACHE };

	dm_change_begin(&change);
	return punch(deferred->request, &change);
}

static void serve_punch(fuse_req_t request, struct dm_file *file, struct dm_range range)
{
	struct dm_change change = { .file = file, .range = range, .route = DM_BEHIND_CACHE };

	if (dm_change_try_begin(&change))
		fuse_reply_err(request, -punch(request, &change));
	else
		DM_DEFER(request, .run = run_punch, .handle = file, .range = range);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	struct dm_file *file = dm_node_of(id) ? dm_node_of(id)->file : NULL;
	struct dm_range range = { (uint64_t)offset, (uint64_t)length };
	DM_ERROR(error);

	if (file && mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
		serve_punch(request, file, range);
	else if (!file || mode & ~FALLOC_FL_KEEP_SIZE)
		fuse_reply_err(request, EOPNOTSUPP);
	else
		fuse_reply_err(request,
			       -dm_note_for(request, file, "fallocate",
					    dm_file_allocate(file, range, mode, &error), &error));
}

static int copy_range(struct dm_file *source, struct dm_range range, struct dm_file *target,
		      uint64_t offset, uint64_t *copied, struct dm_error *error)
{
	DM_FOR_PIECES(piece, range, DM_REQUEST_SIZE) {
		size_t count = 0;
		int result = dm_file_read(source, piece, dm_worker_scratch(), &count, error)
				     ?: dm_file_write(target,
						      (struct dm_range){ offset + *copied, count },
						      dm_worker_scratch(), error);

		if (result)
			return *copied ? 0 : result;
		*copied += count;
		if (count < piece.length)
			break;
	}
	return 0;
}

/* After a copy, the kernel throws away every page that it touched, dirty or not. */
static bool shares_a_page(const struct dm_handle *target, struct dm_range range)
{
	uint64_t page_size = dm_host_page_size();

	return target->pagecache &&
	       (range.offset % page_size ||
		(dm_end(range) % page_size && dm_end(range) < dm_file_size(target->file)));
}

static int copy_file(const struct dm_handle *source, struct dm_range range,
		     const struct dm_handle *target, uint64_t offset, uint64_t *copied,
		     struct dm_error *error)
{
	struct dm_change change = { .file = target->file,
				    .range.offset = offset,
				    .route = DM_AROUND_CACHE };
	int result;

	range = dm_clip(range, dm_file_size(source->file));
	change.range.length = range.length;
	if (!range.length)
		return 0;
	if (shares_a_page(target, change.range) || !dm_change_try_begin(&change)) {
		dm_file_drop_strays(source->file);
		return -EOPNOTSUPP;
	}
	result = copy_range(source->file, range, target->file, offset, copied, error);
	dm_change_end(&change);
	return result;
}

/* After EOPNOTSUPP, the kernel copies by reading and writing. */
static void on_copy_file_range(fuse_req_t request, fuse_ino_t source, off_t source_offset,
			       struct fuse_file_info *source_info, fuse_ino_t target,
			       off_t target_offset, struct fuse_file_info *target_info,
			       size_t length, int flags)
{
	struct dm_range range = { (uint64_t)source_offset, dm_min(length, MOST_COPIED) };
	uint64_t copied = 0;
	DM_ERROR(error);
	int result;

	if (!dm_node_of(source) || !dm_node_of(target))
		fuse_reply_err(request, EOPNOTSUPP);
	else if ((result = copy_file(dm_handle_of(source_info), range, dm_handle_of(target_info),
				     (uint64_t)target_offset, &copied, &error)))
		fuse_reply_err(request, -dm_note_for(request, dm_node_of(target)->file, "copy to",
						     result, &error));
	else
		fuse_reply_write(request, copied);
}

void dm_handle_writes(struct fuse_lowlevel_ops *ops)
{
	ops->write = on_write;
	ops->fallocate = on_fallocate;
	ops->copy_file_range = on_copy_file_range;
}
