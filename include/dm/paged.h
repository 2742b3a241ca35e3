/* A buffer with a store: device memory is a cache of its file there. */
#pragma once

#include <dm/file.h>
#include <dm/stored.h>

/* Makes `node` the store file that has `status`. */
int dm_paged_create(struct dm_node *node, const struct stat *status);

struct dm_stored *dm_paged_stored(struct dm_file *file);
