/* The daemon opens a file through its own mount, to use the system calls that act on the page cache
 * without dropping it. The name is made up for the purpose, and only the thread that asks sees it.
 */
#pragma once

#include "../fs.h"

/* Once INIT has been served. */
void dm_own_start(void);

/* For dm_kernel_ops. */
int dm_own_open(struct dm_kernel_ops *kernel, struct dm_node *node);
int dm_own_write_back(struct dm_kernel_ops *kernel, struct dm_node *node, struct dm_range range);

/* A command that came by setxattr(2) holds the lock of `id`, so no name can be looked up there.
 * `change` is 1 at its start and -1 at its end. */
void dm_own_count_lock(struct dm_fs *fs, fuse_ino_t id, int change);

/* For a LOOKUP above the trees: a reference to the node, or NULL if it is not ours. */
struct dm_node *dm_own_lookup(fuse_req_t request, const char *name);
/* These answer the request and return true, if it is ours. */
bool dm_own_serve_open(fuse_req_t request, struct fuse_file_info *info);
bool dm_own_serve_release(fuse_req_t request, const struct fuse_file_info *info);
