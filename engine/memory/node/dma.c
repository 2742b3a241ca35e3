/* A node that is read and written at device addresses, as QDMA's and XDMA's are. */
#include "../backends.h"
#include "node.h"

#include <inttypes.h>

/* Reads to `into`, or else writes from `from`. Unlike a file's, a node's end is a failure. */
static int transfer(struct dm_devnode *node, uint64_t address, uint64_t length, char *into,
		    const char *from, struct dm_error *error)
{
	for (uint64_t done = 0; done < length;) {
		off_t at = (off_t)(address + done);
		ssize_t count =
			TEMP_FAILURE_RETRY(into ? pread(node->fd, into + done, length - done, at)
						: pwrite(node->fd, from + done, length - done, at));

		if (count <= 0)
			return dm_fail(error, EIO, "cannot %s %s at address 0x%" PRIx64 ": %s",
				       into ? "read" : "write", node->path, address + done,
				       count ? dm_error_text(NULL, -errno) : "it ends there");
		done += (uint64_t)count;
	}
	return 0;
}

static int dma_read(struct dm_pool *pool, struct dm_spot from, uint64_t length, void *data,
		    struct dm_error *error)
{
	return transfer(dm_devnode_from(pool), from.offset, length, data, NULL, error);
}

static int dma_write(struct dm_pool *pool, struct dm_spot to, uint64_t length, const void *data,
		     struct dm_error *error)
{
	return transfer(dm_devnode_from(pool), to.offset, length, NULL, data, error);
}

static const struct dm_driver dma_driver = {
	.allocate = dm_devnode_allocate,
	.free = dm_devnode_free,
	.read = dma_read,
	.write = dma_write,
};

static int dma_open(const struct dm_memory_config *config, struct dm_memory **memory,
		    struct dm_error *error)
{
	return dm_devnode_open(config, &dma_driver, memory, error);
}

const struct dm_backend dm_dma_backend = {
	.type = "dma",
	.size_percent = 100,
	.pin_percent = 50,
	.open = dma_open,
	.close = dm_devnode_close,
	DM_DEVNODE_CALLS,
};
