/* What a store's filesystem can do. The probe is a file without a name, so nothing is left. */
#include "doctor.h"

#include "walk.h"

#include <dm/mount_table.h>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#define MOST_NAMES 200
#define PROBE_ATTRIBUTE "user.devmemctl"
#define ANONYMOUS_UID 65534

static const char *type_of(const struct statfs *filesystem)
{
	static const struct {
		uint32_t magic;
		const char *name;
	} types[] = {
		{ EXT4_SUPER_MAGIC, "ext4" },   { 0x58465342, "XFS" },
		{ BTRFS_SUPER_MAGIC, "Btrfs" }, { 0x2fc12fc1, "ZFS" },
		{ TMPFS_MAGIC, "tmpfs" },       { OVERLAYFS_SUPER_MAGIC, "overlayfs" },
		{ NFS_SUPER_MAGIC, "NFS" },     { 0x00c36400, "CephFS" },
		{ 0x0bd00bd0, "Lustre" },       { 0x65735546, "FUSE" },
		{ RAMFS_MAGIC, "ramfs" },
	};

	for (size_t i = 0; i < DM_COUNT(types); i++)
		if ((uint32_t)filesystem->f_type == types[i].magic)
			return types[i].name;
	return "another filesystem";
}

static void check_space(const char *path, const struct statfs *filesystem, bool readonly)
{
	uint64_t free_bytes = filesystem->f_bavail * (uint64_t)filesystem->f_bsize;
	bool full = !readonly && filesystem->f_bavail < filesystem->f_blocks / 50;

	finding(full ? WARNING : GOOD, "store",
		full ? "make room: what cannot be written back stays dirty" : NULL,
		"%s on %s, %s free", path, type_of(filesystem), DM_HUMAN(free_bytes));
	if ((uint32_t)filesystem->f_type == TMPFS_MAGIC ||
	    (uint32_t)filesystem->f_type == RAMFS_MAGIC)
		finding(WARNING, "durability", "put the store on a disk",
			"the store is itself in RAM, so a reboot empties it");
	if (!readonly && filesystem->f_flags & ST_RDONLY)
		finding(WARNING, "writing", "mount it with the readonly option",
			"its filesystem is read-only");
}

/* Any regular file near the top, for reading; or -1. */
static int open_sample(const char *path)
{
	AUTO_STRINGS struct strings names = { 0 };
	AUTO_STRINGS struct strings paths = { 0 };
	size_t budget = MOST_NAMES;

	strings_add(&paths, path);
	for (size_t i = 0; i < paths.count; i++) {
		struct stat status;
		int fd;

		if (i ? lstat(paths.items[i], &status) : stat(path, &status))
			continue;
		if (S_ISREG(status.st_mode) &&
		    (fd = open(paths.items[i], O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) >=
			    0)
			return fd;
		if (S_ISDIR(status.st_mode))
			list_names(paths.items[i], &budget, &names);
		for (size_t j = 0; j < names.count && paths.count < MOST_NAMES; j++) {
			DM_AUTO_FREE char *child = path_join(paths.items[i], names.items[j]);

			strings_add(&paths, child);
		}
		strings_free(&names);
	}
	return -1;
}

static void check_direct_io(int fd)
{
	if (fd < 0)
		finding(NOTE, "direct I/O", NULL, "not tried, for want of a file to try it on");
	else if (!fcntl(fd, F_SETFL, O_DIRECT))
		finding(GOOD, "direct I/O", NULL, "loads can bypass the host's page cache");
	else
		finding(NOTE, "direct I/O", NULL,
			"none, so loads go through the host's page cache");
}

/* Without a probe to write, an attribute that is merely missing shows that there can be some. */
static void check_attributes(const char *path, int probe)
{
	bool kept = probe < 0 ? getxattr(path, PROBE_ATTRIBUTE, NULL, 0) >= 0 || errno != EOPNOTSUPP
			      : !fsetxattr(probe, PROBE_ATTRIBUTE, "", 0, 0);

	if (kept)
		finding(GOOD, "attributes", NULL, "dtype, shape and users' own are kept");
	else
		finding(NOTE, "attributes", NULL,
			"none, so it cannot keep dtype, shape or users' own");
}

static void check_holes(int probe)
{
	if (!fallocate(probe, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4 * DM_KIB))
		finding(GOOD, "holes", NULL, "discarding gives the store's space back");
	else
		finding(NOTE, "holes", NULL, "cannot be punched, so they are written as zeros");
}

static void check_times(int directory)
{
	struct stat status;

	if (!fstat(directory, &status) && !status.st_ctim.tv_nsec && !status.st_mtim.tv_nsec)
		finding(NOTE, "times", "publish by rename",
			"whole seconds, it seems, so a quick change from outside can be missed");
}

/* Only root can tell: it is refused, or what it has made is nobody's. */
static void check_squashing(int directory)
{
	struct stat top, made;

	if (geteuid() != 0 || fstat(directory, &top))
		return;
	bool refused = faccessat(directory, ".", W_OK, 0) && errno == EACCES;

	if (refused && top.st_uid)
		finding(NOTE, "root", NULL,
			"squashed, so the daemon acts as each file's owner, and root itself cannot "
			"create files or give them away");
	else if (refused || (!top.st_uid && !fstatat(directory, ".devmemfs", &made, 0) &&
			     made.st_uid == ANONYMOUS_UID))
		finding(WARNING, "root",
			"give the store to a user, or export it with no_root_squash",
			"squashed, and the store is root's, so it keeps no checksums");
}

static void check_uploads(int directory)
{
	DM_AUTO_MOUNT_TABLE struct libmnt_table *table = mnt_new_table_from_file(DM_MOUNTINFO);
	struct libmnt_fs *mount;
	struct stat top;

	mount = fstat(directory, &top) ? NULL
				       : mnt_table_find_devno(table, top.st_dev, MNT_ITER_BACKWARD);
	if (mount && mnt_fs_match_fstype(mount, DM_RCLONE_FSTYPE))
		finding(WARNING, "durability", "wait for rclone's uploads, or mount with readonly",
			"what is committed is in rclone's cache, and not in the bucket until the "
			"file has been closed and uploaded");
}

void check_store(const char *path, bool readonly)
{
	DM_AUTO_CLOSE int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	DM_AUTO_CLOSE int probe = -1;
	DM_AUTO_CLOSE int sample = -1;
	struct statfs filesystem;

	/* The daemon may well see what we cannot, as from a container. */
	if (directory < 0 || fstatfs(directory, &filesystem)) {
		finding(WARNING, "store", NULL, "%s cannot be looked at from here: %m", path);
		return;
	}
	check_space(path, &filesystem, readonly);
	if (!readonly) {
		check_squashing(directory);
		check_uploads(directory);
		probe = openat(directory, ".", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	}
	if (probe < 0)
		sample = open_sample(path);
	check_direct_io(probe < 0 ? sample : probe);
	check_attributes(path, probe);
	check_times(directory);
	if (probe >= 0)
		check_holes(probe);
}
