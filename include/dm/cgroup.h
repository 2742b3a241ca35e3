/* The memory cgroup of the daemon, in version 1 or 2. */
#pragma once

#include <dm/base.h>

#define DM_NO_LIMIT UINT64_MAX

struct dm_cgroup {
	char *directory; /* NULL if there is none, or it is not mounted here */
	size_t top;      /* the length of the mount point, with which `directory` starts */
	bool is_version_1;
};

/* Finds it from the files `cgroup` and `mountinfo` of a process's directory, such as /proc/self. */
struct dm_cgroup dm_cgroup_find(const char *process);
void dm_cgroup_free(struct dm_cgroup *cgroup);

/* The lowest limit that it or an ancestor has now, or DM_NO_LIMIT. */
uint64_t dm_cgroup_memory_limit(const struct dm_cgroup *cgroup);
