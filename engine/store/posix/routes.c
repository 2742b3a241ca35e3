/* Reaching an inode by its route from the root. */
#include "posix.h"

#include <libgen.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

/* An O_PATH descriptor, through directories that root may not search. */
static int locate(const char *path)
{
	int fd = dm_sys(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
	DM_AUTO_FREE char *copy = fd == -EACCES ? strdup(path) : NULL;
	const char *above = copy ? dirname(copy) : path;
	DM_AUTO_CLOSE int parent = strlen(above) < strlen(path) ? locate(above) : -1;

	if (parent < 0)
		return fd;
	strcpy(copy, path);
	return AS_OWNER(parent, openat(parent, basename(copy), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

int dm_posix_open_root(const char *path)
{
	DM_AUTO_CLOSE int fd = locate(path);

	return fd < 0 ? fd : AS_OWNER(fd, openat(fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

static int open_at_once(int directory, const char *route, int flags)
{
	struct open_how how = { .flags = (unsigned)flags | O_NOFOLLOW | O_CLOEXEC,
				.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };

	return dm_sys(syscall(SYS_openat2, directory, route, &how, sizeof(how)));
}

/* For a route that no one user may follow to its end. */
static int open_by_steps(int directory, const char *route, int flags)
{
	DM_AUTO_FREE char *names = strdup(route);
	DM_AUTO_CLOSE int reached = -1;

	if (!names)
		return -ENOMEM;
	for (char *rest = names; rest && directory >= 0; directory = reached) {
		DM_AUTO_CLOSE int before = dm_take_fd(&reached);
		const char *name = strsep(&rest, "/");

		reached = AS_OWNERS(
			open_at_once(directory, name, rest ? O_PATH | O_DIRECTORY : flags),
			{ directory, "" }, { directory, name });
	}
	return dm_take_fd(&reached);
}

static int open_beneath(int directory, const char *route, int flags)
{
	int fd = AS_OWNERS(open_at_once(directory, route, flags), { directory, "" });

	return fd == -EACCES && geteuid() == 0 ? open_by_steps(directory, route, flags) : fd;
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

int dm_posix_reach_locked(struct posix_store *store, struct dm_node *owner, int flags)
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

int dm_posix_reach(struct posix_store *store, struct dm_node *owner, int flags)
{
	DM_LOCK_SHARED(&store->base.paths);
	return dm_posix_reach_locked(store, owner, flags);
}
