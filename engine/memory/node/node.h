/* A range of a device node, or of a file that stands in for one, as a pool. A spot's offset is its
 * address in the node. `mapped` and `dma` differ only in how bytes get there. */
#pragma once

#include "../sparse/sparse.h"
#include "identity.h"

/* A back end embeds it in its own state, zeroed. */
struct dm_devnode {
	struct dm_pool pool;
	char *path;
	int fd;
	struct dm_devnode_identity identity;
	struct dm_range range; /* no byte outside it is ever touched */
	struct dm_free_list unused;
};

static inline struct dm_devnode *dm_devnode_from(struct dm_pool *pool)
{
	return DM_CONTAINER(pool, struct dm_devnode, pool);
}

/* Opens `config->path`, and locks the range against other mounts. Closing also follows a failure.
 */
int dm_devnode_open(struct dm_devnode *node, const struct dm_memory_config *config,
		    const struct dm_driver *driver, struct dm_error *error);
void dm_devnode_close(struct dm_devnode *node);

/* Parts of that. The first refuses what is not a node or a file: opening a FIFO could block. */
int dm_devnode_check_type(const char *path, struct dm_error *error);
int dm_devnode_lock(const struct dm_devnode *node, struct dm_error *error);

/* Reads the range's first block, so that a node that cannot be read is refused at mounting. */
int dm_devnode_probe(struct dm_devnode *node, struct dm_error *error);

/* For struct dm_backend. */
int dm_devnode_set_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error);
int dm_devnode_read_at(struct dm_memory *memory, struct dm_range range, void *data,
		       struct dm_error *error);
int dm_devnode_write_at(struct dm_memory *memory, struct dm_range range, const void *data,
			struct dm_error *error);
int dm_devnode_zero_at(struct dm_memory *memory, struct dm_range range, struct dm_error *error);

#define DM_DEVNODE_CALLS                                                                           \
	.set_capacity = dm_devnode_set_capacity, .read_at = dm_devnode_read_at,                    \
	.write_at = dm_devnode_write_at, .zero_at = dm_devnode_zero_at, DM_SPARSE_CALLS

/* For struct dm_driver. */
int dm_devnode_allocate(struct dm_pool *pool, uint64_t length, struct dm_spot *spot,
			struct dm_error *error);
void dm_devnode_free(struct dm_pool *pool, struct dm_spot spot, uint64_t length);
