/* Reaching an inode by its route from the root, and creating one as its user. */
#include "posix.h"

#include <limits.h>
#include <linux/openat2.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static int open_beneath(int directory, const char *route, int flags)
{
	struct open_how how = { .flags = (unsigned)flags | O_NOFOLLOW | O_CLOEXEC,
				.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };

	return dm_sys(syscall(SYS_openat2, directory, route, &how, sizeof(how)));
}

int dm_posix_open_route(struct posix_store *store, const char *route, int flags)
{
	DM_AUTO_CLOSE int reached = -1;

	dm_assert_may_wait();
	/* A tree may be deeper than one path can be long. */
	for (const char *end = route + strlen(route); end - route >= PATH_MAX;) {
		size_t length = (size_t)((const char *)memrchr(route, '/', PATH_MAX) - route);
		DM_AUTO_FREE char *part = strndup(route, length);
		DM_AUTO_CLOSE int before = dm_take_fd(&reached);

		if (!part)
			return -ENOMEM;
		reached =
			open_beneath(before < 0 ? store->root : before, part, O_PATH | O_DIRECTORY);
		if (reached < 0)
			return reached;
		route += length + 1;
	}
	return open_beneath(reached < 0 ? store->root : reached, route, flags);
}

/* A name that has just been replaced from another machine gives -ESTALE for a while. */
static int open_current(struct posix_store *store, const char *route, int flags)
{
	uint64_t since_ms = 0;
	int fd;

	do
		fd = dm_posix_open_route(store, route, flags);
	while (fd == -ESTALE && dm_posix_lags(store, &since_ms));
	return fd;
}

int dm_posix_reach_locked(struct posix_store *store, void *owner, int flags)
{
	const struct dm_store_upcalls *upcalls = store->base.config.upcalls;

	for (unsigned which = 0;; which++) {
		DM_AUTO_FREE char *route = NULL;
		int result = upcalls->route(owner, which, &route);
		DM_AUTO_CLOSE int fd = result ?: open_current(store, route, flags);
		struct stat status;

		if (result == -ENOENT)
			return -ESTALE;
		if (fd == -ESTALE || fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP)
			continue;
		if (fd < 0 || fstat(fd, &status))
			return fd < 0 ? fd : -errno;
		if (upcalls->matches(owner, &status))
			return dm_take_fd(&fd);
	}
}

int dm_posix_reach(struct posix_store *store, void *owner, int flags)
{
	DM_LOCK_SHARED(&store->base.paths);
	return dm_posix_reach_locked(store, owner, flags);
}

bool dm_posix_act_as(uid_t uid, gid_t gid)
{
	if (geteuid() != 0 || (uid == 0 && gid == getegid()))
		return false;
	/* Permission was checked with the caller's groups, which this thread does not have: it
	 * keeps its capabilities and lends only the ids. */
	prctl(PR_SET_SECUREBITS, prctl(PR_GET_SECUREBITS) | SECBIT_NO_SETUID_FIXUP);
	setfsgid(gid);
	setfsuid(uid);
	return true;
}

void dm_posix_act_as_self(const bool *acting)
{
	if (!*acting)
		return;
	setfsuid(geteuid());
	setfsgid(getegid());
}
