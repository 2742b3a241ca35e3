/* Preloaded into the daemon, this makes the kernel's INIT that of Linux 6.6 to 6.8: protocol 7.39,
 * with no passthrough. */
#include <linux/fuse.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INIT2_PASSTHROUGH (1U << 5)

struct init_request {
	struct fuse_in_header header;
	uint32_t major, minor, max_readahead, flags, flags2;
};

ssize_t read(int fd, void *buf, size_t nbytes)
{
	ssize_t length = syscall(SYS_read, fd, buf, nbytes);
	struct init_request *init = buf;

	if (length >= (ssize_t)sizeof(*init) && init->header.len == length &&
	    init->header.opcode == FUSE_INIT) {
		init->minor = 39;
		init->flags2 &= ~INIT2_PASSTHROUGH;
	}
	return length;
}
