/* The mount point, before and after the mount. */
#pragma once

#include <dm/error.h>

/* Checks `path`, clears what a dead devmemfs left on it, and sets `*real` to its name without
 * links, which the caller frees. */
int dm_mountpoint_prepare(const char *path, char **real, struct dm_error *error);

/* Tunes the new mount and makes it known to umount(8), as far as our rights go. The filesystem is
 * being served. */
void dm_mountpoint_finish(const char *real, const char *source);
