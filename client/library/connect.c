/* Getting an attachment's descriptors from the daemon, and with them its hold. */
#include "library.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

/* One attach in progress. */
struct exchange {
	struct devmemfs_attachment *attachment;
	union dm_wire_call *call;
	struct {
		uint64_t address, secret;
	} random;
	struct devmemfs_error *error;
};

struct batch {
	struct dm_wire_placed body;
	int fds[DM_WIRE_PIECES];
	size_t fd_count;
};

union dm_wire_call *dmc_call_about(const struct devmemfs_attachment *attachment,
				   enum dm_wire_operation operation)
{
	union dm_wire_call *call = dmc_call_new(operation);
	struct dm_wire_part *part = call ? &call->request.part : NULL;

	if (!call)
		return NULL;
	call->request.flags = DM_WIRE_IN_PART | (attachment->writable ? DM_WIRE_WRITABLE : 0);
	if (attachment->copies_on_write)
		call->request.flags |= DM_WIRE_COPY_ON_WRITE;
	part->stamp = attachment->sleep.stamp;
	part->size = attachment->sleep.file_size;
	part->start = attachment->start;
	DM_FOR_RANGES(range, &attachment->ranges)
		part->ranges[part->count++] =
			(struct dm_wire_range){ range->offset, range->length };
	return call;
}

static int ask(struct exchange *exchange, int socket, unsigned flags)
{
	struct devmemfs_attachment *attachment = exchange->attachment;

	free(exchange->call);
	exchange->call =
		dmc_call_about(attachment, attachment->is_asleep ? DM_WIRE_WAKE : DM_WIRE_ATTACH);
	if (exchange->call) {
		struct dm_wire_request *request = &exchange->call->request;

		request->flags |= flags;
		request->other = socket;
		request->address = exchange->random.address;
		request->secret = exchange->random.secret;
	}
	return dmc_call(attachment->file, exchange->call, exchange->error);
}

static int ask_with_pair(struct exchange *exchange)
{
	int ends[2];
	int result;

	if (socketpair(AF_UNIX, SOCKET_TYPE, 0, ends))
		return dmc_fail_errno(exchange->error, "make a socket");
	result = ask(exchange, ends[1], 0);
	close(ends[1]);
	if (result)
		close(ends[0]);
	else
		exchange->attachment->socket = ends[0];
	return result;
}

/* Anyone can connect to an abstract socket, but only the daemon knows the secret. */
static int accept_daemon(struct exchange *exchange, int listener)
{
	for (;;) {
		DM_AUTO_CLOSE int peer =
			accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
		uint64_t secret;

		if (peer < 0)
			return dmc_fail_errno(exchange->error, "accept the daemon's connection");
		if (recv(peer, &secret, sizeof(secret), MSG_PEEK) == sizeof(secret) &&
		    secret == exchange->random.secret) {
			exchange->attachment->socket = dm_take_fd(&peer);
			return 0;
		}
	}
}

static int ask_with_listener(struct exchange *exchange)
{
	DM_AUTO_CLOSE int listener = socket(AF_UNIX, SOCKET_TYPE, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length;

	if (getrandom(&exchange->random, sizeof(exchange->random), 0) < 0)
		return dmc_fail_errno(exchange->error, "name a socket");
	length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, DM_WIRE_ADDRESS,
			  (unsigned long long)exchange->random.address);
	if (listener < 0 ||
	    bind(listener, &address, offsetof(struct sockaddr_un, sun_path) + 1 + length) ||
	    listen(listener, SOMAXCONN))
		return dmc_fail_errno(exchange->error, "listen for the daemon");
	return ask(exchange, -1, DM_WIRE_CALL_BACK) ?: accept_daemon(exchange, listener);
}

static void close_batch(struct batch *batch)
{
	while (batch->fd_count)
		close(batch->fds[--batch->fd_count]);
}

static int receive(int socket, struct batch *batch, struct devmemfs_error *error)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(batch->fds))];
	struct msghdr message = { .msg_iov = &(struct iovec){ &batch->body, sizeof(batch->body) },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	ssize_t length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
	const struct cmsghdr *header = length < 0 ? NULL : CMSG_FIRSTHDR(&message);

	if (length < 0)
		return dmc_fail_errno(error, "receive the memory");
	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
		batch->fd_count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(batch->fds, CMSG_DATA(header), batch->fd_count * sizeof(int));
	}
	if (message.msg_flags & MSG_CTRUNC)
		return dmc_fail(error, EMFILE, "this process has too many open files to attach");
	if ((length != sizeof(batch->body) && length != sizeof(batch->body.pieces)) ||
	    !batch->fd_count || batch->fd_count != batch->body.pieces.count)
		return dmc_fail(error, EPROTO, "the daemon sent a malformed message");
	return 0;
}

