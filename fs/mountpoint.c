#include "mountpoint.h"

#include <dm/io.h>
#include <dm/mount_table.h>

#include <spawn.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <syslog.h>

#define UMOUNT_HELPER "/sbin/umount." DM_FSTYPE
#define UTAB_OPTION "x-devmemfs"
/* One request's worth, for faults in `copy` mappings. */
#define READ_AHEAD_KIB 1024

static bool run(const char *const *arguments)
{
	posix_spawn_file_actions_t actions;
	int status = -1;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
	if (!posix_spawnp(&child, arguments[0], &actions, NULL, (char *const *)arguments, environ))
		waitpid(child, &status, 0);
	posix_spawn_file_actions_destroy(&actions);
	return status == 0;
}

/* Whether the topmost mount on `real` is one of ours. */
static bool is_ours(const char *real)
{
	DM_AUTO_MOUNT_TABLE struct libmnt_table *table = mnt_new_table_from_file(DM_MOUNTINFO);
	struct libmnt_fs *mount = mnt_table_find_target(table, real, MNT_ITER_BACKWARD);

	return mount && mnt_fs_match_fstype(mount, DM_FSTYPE);
}

/* Unlike realpath(), this asks nothing of a filesystem that is mounted there, and may be dead. */
static int resolve(const char *path, char **real)
{
	DM_AUTO_FREE char *trimmed = strdup(path);
	DM_AUTO_CLOSE int fd = -1;
	char text[PATH_MAX];
	int length;

	if (!trimmed)
		return -ENOMEM;
	for (size_t end = strlen(trimmed); end > 1 && trimmed[end - 1] == '/'; end--)
		trimmed[end - 1] = '\0';
	fd = dm_sys(open(trimmed, O_PATH | O_CLOEXEC));
	length = fd < 0 ? fd : dm_sys(readlink(DM_FD_PATH(fd), text, sizeof(text)));
	if (length < 0)
		return length;
	*real = strndup(text, (size_t)length);
	return *real ? 0 : -ENOMEM;
}

int dm_mountpoint_prepare(const char *path, char **real, struct dm_error *error)
{
	struct statfs filesystem;
	struct stat status;
	int result = resolve(path, real);

	while (!result && is_ours(*real)) {
		if (!statfs(*real, &filesystem) || (errno != ENOTCONN && errno != ECONNABORTED))
			return dm_fail(error, EBUSY, "devmemfs is already mounted on %s", path);
		if (umount2(*real, MNT_DETACH | UMOUNT_NOFOLLOW) &&
		    !run((const char *[]){ "fusermount3", "-uz", "--", *real, NULL }))
			return dm_fail(error, EPERM, "cannot clear the dead mount on %s", path);
	}
	result = result ?: dm_sys(stat(*real, &status));
	if (!result && !S_ISDIR(status.st_mode))
		result = -ENOTDIR;
	/* fusermount3 insists on this, in words of its own. */
	if (!result && geteuid() != 0)
		result = dm_sys(access(*real, W_OK));
	return result ? dm_fail_call(error, result, "cannot mount on %s", path) : 0;
}

/* A daemon that ended by a signal has left a line that will do. */
static bool is_in_utab(const char *real)
{
	DM_AUTO_MOUNT_TABLE struct libmnt_table *table = mnt_new_table();
	struct libmnt_fs *mount = table && !mnt_table_parse_mtab(table, NULL)
					  ? mnt_table_find_target(table, real, MNT_ITER_BACKWARD)
					  : NULL;

	return mount && mnt_fs_match_options(mount, UTAB_OPTION);
}

/* umount(8) learns only "fuse" from the kernel, and so finds our helper only for a mount that is
 * also in utab, libmount's own table. */
void dm_mountpoint_register(const char *real, const char *source)
{
	struct libmnt_update *update;
	struct libmnt_fs *mount;

	if (geteuid() != 0 || access(UMOUNT_HELPER, X_OK) || is_in_utab(real))
		return;
	update = mnt_new_update();
	mount = mnt_new_fs();
	if (!update || !mount || mnt_fs_set_source(mount, source) ||
	    mnt_fs_set_target(mount, real) || mnt_fs_set_fstype(mount, DM_FSTYPE) ||
	    mnt_fs_set_options(mount, UTAB_OPTION) || mnt_update_set_fs(update, 0, NULL, mount) ||
	    mnt_update_table(update, NULL))
		dm_log(LOG_WARNING, "cannot add %s to utab, so umount may not commit it", real);
	mnt_unref_fs(mount);
	mnt_free_update(update);
}

void dm_mountpoint_raise_read_ahead(const char *real)
{
	struct stat status;

	if (geteuid() == 0 && !stat(real, &status))
		dm_write_number(DM_TEXT("/sys/class/bdi/%u:%u/read_ahead_kb", major(status.st_dev),
					minor(status.st_dev)),
				READ_AHEAD_KIB);
}
