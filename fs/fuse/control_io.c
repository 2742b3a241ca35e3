/* Requests about open control files. */
#include "handlers.h"

#include <dm/process.h>

#include <fcntl.h>
#include <poll.h>

struct dm_control_handle {
	struct dm_top top;
	struct dm_lease snapshot_lock; /* asking which names a reader may see can reach the store */
	char *snapshot;
	size_t snapshot_size;
	char *failure; /* the last on this open, or NULL */

	/* Writes, which may be slow, are ordered by a lease of their own. */
	struct dm_lease write_lock;
	struct dm_writer writer;
	_Atomic uint64_t last_writer; /* its lock owner: a process's table of descriptors */
	_Atomic pid_t last_thread;
	atomic_bool pending, discard_waits;
	atomic_bool unwritten; /* opened write-only or with O_TRUNC, and no write has come */

	_Atomic uint64_t jobs_version; /* at the open, or at the snapshot */
	/* Under the lock of the daemon. */
	struct fuse_pollhandle *poll;
	LIST_ENTRY(dm_control_handle) link, open_link;
};

/* Holds the lock of the daemon. */
static void stop_polling(struct dm_control_handle *handle)
{
	if (!handle->poll)
		return;
	LIST_REMOVE(handle, link);
	fuse_pollhandle_destroy(DM_TAKE(handle->poll));
}

static void enlist(struct dm_fs *fs, struct dm_control_handle *handle)
{
	DM_LOCK(&fs->lock);
	handle->jobs_version = fs->jobs_version;
	LIST_INSERT_HEAD(&fs->controls, handle, open_link);
}

static void free_handle(struct dm_fs *fs, struct dm_control_handle *handle)
{
	pthread_mutex_lock(&fs->lock);
	stop_polling(handle);
	LIST_REMOVE(handle, open_link);
	pthread_mutex_unlock(&fs->lock);
	dm_writer_free(&handle->writer);
	free(handle->snapshot);
	free(handle->failure);
	free(handle);
}

void dm_control_open(fuse_req_t request, struct dm_top top, struct fuse_file_info *info)
{
	struct dm_fs *fs = dm_fs_of(request);
	bool writes = (info->flags & O_ACCMODE) != O_RDONLY;
	bool refused = writes && !dm_control_is_writable(top.control);
	struct dm_control_handle *handle = refused ? NULL : calloc(1, sizeof(*handle));
	int result;

	if (!handle) {
		fuse_reply_err(request, refused ? EACCES : ENOMEM);
		return;
	}
	handle->top = top;
	handle->unwritten = info->flags & (O_WRONLY | O_TRUNC);
	enlist(fs, handle);
	/* The rights are the opener's, whoever is later made to write to the descriptor. */
	handle->writer.context = (struct dm_command_context){ .engine = top.device->engine,
							      .device = top.device,
							      .caller = dm_caller_of(request) };
	result = dm_caller_add_groups(&handle->writer.context.caller, request);
	info->fh = (uintptr_t)handle;
	info->direct_io = true;
	if (result)
		fuse_reply_err(request, -result);
	if (result || fuse_reply_open(request, info))
		free_handle(fs, handle);
}

/* Holds the handle's lock. */
static int take_snapshot(struct dm_fs *fs, struct dm_control_handle *handle)
{
	free(DM_TAKE(handle->snapshot));
	handle->jobs_version = fs->jobs_version;
	return dm_control_render(handle->top.control, handle->top.device,
				 &handle->writer.context.caller, handle->failure, &handle->snapshot,
				 &handle->snapshot_size);
}

static int copy_snapshot(struct dm_fs *fs, struct dm_control_handle *handle, struct dm_range *range,
			 void *data)
{
	int result;

	DM_LEASE(&handle->snapshot_lock, DM_LOCK_SNAPSHOT);
	result = !range->offset || !handle->snapshot ? take_snapshot(fs, handle) : 0;
	*range = dm_clip(*range, result ? 0 : handle->snapshot_size);
	if (range->length)
		memcpy(data, handle->snapshot + range->offset, range->length);
	return result;
}

void dm_control_read(fuse_req_t request, struct dm_range range, struct fuse_file_info *info)
{
	int result =
		copy_snapshot(dm_fs_of(request), dm_handle_of(info), &range, dm_worker_scratch());

	if (result)
		fuse_reply_err(request, -result);
	else
		fuse_reply_buf(request, dm_worker_scratch(), range.length);
}

static void keep_failure(struct dm_control_handle *handle, int result)
{
	struct dm_command_context *context = &handle->writer.context;

	DM_LEASE(&handle->snapshot_lock, DM_LOCK_SNAPSHOT);
	free(handle->failure);
	handle->failure =
		dm_format("%s: %s", context->failed, dm_error_text(&context->error, result));
	context->failed[0] = '\0';
}

