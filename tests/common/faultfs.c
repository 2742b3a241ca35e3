/* faultfs DISK FAULTS MOUNTPOINT: shows the directory DISK, as a store that misbehaves on demand.
 *
 * A file named EFFECT-OPERATION in the directory FAULTS turns a fault on. OPERATION is `read`,
 * `write`, `sync`, `close` (of a file that is open for writing) or `remove` (unlink and rename).
 * EFFECT is `fail` (EIO), `stale` (ESTALE), `late` (5 ms each), `slow` (32 MiB/s in all) or `hold`
 * (create FAULTS/waiting, and wait until the fault is removed). Files under .devmemfs are spared,
 * except by `fail-sums`.
 *
 * It never has extended attributes. Other files in FAULTS give it more of the ways of network
 * filesystems:
 *
 *   no-direct, no-fallocate, no-links, no-flags (of rename), no-dirsync    it refuses these
 *   coarse-times    whole seconds
 *   old-times       times stand still until the second read, as in a cache that has yet to lapse
 *   late-times      fsync and close set the modification time, if anything was written
 *
 * These count only at the start:
 *
 *   no-locks        record locks give ENOLCK
 *   no-numbers      an inode's number lasts only while the kernel remembers it
 *   page-cache      reads go through the kernel's cache and read-ahead */
#include <dirent.h>
#include <fcntl.h>
#include <fuse.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "dm/base.h"

#define SLOW_BYTES_PER_MICROSECOND 32
#define LATE_MS 5

static int disk, faults;
static atomic_bool written[1 << 16]; /* by descriptor */
static atomic_uint reads;

static const char *relative(const char *path)
{
	return path[1] ? path + 1 : ".";
}

static bool is_on(const char *effect, const char *operation)
{
	char name[32];

	snprintf(name, sizeof(name), "%s-%s", effect, operation);
	return faccessat(faults, name, F_OK, 0) == 0;
}

static int misbehave(const char *path, const char *operation, size_t size)
{
	static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

	if (path && strstr(path, "/.devmemfs"))
		return is_on("fail", "sums") ? -EIO : 0;
	if (is_on("hold", operation))
		mknodat(faults, "waiting", S_IFREG | 0644, 0);
	while (is_on("hold", operation))
		usleep(5000);
	if (is_on("slow", operation)) {
		DM_LOCK(&one_at_a_time);
		usleep(size / SLOW_BYTES_PER_MICROSECOND);
	}
	if (is_on("late", operation))
		dm_sleep_ms(LATE_MS);
	return is_on("fail", operation) ? -EIO : is_on("stale", operation) ? -ESTALE : 0;
}

static void *on_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
	config->use_ino = !is_on("no", "numbers");
	config->direct_io = !is_on("page", "cache");
	config->entry_timeout = config->attr_timeout = config->negative_timeout = 0;
	return NULL;
}

static int on_getattr(const char *path, struct stat *status, struct fuse_file_info *file)
{
	int result = dm_sys(file ? fstat((int)file->fh, status)
				 : fstatat(disk, relative(path), status, AT_SYMLINK_NOFOLLOW));

	if (reads < 2 && is_on("old", "times"))
		status->st_mtim = status->st_ctim = (struct timespec){ 1, 1 };
	if (is_on("coarse", "times"))
		status->st_atim.tv_nsec = status->st_mtim.tv_nsec = status->st_ctim.tv_nsec = 0;
	return result;
}

static int on_readdir(const char *path, void *buffer, fuse_fill_dir_t fill, off_t offset,
		      struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
	struct dirent **entries;
	int count = scandirat(disk, relative(path), &entries, NULL, NULL);

	if (count < 0)
		return -errno;
	for (int i = 0; i < count; i++) {
		struct stat status = { .st_ino = entries[i]->d_ino,
				       .st_mode = DTTOIF(entries[i]->d_type) };

		fill(buffer, entries[i]->d_name, &status, 0, 0);
		free(entries[i]);
	}
	free(entries);
	return 0;
}

static int on_create(const char *path, mode_t mode, struct fuse_file_info *file)
{
	int fd = openat(disk, relative(path), file->flags & ~O_DIRECT, mode);

	file->fh = fd;
	return fd < 0 ? -errno : 0;
}

static int on_open(const char *path, struct fuse_file_info *file)
{
	return file->flags & O_DIRECT && is_on("no", "direct") ? -EINVAL : on_create(path, 0, file);
}

static int set_late_times(struct fuse_file_info *file)
{
	if (atomic_exchange(&written[file->fh % DM_COUNT(written)], false) &&
	    is_on("late", "times"))
		return dm_sys(futimens((int)file->fh, NULL));
	return 0;
}

static int on_flush(const char *path, struct fuse_file_info *file)
{
	bool writes = (fcntl((int)file->fh, F_GETFL) & O_ACCMODE) != O_RDONLY;

	return (writes ? misbehave(path, "close", 0) : 0) ?: set_late_times(file);
}

static int on_release(const char *path, struct fuse_file_info *file)
{
	return dm_sys(close((int)file->fh));
}

