/* What a network or FUSE filesystem needs that a local one does not. */
#include "posix.h"

#include <dm/mount_table.h>

#include <linux/magic.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#define BCACHEFS_MAGIC 0xca451a4e
#define ZFS_MAGIC 0x2fc12fc1
#define RETRY_MS 25

bool dm_posix_is_remote(int root)
{
	static const uint32_t local[] = {
		BCACHEFS_MAGIC,        BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC,
		F2FS_SUPER_MAGIC,      RAMFS_MAGIC,       TMPFS_MAGIC,
		OVERLAYFS_SUPER_MAGIC, XFS_SUPER_MAGIC,   ZFS_MAGIC,
	};
	struct statfs filesystem;

	if (fstatfs(root, &filesystem))
		return true;
	for (size_t i = 0; i < DM_COUNT(local); i++)
		if ((uint32_t)filesystem.f_type == local[i])
			return false;
	return true;
}

bool dm_posix_is_object_store(dev_t device)
{
	DM_AUTO_MOUNT_TABLE struct libmnt_table *table = mnt_new_table_from_file(DM_MOUNTINFO);
	struct libmnt_fs *mount = mnt_table_find_devno(table, device, MNT_ITER_BACKWARD);

	return mount && mnt_fs_match_fstype(mount, DM_RCLONE_FSTYPE);
}

static struct timespec time_from(struct statx_timestamp time)
{
	return (struct timespec){ time.tv_sec, time.tv_nsec };
}

int dm_posix_examine(const struct posix_store *store, int fd, const char *name, struct stat *status)
{
	const int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW;
	struct statx fresh;
	int result;

	dm_assert_may_wait();
	if (!store->remote)
		return AS_OWNER(fd, *name ? fstatat(fd, name, status, flags) : fstat(fd, status));
	result = AS_OWNER(fd,
			  statx(fd, name, flags | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &fresh));
	if (result)
		return result == -ENOENT && !*name ? -ESTALE : result;
	*status = (struct stat){ .st_dev = makedev(fresh.stx_dev_major, fresh.stx_dev_minor),
				 .st_ino = fresh.stx_ino,
				 .st_mode = fresh.stx_mode,
				 .st_nlink = fresh.stx_nlink,
				 .st_uid = fresh.stx_uid,
				 .st_gid = fresh.stx_gid,
				 .st_rdev = makedev(fresh.stx_rdev_major, fresh.stx_rdev_minor),
				 .st_size = (off_t)fresh.stx_size,
				 .st_blocks = (blkcnt_t)fresh.stx_blocks,
				 .st_atim = time_from(fresh.stx_atime),
				 .st_mtim = time_from(fresh.stx_mtime),
				 .st_ctim = time_from(fresh.stx_ctime) };
	return 0;
}

bool dm_posix_lags(const struct posix_store *store, uint64_t *since_ms)
{
	if (!store->remote)
		return false;
	*since_ms = *since_ms ?: dm_clock_ms();
	if (dm_clock_ms() - *since_ms > store->base.lag_ms)
		return false;
	dm_sleep_ms(RETRY_MS);
	return true;
}

int dm_posix_sync_directory(int fd)
{
	return fsync(fd) && errno != EINVAL && errno != EOPNOTSUPP ? -errno : 0;
}
