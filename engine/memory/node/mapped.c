/* A file or node that can be mapped: device DAX, UIO, a PCI BAR. */
#include "../backends.h"
#include "node.h"

#include <dm/guarded.h>
#include <dm/io.h>

#include <inttypes.h>
#include <sys/mman.h>

struct mapped {
	struct dm_devnode node;
	char *window; /* the whole pages that hold the node's range */
	size_t window_length;
	char *start; /* of that range */
};

static struct mapped *mapped_from(struct dm_pool *pool)
{
	return DM_CONTAINER(dm_devnode_from(pool), struct mapped, node);
}

static int transfer(struct dm_pool *pool, struct dm_spot spot, uint64_t length, void *data,
		    bool writes, struct dm_error *error)
{
	const struct mapped *mapped = mapped_from(pool);
	const struct dm_devnode *node = &mapped->node;
	char *there = mapped->start + (spot.offset - node->range.offset);
	bool is_io = node->identity.needs_aligned_access;

	if (writes ? (is_io ? dm_guarded_write_io : dm_guarded_copy)(there, data, length)
		   : (is_io ? dm_guarded_read_io : dm_guarded_copy)(data, there, length))
		return dm_fail(error, EIO,
			       "bus error near address 0x%" PRIx64
			       " of %s: it has shrunk or failed, or its filesystem is full",
			       spot.offset, node->path);
	return 0;
}

static int mapped_read(struct dm_pool *pool, struct dm_spot from, uint64_t length, void *data,
		       struct dm_error *error)
{
	return transfer(pool, from, length, data, false, error);
}

static int mapped_write(struct dm_pool *pool, struct dm_spot to, uint64_t length, const void *data,
			struct dm_error *error)
{
	return transfer(pool, to, length, (void *)data, true, error);
}

static const struct dm_driver mapped_driver = {
	.allocate = dm_devnode_allocate,
	.free = dm_devnode_free,
	.read = mapped_read,
	.write = mapped_write,
};

static int fail_to_map(const struct dm_devnode *node, int result, struct dm_error *error)
{
	enum dm_devnode_kind kind = node->identity.kind;
	const char *hint = "";

	if (kind == DM_DEVNODE_BAR && result == -EPERM)
		hint = "; a kernel in lockdown, as under Secure Boot, maps no BAR through sysfs";
	if (kind == DM_DEVNODE_QDMA || kind == DM_DEVNODE_XDMA || kind == DM_DEVNODE_SLASH)
		hint = "; use type=dma";
	return dm_fail(error, -result, "cannot map %s: %s%s", node->path,
		       dm_error_text(NULL, result), hint);
}

static int map_window(struct mapped *mapped, struct dm_error *error)
{
	const struct dm_devnode *node = &mapped->node;
	const struct dm_devnode_identity *identity = &node->identity;
	struct dm_range range = { identity->map_offset + node->range.offset, node->range.length };
	struct dm_range window = dm_widen(range, identity->page);
	uint64_t offset = window.offset;

	/* Such a size is refused next, with a better sentence. */
	if (!range.length)
		return 0;
	/* UIO maps only from a map's start, and takes the offset for the number of the map. */
	if (identity->kind == DM_DEVNODE_UIO) {
		window = dm_span(0, dm_end(window));
		offset = identity->map * identity->page;
	}
	mapped->window = mmap(NULL, window.length, PROT_READ | PROT_WRITE, MAP_SHARED, node->fd,
			      (off_t)offset);
	if (mapped->window == MAP_FAILED)
		return fail_to_map(node, -errno, error);
	mapped->window_length = window.length;
	mapped->start = mapped->window + (range.offset - window.offset);
	madvise(mapped->window, window.length, MADV_DONTDUMP);
	return 0;
}

/* A file is read around the mapping, since on tmpfs a fault would fill a hole. */
static int probe(struct dm_devnode *node, struct dm_error *error)
{
	char block[DM_POOL_BLOCK];
	int result;

	if (node->identity.kind != DM_DEVNODE_FILE)
		return dm_devnode_probe(node, error);
	result = dm_read_at(node->fd, dm_first_piece(node->range, sizeof(block)), block);
	return result ? dm_fail_call(error, result, "cannot read %s", node->path) : 0;
}

static void mapped_close(struct dm_memory *memory)
{
	struct mapped *mapped = mapped_from(dm_pool_from(memory));

	if (mapped->window_length)
		munmap(mapped->window, mapped->window_length);
	dm_devnode_close(&mapped->node);
	free(mapped);
}

static int mapped_open(const struct dm_memory_config *config, struct dm_memory **memory,
		       struct dm_error *error)
{
	struct mapped *mapped;
	int result;

	if (config->read_path)
		return dm_fail(error, EINVAL, "read_path= is only for type=dma");
	mapped = calloc(1, sizeof(*mapped));
	if (!mapped)
		return -ENOMEM;
	*memory = &mapped->node.pool.memory;
	result = dm_devnode_open(&mapped->node, config, &mapped_driver, error)
			 ?: map_window(mapped, error) ?: probe(&mapped->node, error);
	if (result)
		mapped_close(DM_TAKE(*memory));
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
