/* Opening and closing files. */
#include "handlers.h"
#include "kernel.h"
#include "own_open.h"

#include <dm/access.h>
#include <dm/pagecache.h>
#include <dm/process.h>

#include <fcntl.h>
#include <signal.h>

/* The kernel looks a name up again only once. A writer that twice finds the file changed through
 * another device has lost it to a busy one. */
static int unless_outrun(fuse_req_t request, struct dm_node *node, int result,
			 struct dm_error *error)
{
	static _Atomic uint64_t refusals[1024]; /* by thread id: the node that was stale */
	size_t slot = (size_t)fuse_req_ctx(request)->pid % DM_COUNT(refusals);
	uint64_t thread = (uint64_t)fuse_req_ctx(request)->pid << 42;
	uint64_t refusal = thread | (dm_id_of(node) & ((UINT64_C(1) << 42) - 1));
	uint64_t before = atomic_exchange(&refusals[slot], 0);

	if (result != -ESTALE || before == refusal)
		return result;
	if (before && (before ^ thread) >> 42 == 0)
		return dm_fail(error, EBUSY, "it is being written through another device");
	refusals[slot] = refusal;
	return result;
}

static int open_file(fuse_req_t request, struct dm_node *node, struct dm_ticket *ticket,
		     struct fuse_file_info *info)
{
	struct dm_caller caller = dm_caller_of(request);
	struct dm_handle *handle;
	DM_ERROR(error);
	int result = dm_file_open(node->file, info->flags, &caller, ticket, &handle, &error);

	if (info->flags & O_ACCMODE && (node->below || dm_in_tier(node)))
		result = unless_outrun(request, node, result, &error);
	/* After -ESTALE the kernel looks the name up again, and the caller never knows. */
	if (result)
		return result == -ESTALE ? result
					 : dm_note_for(request, node->file, "open", result, &error);
	info->fh = (uintptr_t)handle;
	info->direct_io = handle->direct_io;
	info->keep_cache = !handle->backing_id;
	/* At a flush, the kernel pushes what mappings changed. */
	dm_kernel_amend_open(info, handle->backing_id,
			     (handle->backing_id || !handle->writable || !handle->readable) &&
				     !dm_handle_is_swept(handle));
	return 0;
}

static void open_and_reply(fuse_req_t request, struct dm_node *node, struct fuse_file_info *info)
{
	DM_AUTO_TICKET struct dm_ticket ticket = { 0 };
	int result = open_file(request, node, &ticket, info);

	if (result)
		fuse_reply_err(request, -result);
	else if (fuse_reply_open(request, info))
		dm_file_close(dm_handle_of(info));
}

/* Programs do not try an open again, so after Ctrl-Z it goes ahead without the load. */
static int end_of_wait(const struct dm_deferred *deferred)
{
	const uint64_t stops =
		DM_SIGNAL_BIT(SIGSTOP) | DM_SIGNAL_BIT(SIGTSTP) | DM_SIGNAL_BIT(SIGCONT);
	struct dm_process process;

	return !dm_process_read(deferred->caller.pid, &process) && process.pending & ~stops ? -EINTR
											    : 0;
}

/* An open that first waits for the kernel, or with load=open for the store. */
static int run_open(struct dm_deferred *deferred)
{
	struct dm_file *file = dm_node_of(deferred->id)->file;
	DM_AUTO_OPEN_LOAD struct dm_open_load *load = NULL;
	bool interrupted = false;

	if (dm_file_may_be_stale(file))
		dm_file_renew(file, DM_WHOLE);
	if (dm_access_wants_load(file, (int)deferred->flags))
		load = dm_open_load_begin(file);
	while (load && !interrupted && !dm_open_load_wait(load))
		interrupted = deferred->interrupt.wanted(&deferred->interrupt);
	dm_deferred_answer(deferred, interrupted ? end_of_wait(deferred) : 0);
	return 0;
}

static void reply_opened(struct dm_deferred *deferred)
{
	open_and_reply(deferred->request, dm_node_of(deferred->id),
		       &(struct fuse_file_info){ .flags = (int)deferred->flags });
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	DM_AUTO_NODE struct dm_node *node = dm_node_for_abandonable(id);

	if (!node)
		dm_control_open(request, dm_top_of(dm_fs_of(request), id), info);
	else if (dm_own_serve_open(request, info))
		return;
	else if (dm_check_remembered_name(request, node))
		fuse_reply_err(request, ESTALE);
	else if (dm_file_may_be_stale(node->file) || dm_access_wants_load(node->file, info->flags))
		DM_DEFER(request, .run = run_open, .reply = reply_opened, .id = id,
			 .flags = (unsigned)info->flags);
	else
		open_and_reply(request, node, info);
}

/* Asked first, so that a refusal leaves no empty file. */
static int check_room_to_open(fuse_req_t request, struct dm_node *directory,
			      struct dm_ticket *ticket)
{
	struct dm_caller caller = dm_caller_of(request);
	DM_ERROR(error);

	if (!directory)
		return 0;
	return dm_note_failure(
		directory, caller.uid, "create in",
		dm_file_admit(directory->tree->device, NULL, &caller, ticket, &error), &error);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
		      struct fuse_file_info *info)
{
	DM_AUTO_NODE struct dm_node *node = NULL;
	DM_AUTO_TICKET struct dm_ticket ticket = { 0 };
	struct fuse_entry_param entry;
	int result =
		check_room_to_open(request, dm_node_of(parent), &ticket)
			?: dm_create_for(request, parent, dm_kernel_wants_tmpfile() ? NULL : name,
					 (struct dm_create_args){ .mode = mode }, &node);

	/* Someone has just made it in the store: the kernel is to look again, and open that. */
	if (result == -EEXIST && !(info->flags & O_EXCL))
		result = -ESTALE;
	result = result ?: node->file ? open_file(request, node, &ticket, info) : -ESTALE;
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

#if DM_LIBFUSE_3_17
static void on_tmpfile(fuse_req_t request, fuse_ino_t parent, mode_t mode,
		       struct fuse_file_info *info)
{
	on_create(request, parent, NULL, mode, info);
}
#endif

static int run_flush(struct dm_deferred *deferred)
{
	dm_sweep_for_close(deferred->handle);
	return 0;
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	if (!dm_node_of(id))
		dm_control_flush(request, info, true);
	else if (dm_kernel_skips_flush() && dm_handle_is_swept(dm_handle_of(info)))
		DM_DEFER(request, .run = run_flush, .handle = dm_handle_of(info));
	else
		fuse_reply_err(request, 0);
}

static bool would_be_direct(struct dm_file *file)
{
	bool is_model = dm_access_sees_model(file);

	DM_LOCK(&file->node->lock);
	return !dm_access_obstacle(file, O_RDONLY, is_model);
}

/* The pages of a file whose next reader will be direct are only a second copy of it. */
static void close_file(struct dm_handle *handle)
{
	DM_AUTO_USE struct dm_file *cached = handle->pagecache ? dm_file_use(handle->file) : NULL;

	dm_file_close(handle);
	if (cached && would_be_direct(cached))
		dm_file_drop_kept(cached);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	if (dm_own_serve_release(request, info))
		return;
	if (dm_node_of(id))
		close_file(dm_handle_of(info));
	else
		dm_control_release(dm_fs_of(request), info);
	fuse_reply_err(request, 0);
}

void dm_handle_opens(struct fuse_lowlevel_ops *ops)
{
	ops->open = on_open;
	ops->create = on_create;
#if DM_LIBFUSE_3_17
	ops->tmpfile = on_tmpfile;
#endif
	ops->flush = on_flush;
	ops->release = on_release;
}
