/* Loop devices on the mount's files. Version 1 of cgroups does not limit dirty pages, so a writer
 * to one can fill the daemon's cgroup with pages that only the daemon can clean. Each therefore
 * gets a strict limit on its dirty pages, as the kernel gives FUSE itself, until it is detached. */
#pragma once

#include <dm/device.h>

struct dm_loops {
	int events; /* readable when a device has changed; -1 if no limit is needed */
	const struct dm_engine *engine;
	char *limited; /* the devices' directories in sysfs, as an argz vector */
	size_t length;
};

struct dm_loops dm_loops_watch(const struct dm_engine *engine);
/* Call it when `events` is readable. */
void dm_loops_update(struct dm_loops *loops);
void dm_loops_release(struct dm_loops *loops);
