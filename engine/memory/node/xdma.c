/* Xilinx's XDMA driver. Each channel has two nodes that go one way each: xdmaN_h2c_M is written,
 * and xdmaN_c2h_M is read. */
#include "dma.h"

#include <dm/io.h>

#include <fcntl.h>
#include <libgen.h>
#include <sys/ioctl.h>

#define XDMA_ADDRMODE_GET _IOR('q', 5, int)
#define XDMA_ALIGN_GET _IOR('q', 6, int)

/* The channel's other node lies beside this one. */
static int open_other(const struct dm_devnode *node, bool is_h2c, int *fd, struct dm_error *error)
{
	DM_AUTO_FREE char *own = realpath(DM_FD_PATH(node->fd), NULL);
	const char *name = node->identity.name;
	const char *direction = strstr(name, is_h2c ? "_h2c_" : "_c2h_");
	char path[PATH_MAX];

	if (!own)
		return dm_fail_call(error, -errno, "cannot find %s", node->path);
	snprintf(path, sizeof(path), "%s/%.*s_%s%s", dirname(own), (int)(direction - name), name,
		 is_h2c ? "c2h" : "h2c", strrchr(name, '_'));
	*fd = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (*fd < 0)
		return dm_fail_call(error, -errno,
				    "%s goes one way, so give an h2c node as path= and a c2h node "
				    "as read_path=; cannot open %s",
				    node->path, path);
	return 0;
}

static int ask_engine(struct dm_dma *dma, int fd, struct dm_error *error)
{
	int is_fixed = 0, alignment = 1;

	if (ioctl(fd, XDMA_ADDRMODE_GET, &is_fixed) || ioctl(fd, XDMA_ALIGN_GET, &alignment))
		return dm_fail_call(error, -errno, "cannot ask XDMA about the channel of %s",
				    dma->node.path);
	if (is_fixed)
		return dm_fail(
			error, EINVAL,
			"the channel of %s is in non-incrementing address mode, which is for "
			"a FIFO and not for memory",
			dma->node.path);
	dma->alignment = dm_max(dma->alignment, (uint64_t)alignment);
	return 0;
}

int dm_xdma_connect(struct dm_dma *dma, struct dm_error *error)
{
	const struct dm_devnode *node = &dma->node;
	bool is_h2c = strstr(node->identity.name, "_h2c_");
	int result = 0;

	if (dma->read_fd >= 0 && !is_h2c)
		return dm_fail(error, EINVAL,
			       "%s cannot be written: give an h2c node as path=, and this one as "
			       "read_path=",
			       node->path);
	if (dma->read_fd < 0)
		result = open_other(node, is_h2c, is_h2c ? &dma->read_fd : &dma->write_fd, error);
	return result ?: ask_engine(dma, node->fd, error)
			 ?: ask_engine(dma, is_h2c ? dma->read_fd : dma->write_fd, error);
}
