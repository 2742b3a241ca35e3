#include <dm/cgroup.h>
#include <dm/io.h>
#include <dm/mount_table.h>

/* Version 1 writes "no limit" as a number just below 2^63. */
#define LARGEST_LIMIT (UINT64_C(1) << 62)

/* Lines are "ID:CONTROLLERS:PATH". Version 2's has no controllers, and counts only if no hierarchy
 * of version 1 has the memory controller. The caller frees the path. */
static char *read_membership(const char *process, bool *is_version_1)
{
	DM_AUTO_FREE char *text = dm_read_text(AT_FDCWD, DM_TEXT("%s/cgroup", process));
	const char *found = NULL;

	for (char *lines = text; lines && !*is_version_1;) {
		char *rest = strsep(&lines, "\n");
		char *controllers;

		strsep(&rest, ":");
		controllers = strsep(&rest, ":");
		if (rest &&
		    (!*controllers || (*is_version_1 = mnt_match_options(controllers, "memory"))))
			found = rest;
	}
	return found ? strdup(found) : NULL;
}

/* In a container, the mount's root is often the container's own cgroup. */
static void try_mount(struct dm_cgroup *cgroup, struct libmnt_fs *mount, const char *path)
{
	const char *root = mnt_fs_get_root(mount), *point = mnt_fs_get_target(mount);
	size_t length;

	if (!root || !mnt_fs_match_fstype(mount, cgroup->is_version_1 ? "cgroup" : "cgroup2") ||
	    (cgroup->is_version_1 && !mnt_fs_match_options(mount, "memory")))
		return;
	length = strcmp(root, "/") != 0 ? strlen(root) : 0;
	if (strncmp(path, root, length) != 0 || (path[length] && path[length] != '/'))
		return;
	cgroup->top = strlen(point);
	cgroup->directory = dm_format("%s%s", point, path + length);
}

struct dm_cgroup dm_cgroup_find(const char *process)
{
	struct dm_cgroup cgroup = { 0 };
	DM_AUTO_FREE char *path = read_membership(process, &cgroup.is_version_1);
	DM_AUTO_MOUNT_ITER struct libmnt_iter *iter = mnt_new_iter(MNT_ITER_FORWARD);
	DM_AUTO_MOUNT_TABLE struct libmnt_table *table =
		mnt_new_table_from_file(DM_TEXT("%s/mountinfo", process));
	struct libmnt_fs *mount;

	while (path && !cgroup.directory && !mnt_table_next_fs(table, iter, &mount))
		try_mount(&cgroup, mount, path);
	return cgroup;
}

void dm_cgroup_free(struct dm_cgroup *cgroup)
{
	free(DM_TAKE(cgroup->directory));
}

static uint64_t read_limit(const char *directory, size_t length, const char *name, const char *key)
{
	return dm_read_number(AT_FDCWD, DM_TEXT("%.*s/%s", (int)length, directory, name), key,
			      DM_NO_LIMIT);
}

/* Past memory.high nobody is killed, but a process whose memory cannot be reclaimed crawls. */
static uint64_t limit_at(const struct dm_cgroup *cgroup, size_t length)
{
	if (cgroup->is_version_1)
		return read_limit(cgroup->directory, length, "memory.limit_in_bytes", "");
	return dm_min(read_limit(cgroup->directory, length, "memory.max", ""),
		      read_limit(cgroup->directory, length, "memory.high", ""));
}

uint64_t dm_cgroup_memory_limit(const struct dm_cgroup *cgroup)
{
	const char *directory = cgroup->directory;
	uint64_t limit = DM_NO_LIMIT;

	if (!directory)
		return limit;
	/* Version 1 also tells of the ancestors that lie above the mount. */
	if (cgroup->is_version_1)
		limit = read_limit(directory, strlen(directory), "memory.stat",
				   "hierarchical_memory_limit ");
	for (size_t length = cgroup->top; length <= strlen(directory); length++)
		if (!directory[length] || directory[length] == '/')
			limit = dm_min(limit, limit_at(cgroup, length));
	return limit < LARGEST_LIMIT ? limit : DM_NO_LIMIT;
}
