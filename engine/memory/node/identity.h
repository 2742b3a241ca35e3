/* What a node is, as its driver tells sysfs. */
#pragma once

#include <dm/error.h>

#include <limits.h>
#include <sys/stat.h>

enum dm_devnode_kind {
	DM_DEVNODE_FILE,
	DM_DEVNODE_BLOCK,
	DM_DEVNODE_DAX,
	DM_DEVNODE_BAR,
	DM_DEVNODE_UIO,
	DM_DEVNODE_QDMA,
	DM_DEVNODE_XDMA,
	DM_DEVNODE_SLASH,
	DM_DEVNODE_OTHER,
};

struct dm_devnode_identity {
	enum dm_devnode_kind kind;
	char name[NAME_MAX + 1];   /* the kernel's, whatever the path; empty for a file */
	uint64_t size;             /* DM_SIZE_MAX if the node does not tell */
	uint64_t page;             /* the unit of a mapping */
	bool needs_aligned_access; /* a mapping may be uncached I/O memory */

	/* UIO only. */
	unsigned map, map_count;
	uint64_t map_offset; /* where the memory starts in the map's first page */

	/* Nodes that reach the same memory have the same owner, a directory of sysfs; or -1. The
	 * node's address 0 is `base` among the owner's addresses. */
	int owner_fd;
	uint64_t base;
};

/* `map` is the option of that name, or NULL. The caller closes `owner_fd`, also after a failure. */
int dm_devnode_identify(int fd, const char *path, const char *map,
			struct dm_devnode_identity *identity, struct dm_error *error);

/* For `info`. */
const char *dm_devnode_kind_name(enum dm_devnode_kind kind);
