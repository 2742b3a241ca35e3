/* One exchange with the daemon, and error sentences. */
#include "library.h"

#include <linux/magic.h>
#include <stdarg.h>
#include <sys/vfs.h>

#ifndef FUSE_SUPER_MAGIC
#define FUSE_SUPER_MAGIC 0x65735546
#endif

const char *devmemfs_version(void)
{
	return DM_VERSION;
}

void dmc_explain(struct devmemfs_error *error, const char *format, ...)
{
	va_list arguments;

	if (!error)
		return;
	va_start(arguments, format);
	vsnprintf(error->text, sizeof(error->text), format, arguments);
	va_end(arguments);
}

int dmc_fail_errno(struct devmemfs_error *error, const char *action)
{
	int code = errno ?: EIO;

	return dmc_fail(error, code, "cannot %s: %m", action);
}

union dm_wire_call *dmc_call_new(enum dm_wire_operation operation)
{
	union dm_wire_call *call = calloc(1, sizeof(*call));

	if (call) {
		call->request.version = DM_WIRE_VERSION;
		call->request.operation = operation;
		call->request.other = -1;
	}
	return call;
}

int dmc_call(int fd, union dm_wire_call *call, struct devmemfs_error *error)
{
	struct statfs filesystem;

	if (!call)
		return dmc_fail(error, ENOMEM, "out of memory");
	if (fstatfs(fd, &filesystem))
		return dmc_fail_errno(error, "reach the file");
	call->request.self = fd;
	/* To another driver, our ioctl's number could mean anything. */
	errno = ENOTTY;
	if (filesystem.f_type != FUSE_SUPER_MAGIC || ioctl(fd, DM_WIRE_IOCTL, call)) {
		if (errno == ENOTTY || errno == ENOSYS)
			return dmc_fail(error, ENOTTY, "it is not on a devmemfs mount");
		return dmc_fail_errno(error, "reach the daemon");
	}
	call->reply.text[sizeof(call->reply.text) - 1] = '\0';
	if (call->reply.result)
		dmc_explain(error, "%s", call->reply.text);
	return call->reply.result;
}
