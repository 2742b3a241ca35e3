/* Attaching where nothing can be mounted. libdevmemfs, linked with unmounted.c, sends what would
 * have been its ioctl to exporter.c, which answers from a real back end as the daemon would.
 *
 * A request is one message on a SOCK_SEQPACKET socket: a struct dm_wire_request with these
 * descriptors. The reply is one struct dm_wire_reply, on the first of them. */
#pragma once

#include <dm/base.h>
#include <dm/wire.h>

#include <sys/socket.h>

/* The environment variable that holds the number of the client's end of that socket. */
#define EXPORTER_SOCKET "DEVMEMFS_EXPORTER_SOCKET"

enum {
	FD_REPLY,
	FD_FILE,
	FD_PIECES, /* only with DM_WIRE_ATTACH and DM_WIRE_WAKE */
	FD_COUNT,
};

static inline bool attaches(const struct dm_wire_request *request)
{
	return request->operation == DM_WIRE_ATTACH || request->operation == DM_WIRE_WAKE;
}

static inline int send_with_fds(int socket, void *body, size_t size, const int *fds, size_t count)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(DM_WIRE_PIECES * sizeof(int))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ body, size },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = CMSG_SPACE(count * sizeof(int)) };
	struct cmsghdr header = { .cmsg_len = CMSG_LEN(count * sizeof(int)),
				  .cmsg_level = SOL_SOCKET,
				  .cmsg_type = SCM_RIGHTS };

	memcpy(control, &header, sizeof(header));
	memcpy(control + CMSG_LEN(0), fds, count * sizeof(int));
	return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}
