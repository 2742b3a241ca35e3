/* A process that maps and unmaps files for the daemon. Unmapping a file of the mount waits for
 * write-back with the address space locked, so in the daemon it would stop the workers. */
#pragma once

#include <dm/lease.h>

struct dm_mapper {
	pid_t pid; /* not positive, if it has not started */
	int channel;
	struct dm_lease lock;
};

/* It ends with the daemon. Call it while the daemon is small. */
void dm_mapper_start(struct dm_mapper *mapper);

/* Has it open `path` for writing, map it, unmap it and close it. Holds `lock`. */
int dm_mapper_run(struct dm_mapper *mapper, const char *path);
