/* The kernel's side of a mount, as the engine sees it. */
#pragma once

#include <dm/node.h>

/* How the kernel reaches a device's files. The order runs from the least that a kernel offers. */
enum dm_access {
	DM_ACCESS_AUTO,
	DM_ACCESS_CACHED,
	DM_ACCESS_COPY,
	DM_ACCESS_DIRECT,
};

extern const char *const dm_access_names[DM_ACCESS_DIRECT + 1];

/* What the engine asks of the kernel's side. */
struct dm_kernel_ops {
	/* The first five are for pagecache.h alone. They wait for requests to be served, so they
	 * run on a task, with no lock held. */

	/* Has the kernel send the dirty pages of `range`, and keep them. */
	int (*write_back)(struct dm_kernel_ops *kernel, struct dm_node *node,
			  struct dm_range range);
	/* Returns a read-only descriptor of the file on the mount itself, or -EOPNOTSUPP. */
	int (*open)(struct dm_kernel_ops *kernel, struct dm_node *node);
	/* Has the kernel send the dirty pages of `range`, and drop every page, pinned or not. */
	void (*invalidate)(struct dm_kernel_ops *kernel, struct dm_node *node,
			   struct dm_range range);
	/* Overwrites `range` in the kernel's pages, and raises its idea of the size to match. */
	int (*store)(struct dm_kernel_ops *kernel, struct dm_node *node, struct dm_range range,
		     const void *data);
	/* Copies `range` from the kernel's pages, locked or not, up to the first that it lacks.
	 * Returns the number of bytes. */
	size_t (*retrieve)(struct dm_kernel_ops *kernel, struct dm_node *node,
			   struct dm_range range, void *data);

	/* Has the kernel forget the node's attributes. Never waits. */
	void (*forget_attributes)(struct dm_kernel_ops *kernel, struct dm_node *node);
	/* A command has made or removed the name. Has the kernel forget what it knew of that and of
	 * its directory. Waits for the directory's lock, so it runs on a task. */
	void (*forget_name)(struct dm_kernel_ops *kernel, struct dm_name name);
	/* Lets the kernel reach `fd` by itself. Returns a positive backing_id, or -errno. */
	int (*expose)(struct dm_kernel_ops *kernel, int fd);
	void (*withdraw)(struct dm_kernel_ops *kernel, int backing_id);
	/* The list of jobs has changed. */
	void (*jobs_changed)(struct dm_kernel_ops *kernel);
};