static int on_read(const char *path, char *data, size_t size, off_t offset,
		   struct fuse_file_info *file)
{
	reads++;
	return misbehave(path, "read", size) ?: dm_sys(pread((int)file->fh, data, size, offset));
}

static int on_write(const char *path, const char *data, size_t size, off_t offset,
		    struct fuse_file_info *file)
{
	written[file->fh % DM_COUNT(written)] = true;
	return misbehave(path, "write", size) ?: dm_sys(pwrite((int)file->fh, data, size, offset));
}

static int on_fsync(const char *path, int data_only, struct fuse_file_info *file)
{
	return misbehave(path, "sync", 0) ?: set_late_times(file);
}

static int on_fsyncdir(const char *path, int data_only, struct fuse_file_info *file)
{
	return is_on("no", "dirsync") ? -EINVAL : 0;
}

static int on_lock(const char *path, struct fuse_file_info *file, int command, struct flock *lock)
{
	return lock->l_type == F_UNLCK ? 0 : -ENOLCK;
}

static int on_truncate(const char *path, off_t size, struct fuse_file_info *file)
{
	DM_AUTO_CLOSE int fd = file ? dup((int)file->fh) : openat(disk, relative(path), O_WRONLY);

	return dm_sys(fd < 0 ? -1 : ftruncate(fd, size));
}

static int on_fallocate(const char *path, int mode, off_t offset, off_t length,
			struct fuse_file_info *file)
{
	if (is_on("no", "fallocate"))
		return -EOPNOTSUPP;
	return dm_sys(fallocate((int)file->fh, mode, offset, length));
}

static int on_mkdir(const char *path, mode_t mode)
{
	return dm_sys(mkdirat(disk, relative(path), mode));
}

static int on_link(const char *from, const char *to)
{
	if (is_on("no", "links"))
		return -EPERM;
	return dm_sys(linkat(disk, relative(from), disk, relative(to), 0));
}

static int on_symlink(const char *target, const char *path)
{
	return dm_sys(symlinkat(target, disk, relative(path)));
}

static int on_readlink(const char *path, char *target, size_t size)
{
	memset(target, 0, size);
	return readlinkat(disk, relative(path), target, size - 1) < 0 ? -errno : 0;
}

static int on_unlink(const char *path)
{
	return misbehave(path, "remove", 0) ?: dm_sys(unlinkat(disk, relative(path), 0));
}

static int on_rmdir(const char *path)
{
	return dm_sys(unlinkat(disk, relative(path), AT_REMOVEDIR));
}

static int on_rename(const char *from, const char *to, unsigned int flags)
{
	if (flags && is_on("no", "flags"))
		return -EINVAL;
	return misbehave(to, "remove", 0)
		       ?: dm_sys(renameat2(disk, relative(from), disk, relative(to), flags));
}

static int on_chmod(const char *path, mode_t mode, struct fuse_file_info *file)
{
	return dm_sys(fchmodat(disk, relative(path), mode, 0));
}

static int on_chown(const char *path, uid_t uid, gid_t gid, struct fuse_file_info *file)
{
	return dm_sys(fchownat(disk, relative(path), uid, gid, AT_SYMLINK_NOFOLLOW));
}

static int on_utimens(const char *path, const struct timespec times[2], struct fuse_file_info *file)
{
	return dm_sys(utimensat(disk, relative(path), times, AT_SYMLINK_NOFOLLOW));
}

static int on_statfs(const char *path, struct statvfs *status)
{
	return dm_sys(fstatvfs(disk, status));
}

static struct fuse_operations operations = {
	.init = on_init,
	.getattr = on_getattr,
	.readdir = on_readdir,
	.create = on_create,
	.open = on_open,
	.release = on_release,
	.read = on_read,
	.write = on_write,
	.flush = on_flush,
	.fsync = on_fsync,
	.fsyncdir = on_fsyncdir,
	.truncate = on_truncate,
	.fallocate = on_fallocate,
	.mkdir = on_mkdir,
	.link = on_link,
	.symlink = on_symlink,
	.readlink = on_readlink,
	.unlink = on_unlink,
	.rmdir = on_rmdir,
	.rename = on_rename,
	.chmod = on_chmod,
	.chown = on_chown,
	.utimens = on_utimens,
	.statfs = on_statfs,
};

int main(int argc, char **argv)
{
	if (argc != 4) {
		fputs("usage: faultfs DISK FAULTS MOUNTPOINT\n", stderr);
		return 2;
	}
	disk = open(argv[1], O_RDONLY | O_DIRECTORY);
	faults = open(argv[2], O_RDONLY | O_DIRECTORY);
	if (disk < 0 || faults < 0) {
		perror("faultfs");
		return 1;
	}
	if (is_on("no", "locks"))
		operations.lock = on_lock;

	/* Held requests must not use up libfuse's ten threads. */
	char *arguments[] = { argv[0], argv[3], "-f", "-omax_threads=256" };
	int count = fuse_version() >= 312 ? 4 : 3;

	return fuse_main(count, arguments, &operations, NULL);
}
