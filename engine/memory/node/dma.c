/* A node that is read and written at device addresses, as those of QDMA, XDMA and SLASH are. */
#include "dma.h"

#include "../backends.h"

#include <fcntl.h>
#include <inttypes.h>

#define LARGEST_BOUNCE DM_MIB

static struct dm_dma *dma_from(struct dm_pool *pool)
{
	return DM_CONTAINER(dm_devnode_from(pool), struct dm_dma, node);
}

/* These two move the start of `range`, and return how many bytes or -errno. */

static ssize_t move(const struct dm_dma *dma, struct dm_range range, char *data, bool writes)
{
	off_t at = (off_t)range.offset;
	ssize_t count = TEMP_FAILURE_RETRY(writes ? pwrite(dma->write_fd, data, range.length, at)
						  : pread(dma->read_fd, data, range.length, at));

	return count < 0 ? -errno : count;
}

/* Through a bounce buffer, which is writable and has the device address's offset in a block. */
static ssize_t move_bounced(const struct dm_dma *dma, struct dm_range range, char *data,
			    bool writes)
{
	DM_AUTO_FREE char *buffer = NULL;
	ssize_t count;
	char *bounce;

	range.length = dm_min(range.length, LARGEST_BOUNCE);
	buffer = malloc(range.length + DM_POOL_BLOCK);
	if (!buffer)
		return -ENOMEM;
	bounce = buffer + (range.offset - (uintptr_t)buffer) % DM_POOL_BLOCK;
	if (writes)
		memcpy(bounce, data, range.length);
	count = move(dma, range, bounce, writes);
	if (!writes && count > 0)
		memcpy(data, bounce, (size_t)count);
	return count;
}

/* The drivers pin the host's pages for writing in both directions, so they refuse memory that is
 * read-only or is another device's. Unlike a file's, a node's end is a failure. */
static int transfer(const struct dm_dma *dma, struct dm_range range, char *data, bool writes,
		    struct dm_error *error)
{
	bool bounces = (range.offset - (uintptr_t)data) % dma->alignment != 0;

	while (range.length) {
		struct dm_range piece = dm_first_piece(range, dma->longest);
		ssize_t count = (bounces ? move_bounced : move)(dma, piece, data, writes);

		if (!bounces && (count == -EFAULT || count == -EINVAL)) {
			bounces = true;
			continue;
		}
		if (count <= 0)
			return dm_fail(error, EIO, "cannot %s %s at address 0x%" PRIx64 ": %s",
				       writes ? "write" : "read", dma->node.path, range.offset,
				       count ? dm_error_text(NULL, (int)count) : "it ends there");
		range = dm_span(range.offset + (uint64_t)count, dm_end(range));
		data += count;
	}
	return 0;
}

static int dma_read(struct dm_pool *pool, struct dm_spot from, uint64_t length, void *data,
		    struct dm_error *error)
{
	return transfer(dma_from(pool), (struct dm_range){ from.offset, length }, data, false,
			error);
}

static int dma_write(struct dm_pool *pool, struct dm_spot to, uint64_t length, const void *data,
		     struct dm_error *error)
{
	return transfer(dma_from(pool), (struct dm_range){ to.offset, length }, (char *)data, true,
			error);
}

static const struct dm_driver dma_driver = {
	.allocate = dm_devnode_allocate,
	.free = dm_devnode_free,
	.read = dma_read,
	.write = dma_write,
};

static int connect_driver(struct dm_dma *dma, struct dm_error *error)
{
	const struct dm_devnode *node = &dma->node;

	switch (node->identity.kind) {
	case DM_DEVNODE_XDMA:
		return dm_xdma_connect(dma, error);
	case DM_DEVNODE_SLASH:
		return dm_slash_connect(dma, error);
	case DM_DEVNODE_QDMA:
		if (!strstr(node->identity.name, "-ST-"))
			return 0;
		return dm_fail(error, EINVAL,
			       "%s is a streaming queue, which has no addresses: use an MM queue",
			       node->path);
	case DM_DEVNODE_DAX:
	case DM_DEVNODE_BAR:
	case DM_DEVNODE_UIO:
		return dm_fail(error, EINVAL, "%s cannot be read, only mapped: use type=mapped",
			       node->path);
	default:
		return 0;
	}
}

static int open_descriptors(struct dm_dma *dma, const char *read_path, struct dm_error *error)
{
	int result;

	if (read_path) {
		result = dm_devnode_check_type(read_path, error);
		if (result)
			return result;
		dma->read_fd = open(read_path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
		if (dma->read_fd < 0)
			return dm_fail_call(error, -errno, "cannot open %s", read_path);
	}
	result = connect_driver(dma, error);
	if (result)
		return result;
	if (dma->write_fd < 0)
		dma->write_fd = fcntl(dma->node.fd, F_DUPFD_CLOEXEC, 0);
	if (dma->read_fd < 0)
		dma->read_fd =
			fcntl(dma->has_queue ? dma->write_fd : dma->node.fd, F_DUPFD_CLOEXEC, 0);
	if (dma->read_fd < 0 || dma->write_fd < 0)
		return dm_fail_call(error, -errno, "cannot open %s", dma->node.path);
	return 0;
}

static void dma_close(struct dm_memory *memory)
{
	struct dm_dma *dma = dma_from(dm_pool_from(memory));

	dm_cleanup_close(&dma->read_fd);
	dm_cleanup_close(&dma->write_fd);
	dm_slash_disconnect(dma);
	dm_devnode_close(&dma->node);
	free(dma);
}

static int dma_open(const struct dm_memory_config *config, struct dm_memory **memory,
		    struct dm_error *error)
{
	struct dm_dma *dma = malloc(sizeof(*dma));
	int result;

	if (!dma)
		return -ENOMEM;
	*dma = (struct dm_dma){ .read_fd = -1, .write_fd = -1, .alignment = 1, .longest = DM_GIB };
	*memory = &dma->node.pool.memory;
	result = dm_devnode_open(&dma->node, config, &dma_driver, error)
			 ?: open_descriptors(dma, config->read_path, error)
			 ?: dm_devnode_probe(&dma->node, error);
	if (result)
		dma_close(DM_TAKE(*memory));
	return result;
}

const struct dm_backend dm_dma_backend = {
	.type = "dma",
	.size_percent = 100,
	.pin_percent = 50,
	.open = dma_open,
	.close = dma_close,
	DM_DEVNODE_CALLS,
};
