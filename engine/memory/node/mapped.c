/* A file or node that can be mapped: device DAX, UIO, a PCI BAR. */
#include "../backends.h"
#include "node.h"

#include <dm/guarded.h>

#include <inttypes.h>
#include <sys/mman.h>

static char *pointer_to(const struct dm_devnode *node, struct dm_spot spot)
{
	return node->window + (spot.offset - node->window_range.offset);
}

static int failure(const struct dm_devnode *node, int result, struct dm_spot spot,
		   struct dm_error *error)
{
	if (!result)
		return 0;
	return dm_fail(error, EIO,
		       "bus error near address 0x%" PRIx64
		       " of %s: it has shrunk or failed, or its filesystem is full",
		       spot.offset, node->path);
}

static int mapped_read(struct dm_pool *pool, struct dm_spot from, uint64_t length, void *data,
		       struct dm_error *error)
{
	struct dm_devnode *node = dm_devnode_from(pool);

	return failure(node, dm_guarded_copy(data, pointer_to(node, from), length), from, error);
}

static int mapped_write(struct dm_pool *pool, struct dm_spot to, uint64_t length, const void *data,
			struct dm_error *error)
{
	struct dm_devnode *node = dm_devnode_from(pool);

	return failure(node, dm_guarded_copy(pointer_to(node, to), data, length), to, error);
}

static const struct dm_driver mapped_driver = {
	.allocate = dm_devnode_allocate,
	.free = dm_devnode_free,
	.read = mapped_read,
	.write = mapped_write,
};

static int map_window(struct dm_devnode *node, struct dm_error *error)
{
	/* Device DAX maps only in its own, larger pages. */
	uint64_t page = dm_devnode_attribute(node, "align") ?: (uint64_t)sysconf(_SC_PAGESIZE);
	struct dm_range window = dm_widen(node->range, page);

	/* To UIO, the offset of a mapping is the number of a map. */
	if (dm_devnode_attribute(node, "maps/map0/size"))
		window = dm_span(0, dm_end(window));
	/* Such a size is refused next, with a better sentence. */
	if (!node->range.length)
		return 0;
	node->window = mmap(NULL, window.length, PROT_READ | PROT_WRITE, MAP_SHARED, node->fd,
			    (off_t)window.offset);
	if (node->window == MAP_FAILED)
		return dm_fail_call(error, -errno, "cannot map %s", node->path);
	node->window_range = window;
	madvise(node->window, window.length, MADV_DONTDUMP);
	return 0;
}

static void mapped_close(struct dm_memory *memory)
{
	struct dm_devnode *node = dm_devnode_from(dm_pool_from(memory));

	if (node->window_range.length)
		munmap(node->window, node->window_range.length);
	dm_devnode_close(memory);
}

static int mapped_open(const struct dm_memory_config *config, struct dm_memory **memory,
		       struct dm_error *error)
{
	int result = dm_devnode_open(config, &mapped_driver, memory, error);

	if (result)
		return result;
	result = map_window(dm_devnode_from(dm_pool_from(*memory)), error);
	if (result)
		mapped_close(*memory);
	return result;
}

const struct dm_backend dm_mapped_backend = {
	.type = "mapped",
	.size_percent = 100,
	.pin_percent = 50,
	.open = mapped_open,
	.close = mapped_close,
	DM_DEVNODE_CALLS,
};
