/* Reading the kernel's pages of a file without locking them. */
#pragma once

#include "../fs.h"

/* dm_kernel_ops.retrieve. */
size_t dm_retrieve(struct dm_kernel_ops *kernel, struct dm_node *node, struct dm_range range,
		   void *data);

void dm_handle_retrieval(struct fuse_lowlevel_ops *ops);
