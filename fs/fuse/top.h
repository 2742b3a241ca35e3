/* What lies above the trees: the top of the mount, a directory for each device, and its control
 * files. They have no nodes; an odd id says all there is to know. */
#pragma once

#include "../control/files.h"

struct dm_top {
	struct dm_device *device;         /* NULL for the top of the mount */
	const struct dm_control *control; /* NULL for a directory */
	fuse_ino_t id;                    /* from dm_top_of() alone */
};

struct dm_top dm_top_of(struct dm_fs *fs, fuse_ino_t id);
/* Returns how long the kernel may trust `status`. */
double dm_top_stat(struct dm_fs *fs, struct dm_top top, struct stat *status);

/* Fills in `entry`; or for `buffers` and `regions`, sets `*node` to a reference instead. */
int dm_top_lookup(struct dm_fs *fs, struct dm_top directory, const char *name,
		  struct fuse_entry_param *entry, struct dm_node **node);
int dm_top_list(struct dm_fs *fs, struct dm_top directory, dm_entry_visitor *visit, void *context);

/* The st_ino of a device's directory, or with NULL, of the top. */
uint64_t dm_top_inode(const struct dm_device *device);

/* The device that any id belongs to, or NULL. */
struct dm_device *dm_device_of(struct dm_fs *fs, fuse_ino_t id);