static int run_write(struct dm_deferred *deferred)
{
	struct dm_control_handle *handle = deferred->handle;
	const struct dm_control *control = handle->top.control;
	struct dm_writer *writer = &handle->writer;
	int result;

	DM_LEASE(&handle->write_lock, DM_LOCK_CONTROL);
	writer->context.interrupt = &deferred->interrupt;
	writer->context.caller.pid = deferred->caller.pid;
	result = deferred->size ? dm_control_take(control, writer, deferred->data, deferred->size)
				: dm_control_finish(control, writer);
	writer->context.interrupt = NULL;
	if (writer->context.failed[0])
		keep_failure(handle, result);
	handle->pending = writer->gathered.size;
	handle->discard_waits = writer->discard.waits;
	return result;
}

void dm_control_write(fuse_req_t request, const char *data, size_t size,
		      struct fuse_file_info *info)
{
	struct dm_control_handle *handle = dm_handle_of(info);

	handle->last_writer = info->lock_owner;
	handle->last_thread = fuse_req_ctx(request)->pid;
	handle->unwritten = false;
	dm_defer(request,
		 &(struct dm_deferred){ .run = run_write,
					.reply = dm_reply_written,
					.handle = handle,
					.range.length = size },
		 data, size);
}

/* The kernel sends a FLUSH for each descriptor, and a shell closes one after every `printf >&3`.
 * RELEASE marks the last close, but only after it has returned. So we look for other descriptors.
 */
static int close_with_discard(struct dm_deferred *deferred)
{
	struct dm_control_handle *handle = deferred->handle;
	const char *name = handle->top.control->name;
	int is_open = dm_process_has_open(deferred->caller.pid, name, handle->top.id);

	if (is_open < 0)
		is_open = deferred->number != handle->last_writer;
	if (is_open || dm_process_has_open(handle->last_thread, name, handle->top.id) > 0)
		return 0;
	return run_write(deferred);
}

void dm_control_flush(fuse_req_t request, struct fuse_file_info *info, bool closing)
{
	struct dm_control_handle *handle = dm_handle_of(info);
	struct dm_deferred how = { .handle = handle, .number = info->lock_owner };

	if (closing && handle->discard_waits)
		how.run = close_with_discard;
	/* Every child that inherited the descriptor closes it too, and that ends nothing. */
	else if (handle->pending && (!closing || info->lock_owner == handle->last_writer))
		how.run = run_write;
	if (how.run)
		dm_defer(request, &how, NULL, 0);
	else
		fuse_reply_err(request, 0);
}

static void report_unended(struct dm_writer *writer)
{
	dm_explain(&writer->context.error, "its line never ended, so nothing is discarded");
	dm_command_report(&writer->context, writer->gathered.data, -EINVAL);
}

void dm_control_release(struct dm_fs *fs, struct fuse_file_info *info)
{
	struct dm_control_handle *handle = dm_handle_of(info);

	/* No FLUSH can tell: a shell closes its first descriptor before anything is written. */
	if (handle->unwritten && handle->top.control->unwritten)
		handle->top.control->unwritten(&handle->writer.context);
	if (handle->discard_waits)
		report_unended(&handle->writer);
	free_handle(fs, handle);
}

void dm_control_release_all(struct dm_fs *fs)
{
	while (!LIST_EMPTY(&fs->controls))
		free_handle(fs, LIST_FIRST(&fs->controls));
}

static bool await_change(struct dm_fs *fs, struct dm_control_handle *handle,
			 struct fuse_pollhandle *poll)
{
	DM_LOCK(&fs->lock);
	if (poll) {
		stop_polling(handle);
		handle->poll = poll;
		LIST_INSERT_HEAD(&fs->pollers, handle, link);
	}
	return handle->top.control->follows_jobs && handle->jobs_version != fs->jobs_version;
}

/* As in cgroup v2: always ready, and a change since the last read is an exceptional condition. */
void dm_control_poll(fuse_req_t request, struct fuse_file_info *info, struct fuse_pollhandle *poll)
{
	bool changed = await_change(dm_fs_of(request), dm_handle_of(info), poll);

	fuse_reply_poll(request,
			POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM | (changed ? POLLPRI : 0));
}

void dm_control_wake_pollers(struct dm_kernel_ops *kernel)
{
	struct dm_fs *fs = dm_fs_of_kernel(kernel);
	struct dm_control_handle *handle;

	DM_LOCK(&fs->lock);
	fs->jobs_version++;
	while ((handle = LIST_FIRST(&fs->pollers))) {
		fuse_lowlevel_notify_poll(handle->poll);
		stop_polling(handle);
	}
}