/* A few descriptors at a time, since a large file has more pieces than a process may have open. */
static int map_pieces(struct devmemfs_attachment *attachment, size_t count,
		      struct devmemfs_error *error)
{
	uint64_t end = 0;

	attachment->pieces = calloc(count + 1, sizeof(*attachment->pieces));
	if (!attachment->pieces)
		return dmc_fail(error, ENOMEM, "out of memory");
	while (attachment->count < count) {
		DM_CLEANUP(close_batch) struct batch batch = { 0 };
		int result = receive(attachment->socket, &batch, error);

		for (size_t i = 0; i < batch.fd_count && !result; i++) {
			/* Without offsets, the pieces lie side by side. */
			struct dm_range piece = { dm_max(end, batch.body.offsets[i]),
						  batch.body.pieces.lengths[i] };

			if (attachment->count == count || piece.length > UINT64_MAX - piece.offset)
				return dmc_fail(error, EPROTO, "the daemon sent too much memory");
			result = attachment->ops->map(attachment, batch.fds[i], piece, error);
			if (!result)
				attachment->pieces[attachment->count++] = piece;
			end = dm_end(piece);
		}
		if (result)
			return result;
	}
	return count && attachment->ops->finish ? attachment->ops->finish(attachment, error) : 0;
}

static const struct dmc_memory_ops *ops_for(const struct dm_wire_reply *reply)
{
	return reply->memory == DM_WIRE_CUDA ? &dmc_cuda_ops : &dmc_host_ops;
}

static int reserve(struct devmemfs_attachment *attachment, const struct dm_wire_reply *reply,
		   struct devmemfs_error *error)
{
	struct dm_ranges *ranges = &attachment->ranges;

	if (attachment->copies_on_write && reply->memory == DM_WIRE_CUDA)
		return dmc_fail(error, EOPNOTSUPP, "a GPU's memory cannot be copy-on-write");
	if (dm_ranges_overlap(ranges, dm_span(reply->size, DM_SIZE_MAX)))
		return dmc_fail(error, ERANGE, "a range runs past the end of the file");
	if (!ranges->count && dm_ranges_add(ranges, dm_span(0, reply->size)))
		return dmc_fail(error, ENOMEM, "out of memory");
	attachment->ops = ops_for(reply);
	attachment->length = reply->length;
	attachment->start = reply->start;
	attachment->size = reply->size;
	memcpy(attachment->uuid, reply->uuid, sizeof(attachment->uuid));
	return attachment->ops->begin(attachment, error);
}

static int check_same_place(const struct devmemfs_attachment *attachment,
			    const struct dm_wire_reply *reply, struct devmemfs_error *error)
{
	if (ops_for(reply) != attachment->ops || strcmp(reply->uuid, attachment->uuid) != 0)
		return dmc_fail(error, ESTALE, "it is on another device now");
	if (attachment->size && reply->start != attachment->start)
		return dmc_fail(error, ESTALE,
				"its bytes now start elsewhere in the device's memory");
	return 0;
}

static int map_reply(struct devmemfs_attachment *attachment, struct dm_wire_reply *reply,
		     struct devmemfs_error *error)
{
	int result;

	if (reply->size &&
	    (reply->size > reply->length || reply->start > reply->length - reply->size))
		return dmc_fail(error, EPROTO, "the daemon sent less memory than the file has");
	if (reply->length > SIZE_MAX / 2 || reply->count > reply->length)
		return dmc_fail(error, EFBIG, "the file is too large for this process's addresses");
	reply->uuid[sizeof(reply->uuid) - 1] = '\0';
	result = attachment->is_asleep ? check_same_place(attachment, reply, error)
				       : reserve(attachment, reply, error);
	return result ?: map_pieces(attachment, attachment->size ? reply->count : 0, error);
}

int dmc_connect(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	struct exchange exchange = { .attachment = attachment, .error = error };
	int result = ask_with_pair(&exchange);

	if (result && exchange.call && exchange.call->reply.socket_refused)
		result = ask_with_listener(&exchange);
	result = result ?: map_reply(attachment, &exchange.call->reply, error);
	free(exchange.call);
	if (!result && attachment->writable)
		dmc_direct_begin(attachment);
	return result;
}

void dmc_disconnect(struct devmemfs_attachment *attachment)
{
	/* No shutdown(2), which would end the hold for forked children too. */
	if (attachment->socket >= 0) {
		DM_AUTO_FREE union dm_wire_call *call = dmc_call_new(DM_WIRE_DETACHED);

		dm_cleanup_close(&attachment->socket);
		dmc_call(attachment->file, call, NULL);
	}
	if (attachment->needs_direct)
		dmc_direct_end(attachment);
	attachment->needs_direct = false;
	dm_cleanup_close(&attachment->file);
	free(DM_TAKE(attachment->pieces));
	attachment->count = 0;
}
