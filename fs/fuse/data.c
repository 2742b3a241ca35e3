/* Requests about the contents of open files. */
#include "handlers.h"
#include "kernel.h"
#include "workers.h"

#include <fcntl.h>
#include <poll.h>

/* One request copies no more, so that it cannot keep a worker for long. */
#define MOST_COPIED (64 * DM_MIB)
/* From this size, copying a write takes longer than waking its writer. */
#define WORTH_OVERLAPPING (256 * DM_KIB)

static struct dm_file *file_of(const struct fuse_file_info *info)
{
	return ((struct dm_handle *)dm_handle_of(info))->file;
}

static int note(fuse_req_t request, struct dm_file *file, const char *action, int result,
		const struct dm_error *error)
{
	return dm_note_failure(file->node, fuse_req_ctx(request)->uid, action, result, error);
}

static int open_file(fuse_req_t request, struct dm_node *node, struct fuse_file_info *info)
{
	struct dm_caller caller = dm_caller_of(request);
	enum dm_access access = node->tree->device->access;
	struct dm_handle *handle;
	DM_ERROR(error);
	int result = dm_file_open(node->file, info->flags, &caller, &handle, &error);

	/* After -ESTALE the kernel looks the name up again, and the caller never knows. */
	if (result)
		return result == -ESTALE ? result
					 : note(request, node->file, "open", result, &error);
	info->fh = (uintptr_t)handle;
	/* With a store we must see every write(), so only mappings and readers pass us by. */
	info->direct_io =
		handle->token ? handle->holder && handle->writable : access != DM_ACCESS_CACHED;
	/* At a flush, the kernel pushes what mappings changed. */
	dm_kernel_amend_open(handle->token,
			     handle->token || !handle->writable || !handle->readable);
	return 0;
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	int result;

	if (!dm_node_of(id))
		dm_control_open(request, dm_top_of(dm_fs_of(request), id), info);
	else if ((result = open_file(request, dm_node_of(id), info)))
		fuse_reply_err(request, -result);
	else if (fuse_reply_open(request, info))
		dm_file_close(dm_handle_of(info));
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
		      struct fuse_file_info *info)
{
	DM_AUTO_NODE struct dm_node *node = NULL;
	struct fuse_entry_param entry;
	int result = dm_create_for(request, parent, name, (struct dm_birth){ .mode = mode }, &node);

	/* Someone has just made it in the store: the kernel is to look again, and open that. */
	if (result == -EEXIST && !(info->flags & O_EXCL))
		result = -ESTALE;
	result = result ?: node->file ? open_file(request, node, info) : -ESTALE;
	if (result) {
		fuse_reply_err(request, -result);
		return;
	}
	entry = dm_entry_for(node);
	if (fuse_reply_create(request, &entry, info)) {
		dm_file_close(dm_handle_of(info));
		dm_forget(node, 1);
	}
	node = NULL;
}

static void reply_data(void *request, const void *data, size_t size)
{
	fuse_reply_buf(request, data, size);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	struct dm_range range = { (uint64_t)offset, dm_min(size, DM_REQUEST_SIZE) };
	/* The reply goes out from inside the engine, and the file may be closed right after. */
	DM_AUTO_NODE struct dm_node *node = dm_node_get(dm_node_of(id));
	DM_AUTO_USE struct dm_file *file = node ? dm_file_use(node->file) : NULL;
	DM_ERROR(error);
	int result;

	if (!file)
		dm_control_read(request, range, info);
	else if ((result = dm_handle_read(dm_handle_of(info), range, dm_worker_scratch(),
					  reply_data, request, &error)))
		fuse_reply_err(request, -note(request, file, "read", result, &error));
}

/* Whether there is anywhere more lasting for the node's changes to go. */
static bool can_sync(const struct dm_node *node)
{
	return node->tree->store || (node->file && node->file->ops->commit);
}

static int run_fsync(struct dm_deferred *deferred)
{
	struct dm_node *node = dm_node_of(deferred->id);
	struct dm_error *error = &deferred->error;
	int result = node->file ? dm_file_sync(node->file, deferred->range, NULL, error)
				: dm_node_sync(node, error);

	return dm_note_failure(node, deferred->caller.uid, "fsync", result, error);
}

static void reply_written(struct dm_deferred *deferred)
{
	fuse_reply_write(deferred->request, deferred->range.length);
}

static int write_file(struct dm_file *file, struct dm_range range, const char *data, bool mapped,
		      struct dm_error *error)
{
	int result;

