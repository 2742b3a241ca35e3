/* Preloaded into the daemon, this makes a memfd named "dma-buf" pass for a dma-buf, for kernels
 * that have no exporter. Each DMA_BUF_IOCTL_SYNC adds a line to $DMA_BUF_LOG with its flags and the
 * memory's first byte. It fails while the file $DMA_BUF_FAULT exists. */
#include <errno.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_stand_in(int fd)
{
	char target[64] = "";
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "/memfd:dma-buf");
}

int fstatfs64(int fildes, struct statfs64 *buf)
{
	int result = (int)syscall(SYS_fstatfs, fildes, buf);

	if (!result && is_stand_in(fildes))
		buf->f_type = DMA_BUF_MAGIC;
	return result;
}

static int log_sync(int fd, const struct dma_buf_sync *sync)
{
	static _Thread_local bool was_interrupted;
	const char *fault = getenv("DMA_BUF_FAULT");
	const char *path = getenv("DMA_BUF_LOG");
	char first = '?';
	int log;

	/* Every other call, as the kernel may ask for one to be repeated. */
	was_interrupted = !was_interrupted;
	if (was_interrupted || !path || (fault && !access(fault, F_OK))) {
		errno = was_interrupted ? EAGAIN : ENODEV;
		return -1;
	}
	log = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	if (pread(fd, &first, 1, 0) == 1)
		dprintf(log, "%s %s%s %c\n", sync->flags & DMA_BUF_SYNC_END ? "end" : "start",
			sync->flags & DMA_BUF_SYNC_READ ? "r" : "",
			sync->flags & DMA_BUF_SYNC_WRITE ? "w" : "", first);
	return close(log);
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (request == DMA_BUF_IOCTL_SYNC && is_stand_in(fd))
		return log_sync(fd, argument);
	return (int)syscall(SYS_ioctl, fd, request, argument);
}
