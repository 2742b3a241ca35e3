/* Requests that read, search or save the contents of open files. */
#include "handlers.h"

#include <dm/pagecache.h>

#include <poll.h>

static void reply_data(void *request, const void *data, size_t size)
{
	fuse_reply_buf(request, data, size);
}

static void read_file(fuse_req_t request, struct dm_range range, const struct fuse_file_info *info)
{
	/* The reply goes out from inside the engine, and the file may be closed right after. */
	struct dm_handle *handle = dm_handle_get(dm_handle_of(info));
	DM_ERROR(error);
	int result;

	dm_worker_allow_abandoning();
	result = (dm_bypasses_cache(info) ? dm_handle_read : dm_pagecache_fill)(
		handle, range, dm_worker_scratch(), reply_data, request, &error);
	if (result)
		fuse_reply_err(request,
			       -dm_note_for(request, handle->file, "read", result, &error));
	dm_file_close(handle);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	struct dm_range range = { (uint64_t)offset, dm_min(size, DM_REQUEST_SIZE) };

	if (dm_node_of(id))
		read_file(request, range, info);
	else
		dm_control_read(request, range, info);
}

int dm_run_fsync(struct dm_deferred *deferred)
{
	struct dm_node *node = dm_node_of(deferred->id);
	struct dm_error *error = &deferred->error;
	int result = node->file ? dm_file_sync(node->file, deferred->range, NULL, error)
				: dm_node_sync(node, error);

	return dm_note_failure(node, deferred->caller.uid, "fsync", result, error);
}

/* The kernel has pushed what mappings changed before it asks. */
void dm_on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	struct dm_node *node = dm_node_of(id);

	if (!node && dm_top_of(dm_fs_of(request), id).control)
		dm_control_flush(request, info, false);
	else if (node && dm_can_sync(node))
		DM_DEFER(request, .run = dm_run_fsync, .id = id, .range = DM_WHOLE);
	else
		fuse_reply_err(request, node && node->file
						? -dm_file_check_lost_write(node->file, NULL)
						: 0);
}

static int run_lseek(struct dm_deferred *deferred)
{
	dm_file_collect(deferred->handle, DM_WHOLE);
	return dm_file_seek(deferred->handle, deferred->number, deferred->flags, &deferred->number);
}

static void reply_lseek(struct dm_deferred *deferred)
{
	fuse_reply_lseek(deferred->request, (off_t)deferred->number);
}

/* Deferred, since what a mapping wrote into a hole is data, and must be fetched first. */
static void on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
		     struct fuse_file_info *info)
{
	if (dm_node_of(id))
		DM_DEFER(request, .run = run_lseek, .reply = reply_lseek,
			 .handle = dm_node_of(id)->file, .number = (uint64_t)offset,
			 .flags = whence == SEEK_HOLE);
	else
		fuse_reply_err(request, EINVAL);
}

static void on_poll(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info,
		    struct fuse_pollhandle *poll)
{
	if (!dm_node_of(id)) {
		dm_control_poll(request, info, poll);
		return;
	}
	if (poll)
		fuse_pollhandle_destroy(poll);
	fuse_reply_poll(request, POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM);
}

void dm_handle_data(struct fuse_lowlevel_ops *ops)
{
	ops->read = on_read;
	ops->fsync = dm_on_fsync;
	ops->lseek = on_lseek;
	ops->poll = on_poll;
}
