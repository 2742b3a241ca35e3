/* The client's half of unmounted.h. The library's version script keeps these two functions local,
 * so the driver and the rest of the process still reach the C library's. */
#include "unmounted.h"

#include <stdarg.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#define FUSE_MAGIC 0x65735546

int fstatfs(int fildes, struct statfs *buf)
{
	*buf = (struct statfs){ .f_type = FUSE_MAGIC };
	return 0;
}

static int ask_exporter(int file, union dm_wire_call *call)
{
	const char *number = getenv(EXPORTER_SOCKET);
	size_t count = attaches(&call->request) ? FD_COUNT : FD_PIECES;
	DM_AUTO_CLOSE int answers = -1;
	int ends[2];
	int result;

	if (!number)
		return -ENOTTY;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return -errno;
	answers = ends[0];
	result = send_with_fds((int)strtol(number, NULL, 10), &call->request, sizeof(call->request),
			       (int[FD_COUNT]){ ends[1], file, call->request.other }, count);
	close(ends[1]);
	if (result)
		return result;
	result = dm_sys(TEMP_FAILURE_RETRY(read(answers, &call->reply, sizeof(call->reply))));
	return result == sizeof(call->reply) ? 0 : -ENOTCONN;
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (request != DM_WIRE_IOCTL)
		return (int)syscall(SYS_ioctl, fd, request, argument);
	errno = -ask_exporter(fd, argument);
	return errno ? -1 : 0;
}