	if (mapped)
		return dm_file_write_mapped(file, range, data, error);
	result = dm_kernel_drops_set_id() ? dm_node_drop_set_id(file->node) : 0;
	return result ?: dm_file_write(file, range, data, error);
}

static void reply_accepted(void *request, const void *data, size_t size)
{
	fuse_reply_write(request, size);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	struct dm_file *file = dm_node_of(id) ? file_of(info) : NULL;
	struct dm_range range = { (uint64_t)offset, size };
	DM_ERROR(error);
	int result;

	/* What fits is written, and the next write is refused. */
	if (file && file->fixed_size && !info->writepage && range.offset < file->size)
		range = dm_clip(range, file->size);
	if (file && range.length >= WORTH_OVERLAPPING && !dm_kernel_drops_set_id() &&
	    dm_file_write_behind(file, range, data, reply_accepted, request))
		return;
	if (!file)
		dm_control_write(request, data, size, info);
	else if ((result = write_file(file, range, data, info->writepage, &error)))
		fuse_reply_err(request, -note(request, file, "write", result, &error));
	else if (info->flags & O_DSYNC && !info->writepage && can_sync(file->node))
		/* With direct I/O, the kernel sends no FSYNC after such a write. */
		dm_defer(request,
			 &(struct dm_deferred){ .run = run_fsync,
						.reply = reply_written,
						.id = id,
						.range = range },
			 NULL, 0);
	else
		fuse_reply_write(request, range.length);
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	if (dm_node_of(id))
		fuse_reply_err(request, 0);
	else
		dm_control_flush(request, info, true);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	if (dm_node_of(id))
		dm_file_close(dm_handle_of(info));
	else
		dm_control_release(dm_fs_of(request), info);
	fuse_reply_err(request, 0);
}

/* The kernel has pushed what mappings changed before it asks. */
void dm_on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	struct dm_node *node = dm_node_of(id);

	if (!node && dm_top_of(dm_fs_of(request), id).control)
		dm_control_flush(request, info, false);
	else if (node && can_sync(node))
		dm_defer(request,
			 &(struct dm_deferred){ .run = run_fsync, .id = id, .range = DM_WHOLE },
			 NULL, 0);
	else
		fuse_reply_err(request, node && node->file
						? -dm_file_check_lost_write(node->file, NULL)
						: 0);
}

static int allocate(struct dm_file *file, int mode, struct dm_range range, struct dm_error *error)
{
	if (mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
		return dm_file_punch(file, range, error);
	if (mode & ~FALLOC_FL_KEEP_SIZE)
		return -EOPNOTSUPP;
	return dm_file_allocate(file, range, mode, error);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	struct dm_range range = { (uint64_t)offset, (uint64_t)length };
	DM_ERROR(error);

	if (dm_node_of(id))
		fuse_reply_err(request,
			       -note(request, file_of(info), "fallocate",
				     allocate(file_of(info), mode, range, &error), &error));
	else
		fuse_reply_err(request, EOPNOTSUPP);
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
		dm_defer(request,
			 &(struct dm_deferred){ .run = run_lseek,
						.reply = reply_lseek,
						.handle = file_of(info),
						.number = (uint64_t)offset,
						.flags = whence == SEEK_HOLE },
			 NULL, 0);
	else
		fuse_reply_err(request, EINVAL);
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

static void on_copy_file_range(fuse_req_t request, fuse_ino_t source, off_t source_offset,
			       struct fuse_file_info *source_info, fuse_ino_t target,
			       off_t target_offset, struct fuse_file_info *target_info,
			       size_t length, int flags)
{
	struct dm_range range = { (uint64_t)source_offset, dm_min(length, MOST_COPIED) };
	uint64_t copied = 0;
	DM_ERROR(error);
	int result;

	/* The kernel and cp both fall back on reading and writing. */
	if (!dm_node_of(source) || !dm_node_of(target))
		fuse_reply_err(request, EOPNOTSUPP);
	else if ((result = copy_range(file_of(source_info), range, file_of(target_info),
				      (uint64_t)target_offset, &copied, &error)))
		fuse_reply_err(request,
			       -note(request, file_of(target_info), "copy to", result, &error));
	else
		fuse_reply_write(request, copied);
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
	ops->open = on_open;
	ops->create = on_create;
	ops->read = on_read;
	ops->write = on_write;
	ops->flush = on_flush;
	ops->release = on_release;
	ops->fsync = dm_on_fsync;
	ops->fallocate = on_fallocate;
	ops->lseek = on_lseek;
	ops->copy_file_range = on_copy_file_range;
	ops->poll = on_poll;
}
