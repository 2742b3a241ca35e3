/* The user that a thread of root's daemon is to the store: the creator of a new inode, or the owner
 * of one that the store refuses to root, as NFS does with root_squash.
 *
 * The caller's rights have been checked before any of this, so no user gains by it. */
#include "posix.h"

#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* The thread lacks its caller's groups, so it keeps its capabilities and borrows only the ids. */
static void borrow_ids(struct posix_identity *saved, uid_t uid, gid_t gid)
{
	prctl(PR_SET_SECUREBITS, prctl(PR_GET_SECUREBITS) | SECBIT_NO_SETUID_FIXUP);
	gid = (gid_t)setfsgid(gid);
	uid = (uid_t)setfsuid(uid);
	if (saved->has_ids)
		return;
	saved->has_ids = true;
	saved->uid = uid;
	saved->gid = gid;
}

/* A server ignores capabilities. glibc's setgroups() would change every thread. */
static bool borrow_groups(struct posix_identity *saved, const gid_t *groups, size_t count)
{
	if (!saved->groups) {
		int most = getgroups(0, NULL);

		saved->groups = calloc((size_t)most + 1, sizeof(gid_t));
		if (!saved->groups)
			return false;
		saved->group_count = getgroups(most, saved->groups);
	}
	return !syscall(SYS_setgroups, count, groups);
}

struct posix_identity dm_posix_act_as(uid_t uid, gid_t gid)
{
	struct posix_identity saved = { 0 };

	if (geteuid() == 0 && (uid != 0 || gid != getegid()))
		borrow_ids(&saved, uid, gid);
	return saved;
}

void dm_posix_restore_identity(struct posix_identity *saved)
{
	if (saved->groups)
		syscall(SYS_setgroups, saved->group_count, saved->groups);
	free(saved->groups);
	if (!saved->has_ids)
		return;
	setfsuid(saved->uid);
	setfsgid(saved->gid);
}

bool dm_posix_join_group(struct posix_identity *saved, int directory)
{
	struct stat status;

	return saved->has_ids && !fstat(directory, &status) &&
	       borrow_groups(saved, &status.st_gid, 1);
}

bool dm_posix_act_as_owner(struct posix_identity *saved, const struct posix_at *inodes,
			   size_t count, size_t which)
{
	gid_t groups[MOST_OWNERS];
	size_t known = 0;
	struct stat owner = { 0 };

	if (geteuid() != 0)
		return false;
	for (size_t i = 0; i < count; i++) {
		struct stat status;

		if (fstatat(inodes[i].fd, inodes[i].name, &status,
			    AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW))
			continue;
		groups[known++] = status.st_gid;
		if (i == which)
			owner = status;
	}
	if (!owner.st_mode)
		return false;
	borrow_ids(saved, owner.st_uid, owner.st_gid);
	borrow_groups(saved, groups, known);
	return true;
}
