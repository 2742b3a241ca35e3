/* Getting an attachment's descriptors to a client that shares nothing with us but the mount. */
#include "library.h"

#include <dm/attach.h>
#include <dm/process.h>

#include <sys/socket.h>
#include <sys/un.h>

/* For a client that we may not trace, but whose network namespace we share. */
static int call_back(uint64_t name)
{
	DM_AUTO_CLOSE int fd =
		dm_sys(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, DM_WIRE_ADDRESS,
			      (unsigned long long)name);

	if (fd < 0)
		return fd;
	return dm_sys(connect(fd, &address, offsetof(struct sockaddr_un, sun_path) + 1 + length))
		       ?: dm_take_fd(&fd);
}

/* Otherwise a client could have us speak, with our credentials, to somebody else's service. */
static bool leads_to(int fd, uid_t uid)
{
	struct ucred peer;
	int type;

	return !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) &&
	       type == SOCK_SEQPACKET &&
	       !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) &&
	       peer.uid == uid;
}

static int reach_client(struct dm_call *call)
{
	const struct dm_wire_request *request = call->request;
	struct dm_command_context *context = &call->context;
	bool calls_back = request->flags & DM_WIRE_CALL_BACK;
	DM_AUTO_CLOSE int fd = calls_back ? call_back(request->address)
					  : dm_process_take_fd(context->caller.pid, request->other);

	call->reply->socket_refused = fd < 0 && !calls_back;
	if (fd == -ECONNREFUSED)
		return dm_fail(&context->error, EPERM,
			       "the daemon may not trace this process, and is in another network "
			       "namespace; mount as root, or share that namespace");
	if (fd < 0)
		return dm_fail_call(&context->error, fd, "cannot get a socket to the client");
	if (!leads_to(fd, context->caller.uid))
		return dm_fail(&context->error, EBADF, "the socket is not one of the caller's own");
	return dm_take_fd(&fd);
}

/* Never waits, since the client reads nothing until it has our reply. */
static int send_some(int socket, const struct dm_wire_request *request,
		     const struct dm_export_piece *pieces, size_t count)
{
	struct dm_wire_placed body = { .pieces = { .secret = request->secret, .count = count } };
	size_t size = request->flags & DM_WIRE_IN_PART ? sizeof(body) : sizeof(body.pieces);
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(DM_WIRE_PIECES * sizeof(int))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ &body, size },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0 };
	struct cmsghdr header = { .cmsg_len = CMSG_LEN(count * sizeof(int)),
				  .cmsg_level = SOL_SOCKET,
				  .cmsg_type = SCM_RIGHTS };

	memcpy(control, &header, sizeof(header));
	for (size_t i = 0; i < count; i++) {
		body.offsets[i] = pieces[i].offset;
		body.pieces.lengths[i] = pieces[i].length;
		memcpy(control + CMSG_LEN(i * sizeof(int)), &pieces[i].fd, sizeof(int));
	}
	return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* An empty file gets one message too, by which the client knows us. */
static int send_all(int socket, const struct dm_wire_request *request,
		    const struct dm_export *export, struct dm_error *error)
{
	int result = export->count ? 0 : send_some(socket, request, NULL, 0);

	for (size_t at = 0; at < export->count && !result; at += DM_WIRE_PIECES)
		result = send_some(socket, request, export->pieces + at,
				   dm_min(DM_WIRE_PIECES, export->count - at));
	return result ? dm_fail_call(error, result, "cannot send its %zu descriptors",
				     export->count)
		      : 0;
}

static void describe(const struct dm_attachment *attachment, struct dm_wire_reply *reply)
{
	reply->memory = attachment->memory->exports == DM_EXPORT_CUDA ? DM_WIRE_CUDA : DM_WIRE_FILE;
	reply->start = attachment->range.offset;
	reply->size = attachment->range.length;
	reply->count = attachment->export.count;
	reply->length = attachment->export.length;
	memcpy(reply->uuid, attachment->memory->uuid, sizeof(reply->uuid));
}

static int read_ranges(const struct dm_wire_part *part, struct dm_ranges *ranges,
		       struct dm_error *error)
{
	int result = 0;

	if (part->count > DM_WIRE_RANGES)
		return dm_fail(error, E2BIG, "a request may have %d ranges", DM_WIRE_RANGES);
	for (size_t i = 0; i < part->count && !result; i++) {
		struct dm_range range = { part->ranges[i].offset, part->ranges[i].length };

		if (range.offset > DM_SIZE_MAX || range.length > DM_SIZE_MAX - range.offset)
			return dm_fail(error, EINVAL, "a range runs past the largest file size");
		result = dm_ranges_add(ranges, range);
	}
	return result;
}

static int attach(struct dm_call *call, const struct dm_attach_args *args)
{
	DM_AUTO_ATTACHMENT struct dm_attachment attachment = { 0 };
	DM_AUTO_CLOSE int socket = reach_client(call);
	struct dm_error *error = &call->context.error;
	int result;

	if (socket < 0)
		return socket;
	result = dm_attach(args, &attachment, error)
			 ?: send_all(socket, call->request, &attachment.export, error);
	if (result)
		return result;
	describe(&attachment, call->reply);
	dm_attachment_hand_over(&attachment, dm_take_fd(&socket));
	return 0;
}

static int prepare_sleep(struct dm_call *call, const struct dm_attach_args *args)
{
	struct dm_sleep sleep = { 0 };
	int result = dm_attach_prepare_sleep(args, &sleep, &call->context.error);

	call->reply->size = sleep.size;
	call->reply->stamp = (struct dm_wire_stamp){ sleep.stamp.digest, sleep.stamp.version };
	return result;
}

int dm_call_attach(struct dm_call *call)
{
	bool sleeps = call->request->operation == DM_WIRE_SLEEP;
	bool wakes = call->request->operation == DM_WIRE_WAKE;
	const char *verb = sleeps ? "sleep" : wakes ? "wake" : "attach";
	const struct dm_wire_part *part = &call->request->part;
	const struct dm_sleep slept = { part->size,
					part->start,
					{ part->stamp.digest, part->stamp.version } };
	struct dm_command_context *context = &call->context;
	struct dm_job job = { .device = context->device,
			      .verb = verb,
			      .command = verb,
			      .target = context->node,
			      .range = DM_WHOLE,
			      .uid = context->caller.uid,
			      .interrupt = context->interrupt };
	struct dm_attach_args args = { .handle = call->handle,
				       .caller = &context->caller,
				       .job = &job,
				       .writable = call->request->flags & DM_WIRE_WRITABLE,
				       .in_part = call->request->flags & DM_WIRE_IN_PART,
				       .slept = wakes ? &slept : NULL };
	int result;

	/* Kept out of `errors`, since clients ask this first and then attach read-only. */
	if (!sleeps && !wakes && call->request->flags & DM_WIRE_COPY_ON_WRITE && call->handle &&
	    context->device->memory->exports == DM_EXPORT_CUDA)
		return dm_fail(&context->error, EOPNOTSUPP,
			       "a GPU's memory cannot be copy-on-write");
	result = args.in_part ? read_ranges(part, &args.ranges, &context->error) : 0;
	if (!result && !call->handle)
		result = dm_fail(&context->error, context->node ? EISDIR : EINVAL,
				 "only a buffer or a region can be attached");
	if (!result && !(result = dm_job_begin(&job, &context->error)))
		dm_job_end(&job, result = (sleeps ? prepare_sleep : attach)(call, &args));
	dm_ranges_free(&args.ranges);
	return result && !call->reply->socket_refused ? dm_command_report(context, verb, result)
						      : result;
}
