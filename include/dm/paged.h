/* A buffer with a store: device memory is a cache of its file there. */
#pragma once

#include <dm/file.h>
#include <dm/stored.h>

/* Makes `node` the store file that has `status`. */
int dm_paged_create(struct dm_node *node, const struct stat *status);

struct dm_stored *dm_paged_stored(struct dm_file *file);

/* Whether the file was last seen longer in the store, and its readers may be owed that. */
bool dm_paged_has_grown(struct dm_file *file);
/* Extends such a file if it was only appended to. It may read all of it, and wait for the kernel.
 */
void dm_paged_follow_growth(struct dm_file *file);
