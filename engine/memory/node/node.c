#include "node.h"

#include <dm/io.h>

#include <inttypes.h>

#define ZERO_STEP DM_MIB

int dm_devnode_check_type(const char *path, struct dm_error *error)
{
	struct stat status;

	if (stat(path, &status))
		return dm_fail_call(error, -errno, "cannot open %s", path);
	if (!S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode) && !S_ISCHR(status.st_mode))
		return dm_fail(error, EINVAL, "%s is neither a device node nor a file", path);
	return 0;
}

static int open_node(struct dm_devnode *node, const char *map, struct dm_error *error)
{
	int result = dm_devnode_check_type(node->path, error);

	if (result)
		return result;
	node->fd = open(node->path, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (node->fd < 0)
		return dm_fail_call(error, -errno, "cannot open %s", node->path);
	return dm_devnode_identify(node->fd, node->path, map, &node->identity, error);
}

static int choose_range(struct dm_devnode *node, const struct dm_memory_config *config,
			struct dm_error *error)
{
	uint64_t size = node->identity.size;
	uint64_t room = size - dm_min(size, config->address);
	uint64_t length = dm_amount_of(config->size, room);

	if (config->address % DM_POOL_BLOCK)
		return dm_fail(error, EINVAL, "address 0x%" PRIx64 " is not a multiple of %s",
			       config->address, DM_HUMAN(DM_POOL_BLOCK));
	if (size == DM_SIZE_MAX && config->size.unit != DM_BYTES)
		return dm_fail(error, EINVAL, "%s does not tell its size, so give size= in bytes",
			       node->path);
	if (!room || length > room)
		return dm_fail(error, EINVAL,
			       "%s has %s from address 0x%" PRIx64 ", which is too little%s%s",
			       node->path, DM_HUMAN(room), config->address,
			       room ? " for size " : "", room ? DM_HUMAN(length) : "");
	node->range = (struct dm_range){ config->address, dm_round_down(length, DM_POOL_BLOCK) };
	node->pool.memory.total = size == DM_SIZE_MAX ? length : room;
	return 0;
}

/* A PCI card's first map is often its registers. */
static int check_default_map(struct dm_devnode *node, int result, struct dm_error *error)
{
	struct dm_memory *memory = &node->pool.memory;

	snprintf(
		memory->warning, sizeof(memory->warning),
		"map 0 of its %u maps is taken, which is often the registers: choose one with map=",
		node->identity.map_count);
	return result ? dm_error_append(error, result, "; %s", memory->warning) : 0;
}

int dm_devnode_open(struct dm_devnode *node, const struct dm_memory_config *config,
		    const struct dm_driver *driver, struct dm_error *error)
{
	struct dm_memory *memory = &node->pool.memory;
	int result;

	dm_pool_init(&node->pool, driver, DM_POOL_BLOCK, config);
	node->fd = node->identity.owner_fd = -1;
	if (!config->path || !*config->path)
		return dm_fail(error, EINVAL,
			       "give path=, the node whose contents may be overwritten");
	node->path = strdup(config->path);
	result = node->path ? open_node(node, config->map, error) : -ENOMEM;
	if (result)
		return result;
	snprintf(memory->model, sizeof(memory->model), "%s", node->path);
	memory->node_kind = dm_devnode_kind_name(node->identity.kind);
	result = choose_range(node, config, error);
	if (!config->map && node->identity.map_count > 1)
		result = check_default_map(node, result, error);
	return result ?: dm_devnode_lock(node, error) ?: dm_free_list_give(&node->unused, node->range);
}

void dm_devnode_close(struct dm_devnode *node)
{
	dm_pool_destroy(&node->pool);
	dm_free_list_clear(&node->unused);
	dm_cleanup_close(&node->fd);
	dm_cleanup_close(&node->identity.owner_fd);
	free(node->path);
}

int dm_devnode_probe(struct dm_devnode *node, struct dm_error *error)
{
	_Alignas(DM_POOL_BLOCK) char block[DM_POOL_BLOCK];

	/* An empty range is refused next, with a better sentence. */
	if (!node->range.length)
		return 0;
	return dm_devnode_read_at(&node->pool.memory,
				  (struct dm_range){ node->range.offset, sizeof(block) }, block,
				  error);
}

int dm_devnode_set_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error)
{
	struct dm_devnode *node = dm_devnode_from(dm_pool_from(memory));

	if (capacity > node->range.length)
		return dm_fail(error, EINVAL, "size is %s, but only %s of %s was given at mounting",
			       DM_HUMAN(capacity), DM_HUMAN(node->range.length), node->path);
	return 0;
}

int dm_devnode_read_at(struct dm_memory *memory, struct dm_range range, void *data,
		       struct dm_error *error)
{
	struct dm_pool *pool = dm_pool_from(memory);

	return pool->driver->read(pool, (struct dm_spot){ NULL, range.offset }, range.length, data,
				  error);
}

int dm_devnode_write_at(struct dm_memory *memory, struct dm_range range, const void *data,
			struct dm_error *error)
{
	struct dm_pool *pool = dm_pool_from(memory);

	return pool->driver->write(pool, (struct dm_spot){ NULL, range.offset }, range.length, data,
				   error);
}

/* The first stretch of `range` that may not be zeros. A sparse file's holes are left as they are.
 */
static struct dm_range first_data(const struct dm_devnode *node, struct dm_range range)
{
	return node->identity.kind == DM_DEVNODE_FILE ? dm_first_data(node->fd, range) : range;
}

int dm_devnode_zero_at(struct dm_memory *memory, struct dm_range range, struct dm_error *error)
{
	const struct dm_devnode *node = dm_devnode_from(dm_pool_from(memory));
	DM_AUTO_FREE void *zeros = calloc(1, dm_min(range.length, ZERO_STEP));
	int result = zeros ? 0 : -ENOMEM;

	for (struct dm_range data;
	     !result && range.length && (data = first_data(node, range)).length;
	     range = dm_span(dm_end(data), dm_end(range)))
		DM_FOR_PIECES(piece, data, ZERO_STEP)
			result = result ?: dm_devnode_write_at(memory, piece, zeros, error);
	return result;
}

int dm_devnode_allocate(struct dm_pool *pool, uint64_t length, struct dm_spot *spot,
			struct dm_error *error)
{
	spot->allocation = NULL;
	return dm_free_list_take(&dm_devnode_from(pool)->unused, DM_ANYWHERE, length,
				 &spot->offset);
}

void dm_devnode_free(struct dm_pool *pool, struct dm_spot spot, uint64_t length)
{
	/* With no host memory to note it in, the range stays in use. */
	dm_free_list_give(&dm_devnode_from(pool)->unused, (struct dm_range){ spot.offset, length });
}
