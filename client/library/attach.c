/* The life of an attachment, and getting its descriptors from the daemon. */
#include "library.h"

#include <fcntl.h>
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
	struct dm_wire_pieces body;
	int fds[DM_WIRE_PIECES];
	size_t fd_count;
};

struct devmemfs_attachment *dmc_attachment_new(void)
{
	struct devmemfs_attachment *attachment = malloc(sizeof(*attachment));

	if (attachment)
		*attachment = (struct devmemfs_attachment){ .references = 1,
							    .file = -1,
							    .socket = -1,
							    .gpu = DEVMEMFS_HOST,
							    .pid = getpid() };
	return attachment;
}

static int ask(struct exchange *exchange, int socket, unsigned flags)
{
	struct devmemfs_attachment *attachment = exchange->attachment;

	free(exchange->call);
	exchange->call = dmc_call_new(DM_WIRE_ATTACH);
	if (exchange->call) {
		struct dm_wire_request *request = &exchange->call->request;

		request->flags = flags | (attachment->writable ? DM_WIRE_WRITABLE : 0);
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
	if (length != sizeof(batch->body) || !batch->fd_count ||
	    batch->fd_count != batch->body.count)
		return dmc_fail(error, EPROTO, "the daemon sent a malformed message");
	return 0;
}

/* A few descriptors at a time, since a large file has more pieces than a process may have open. */
static int map_pieces(struct devmemfs_attachment *attachment, size_t count,
		      struct devmemfs_error *error)
{
	uint64_t at = 0;

	while (attachment->count < count) {
		DM_CLEANUP(close_batch) struct batch batch = { 0 };
		int result = receive(attachment->socket, &batch, error);

		for (size_t i = 0; i < batch.fd_count && !result; i++) {
			struct dm_range piece = { at, batch.body.lengths[i] };

			if (attachment->count == count || piece.length > attachment->length - at)
				return dmc_fail(error, EPROTO, "the daemon sent too much memory");
			result = attachment->ops->map(attachment, batch.fds[i], piece, error);
			if (!result)
				attachment->lengths[attachment->count++] = piece.length;
			at += piece.length;
		}
		if (result)
			return result;
	}
	return count && attachment->ops->finish ? attachment->ops->finish(attachment, error) : 0;
}

static int map_reply(struct devmemfs_attachment *attachment, struct dm_wire_reply *reply,
		     struct devmemfs_error *error)
{
	if (reply->size &&
	    (reply->size > reply->length || reply->start > reply->length - reply->size))
		return dmc_fail(error, EPROTO, "the daemon sent less memory than the file has");
	if (reply->length > SIZE_MAX / 2 || reply->count > reply->length)
		return dmc_fail(error, EFBIG, "the file is too large for this process's addresses");
	if (attachment->copies_on_write && reply->memory == DM_WIRE_CUDA)
		return dmc_fail(error, EOPNOTSUPP, "a GPU's memory cannot be copy-on-write");
	attachment->lengths = calloc(reply->count + 1, sizeof(*attachment->lengths));
	if (!attachment->lengths)
		return dmc_fail(error, ENOMEM, "out of memory");
	attachment->ops = reply->memory == DM_WIRE_CUDA ? &dmc_cuda_ops : &dmc_host_ops;
	attachment->length = reply->length;
	attachment->start = reply->start;
	attachment->size = reply->size;
	reply->uuid[sizeof(reply->uuid) - 1] = '\0';
	return attachment->ops->begin(attachment, reply->uuid, error)
		       ?: map_pieces(attachment, reply->count, error);
}

static int attach(struct exchange *exchange, int fd)
{
	int result;

	exchange->attachment->file = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (exchange->attachment->file < 0)
		return dmc_fail_errno(exchange->error, "keep the file open");
	result = ask_with_pair(exchange);
	if (result && exchange->call && exchange->call->reply.socket_refused)
		result = ask_with_listener(exchange);
	return result ?: map_reply(exchange->attachment, &exchange->call->reply, exchange->error);
}

int devmemfs_attach(int fd, unsigned flags, struct devmemfs_attachment **attachment,
		    struct devmemfs_error *error)
{
	struct exchange exchange = { .error = error };
	int result;

	*attachment = NULL;
	if (flags & ~(unsigned)(DEVMEMFS_WRITABLE | DEVMEMFS_COPY_ON_WRITE))
		return dmc_fail(error, EINVAL, "attach takes no flags %#x", flags);
	if (flags & DEVMEMFS_WRITABLE && flags & DEVMEMFS_COPY_ON_WRITE)
		return dmc_fail(error, EINVAL,
				"an attachment is writable or copy-on-write, not both");
	exchange.attachment = dmc_attachment_new();
	if (!exchange.attachment)
		return dmc_fail(error, ENOMEM, "out of memory");
	exchange.attachment->writable = flags & DEVMEMFS_WRITABLE;
	exchange.attachment->copies_on_write = flags & DEVMEMFS_COPY_ON_WRITE;
	result = attach(&exchange, fd);
	free(exchange.call);
	if (result) {
		devmemfs_detach(exchange.attachment);
		return result;
	}
	if (exchange.attachment->writable)
		dmc_direct_begin(exchange.attachment);
	*attachment = exchange.attachment;
	return 0;
}

void *devmemfs_attachment_data(const struct devmemfs_attachment *attachment)
{
	return attachment->size ? (void *)(attachment->base + (uintptr_t)attachment->start) : NULL;
}

uint64_t devmemfs_attachment_size(const struct devmemfs_attachment *attachment)
{
	return attachment->size;
}

int devmemfs_attachment_gpu(const struct devmemfs_attachment *attachment)
{
	return attachment->gpu;
}

struct devmemfs_attachment *devmemfs_attachment_ref(struct devmemfs_attachment *attachment)
{
	attachment->references++;
	return attachment;
}

bool dmc_try_destroy(struct devmemfs_attachment *attachment)
{
	if (attachment->ops && !attachment->ops->release(attachment))
		return false;
	/* No shutdown(2), which would end the hold for forked children too. */
	if (attachment->socket >= 0) {
		DM_AUTO_FREE union dm_wire_call *call = dmc_call_new(DM_WIRE_DETACHED);

		close(attachment->socket);
		dmc_call(attachment->file, call, NULL);
	}
	if (attachment->needs_direct)
		dmc_direct_end(attachment);
	dm_cleanup_close(&attachment->file);
	free(attachment->lengths);
	free(attachment);
	return true;
}

void devmemfs_detach(struct devmemfs_attachment *attachment)
{
	if (attachment && !--attachment->references && !dmc_try_destroy(attachment))
		dmc_defer(attachment);
}
