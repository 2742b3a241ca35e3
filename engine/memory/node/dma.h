/* A node that is read and written at device addresses, and what its driver asks of a transfer. */
#pragma once

#include "node.h"

struct dm_dma {
	struct dm_devnode node;
	int read_fd, write_fd;
	uint64_t alignment; /* a host address and its device address must be equal modulo this */
	uint64_t longest;   /* transfer */
	bool has_queue;     /* SLASH only */
	uint32_t queue;
};

/* Each is for an open node of its kind. It sets the limits, and those descriptors that are not the
 * node's own. Before them, `read_fd` is open only if read_path was given. */
int dm_xdma_connect(struct dm_dma *dma, struct dm_error *error);
int dm_slash_connect(struct dm_dma *dma, struct dm_error *error);

/* Gives back the queue pair, if there is one. */
void dm_slash_disconnect(struct dm_dma *dma);
