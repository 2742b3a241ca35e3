/* A process that maps and unmaps files for the daemon. Unmapping a file of the mount waits for
 * write-back with the address space locked, so in the daemon it would stop the workers. */
#pragma once

#include <dm/base.h>

/* Returns its pid, or -errno. It ends with the daemon. Call it while the daemon is small. */
pid_t dm_mapper_start(void);

/* Has it open `path` for writing, map it, unmap it and close it. One caller at a time. */
int dm_mapper_run(const char *path);
