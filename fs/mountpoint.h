/* The mount point, before and after the mount. */
#pragma once

#include <dm/error.h>

/* Checks `path`, clears what a dead devmemfs left on it, and sets `*real` to its name without
 * links, which the caller frees. */
int dm_mountpoint_prepare(const char *path, char **real, struct dm_error *error);

/* Makes root's new mount known to umount(8). It asks nothing of the mount. Call it before any
 * thread creates files: libmount changes the umask for a moment. */
void dm_mountpoint_register(const char *real, const char *source);

/* For root's mounts. The filesystem must be served already. */
void dm_mountpoint_raise_read_ahead(const char *real);
