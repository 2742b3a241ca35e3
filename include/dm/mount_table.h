/* Scoped cleanup of libmount's objects. With no cache set on a table, libmount compares paths as
 * text, and asks nothing of the filesystems that it lists. */
#pragma once

#include <dm/base.h>

#include <libmount.h>

#define DM_MOUNTINFO "/proc/self/mountinfo"
#define DM_FSTYPE "fuse.devmemfs"
#define DM_RCLONE_FSTYPE "fuse.rclone"
/* Where Ubuntu, from 25.04, lists the places on which an ordinary user may mount. */
#define DM_FUSERMOUNT_PROFILE "/etc/apparmor.d/fusermount3"

#define DM_AUTO_MOUNT_TABLE DM_CLEANUP(dm_cleanup_mount_table)
#define DM_AUTO_MOUNT_ITER DM_CLEANUP(dm_cleanup_mount_iter)

static inline void dm_cleanup_mount_table(struct libmnt_table **table)
{
	mnt_unref_table(*table);
}

static inline void dm_cleanup_mount_iter(struct libmnt_iter **iter)
{
	mnt_free_iter(*iter);
}
