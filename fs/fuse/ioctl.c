/* The library's one ioctl. */
#include "../library/library.h"
#include "handlers.h"

static int run_call(struct dm_deferred *deferred)
{
	DM_AUTO_FREE struct dm_wire_request *request = malloc(sizeof(*request));
	struct dm_wire_reply *reply = calloc(1, sizeof(*reply));
	struct dm_call call = { .handle = deferred->handle, .request = request, .reply = reply };

	deferred->output = (char *)reply;
	if (!request || !reply || dm_deferred_context(deferred, &call.context))
		return -ENOMEM;
	memcpy(request, deferred->data, sizeof(*request));
	dm_call_answer(&call);
	return 0;
}

static void reply_call(struct dm_deferred *deferred)
{
	fuse_reply_ioctl(deferred->request, 0, deferred->output, sizeof(struct dm_wire_reply));
}

static void on_ioctl(fuse_req_t request, fuse_ino_t id, unsigned command, void *argument,
		     struct fuse_file_info *info, unsigned flags, const void *data, size_t size,
		     size_t room)
{
	struct dm_node *node = dm_node_of(id);

	if (command != DM_WIRE_IOCTL || size != sizeof(union dm_wire_call) || room != size)
		fuse_reply_err(request, ENOTTY);
	else
		dm_defer(request,
			 &(struct dm_deferred){ .run = run_call,
						.reply = reply_call,
						.id = id,
						.handle = node && node->file ? dm_handle_of(info)
									     : NULL },
			 data, size);
}

void dm_handle_ioctls(struct fuse_lowlevel_ops *ops)
{
	ops->ioctl = on_ioctl;
}
