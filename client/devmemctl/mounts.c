#include "mounts.h"

#include <devmemfs.h>
#include <dm/mount_table.h>

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#ifndef FUSE_SUPER_MAGIC
#define FUSE_SUPER_MAGIC 0x65735546
#endif

struct mount {
	dev_t filesystem;
	const char *root; /* the part of the filesystem that it shows */
	const char *point;
};

static struct libmnt_table *table; /* owns the strings of `mounts` */
static struct mount *mounts;
static size_t mount_count;

static void learn_mounts(void)
{
	DM_AUTO_MOUNT_ITER struct libmnt_iter *iter = NULL;
	struct libmnt_fs *entry;

	if (table)
		return;
	table = mnt_new_table_from_file(DM_MOUNTINFO);
	iter = must(mnt_new_iter(MNT_ITER_FORWARD));
	while (!mnt_table_next_fs(table, iter, &entry))
		if (mnt_fs_match_fstype(entry, DM_FSTYPE))
			*APPEND(mounts, mount_count) =
				(struct mount){ mnt_fs_get_devno(entry), mnt_fs_get_root(entry),
						mnt_fs_get_target(entry) };
}

void forget_mounts(void)
{
	mnt_unref_table(DM_TAKE(table));
	free(DM_TAKE(mounts));
	mount_count = 0;
}

static bool has_attribute(const char *path, const char *name)
{
	return getxattr(path, name, NULL, 0) >= 0;
}

static int check_file(const char *path)
{
	DM_AUTO_FREE char *real = NULL;
	DM_AUTO_FREE char *inner = NULL;

	if (has_attribute(path, "user.devmem.kind"))
		return 0;
	if (errno != ENODATA && errno != EOPNOTSUPP)
		return -errno;
	real = realpath(path, NULL);
	inner = real ? inner_path(real) : NULL;
	return inner ? -ENODATA : -ENOTTY;
}

int place_of(const char *path, enum place *place)
{
	DM_AUTO_CLOSE int directory = -1;
	struct statfs filesystem;
	struct stat status;
	int result;

	if (statfs(path, &filesystem) || stat(path, &status))
		return -errno;
	if (filesystem.f_type != FUSE_SUPER_MAGIC)
		return -ENOTTY;
	*place = PLACE_FILE;
	if (!S_ISDIR(status.st_mode))
		return check_file(path);
	directory = dm_sys(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	result = directory < 0 ? directory : devmemfs_command(directory, "", NULL);
	if (!result)
		*place = has_attribute(path, "user.devmem.bank")   ? PLACE_DIRECTORY
			 : has_attribute(path, "user.devmem.info") ? PLACE_DEVICE
								   : PLACE_TOP;
	return result;
}

int list_devices(const char *top, struct strings *paths)
{
	DIR *directory = opendir(top);

	if (!directory)
		return -errno;
	for (const struct dirent *entry; (entry = readdir(directory));) {
		DM_AUTO_FREE char *path = path_join(top, entry->d_name);

		if (entry->d_name[0] != '.')
			strings_add(paths, path);
	}
	closedir(directory);
	return 0;
}

/* Not if something else has since been mounted over it. */
static bool is_visible(const struct mount *mount)
{
	struct stat status;

	if (stat(mount->point, &status))
		return errno == ENOTCONN || errno == ECONNABORTED;
	return status.st_dev == mount->filesystem;
}

static bool is_wanted(const struct mount *mount, const char *root)
{
	return path_under(mount->point, root) && is_visible(mount);
}

/* Whether a mount of more, or an earlier one of the same, shows it all. */
static bool is_repeat(const struct mount *mount, const char *root)
{
	for (const struct mount *other = mounts; other < mounts + mount_count; other++) {
		const char *rest = path_under(mount->root, other->root);

		if (other->filesystem == mount->filesystem && rest && (*rest || other < mount) &&
		    is_wanted(other, root))
			return true;
	}
	return false;
}

void find_devices(struct strings *paths)
{
	const char *limit = getenv("DEVMEMCTL_ROOT");
	DM_AUTO_FREE char *real = limit && *limit ? realpath(limit, NULL) : NULL;
	const char *root = real ?: limit && *limit ? limit : "/";

	learn_mounts();
	for (const struct mount *mount = mounts; mount < mounts + mount_count; mount++)
		if (is_wanted(mount, root) && !is_repeat(mount, root) &&
		    (strcmp(mount->root, "/") != 0 || list_devices(mount->point, paths)))
			strings_add(paths, mount->point);
}

static const struct mount *mount_of(const char *real)
{
	const struct mount *best = NULL;
	struct stat status;

	learn_mounts();
	if (stat(real, &status))
		return NULL;
	for (const struct mount *mount = mounts; mount < mounts + mount_count; mount++)
		if (mount->filesystem == status.st_dev && path_under(real, mount->point) &&
		    (!best || strlen(mount->point) >= strlen(best->point)))
			best = mount;
	return best;
}

/* `path`, which is under `from`, as it is under `to`. */
static char *moved(const char *path, const char *from, const char *to)
{
	const char *rest = path_under(path, from);

	return *rest ? path_join(to, rest + 1) : must(strdup(to));
}

char *inner_path(const char *real)
{
	const struct mount *mount = mount_of(real);

	return mount ? moved(real, mount->point, mount->root) : NULL;
}

char *device_directory(const char *real)
{
	const struct mount *own = mount_of(real);
	DM_AUTO_FREE char *device = inner_path(real);

	if (!own || !device || !device[1])
		return NULL;
	device[1 + strcspn(device + 1, "/")] = '\0';
	if (path_under(device, own->root))
		return moved(device, own->root, own->point);
	for (const struct mount *mount = mounts; mount < mounts + mount_count; mount++)
		if (mount->filesystem == own->filesystem && path_under(device, mount->root) &&
		    is_visible(mount))
			return moved(device, mount->root, mount->point);
	return NULL;
}

char *widest_directory(const char *real)
{
	const struct mount *mount = mount_of(real);

	return mount ? device_directory(real) ?: must(strdup(mount->point)) : NULL;
}
