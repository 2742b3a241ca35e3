#include "writer.h"

#include <dm/io.h>

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define MOST_CONFLICTS 100000

static bool contains(const char *outer, const char *inner)
{
	size_t length = strcmp(outer, "/") != 0 ? strlen(outer) : 0;

	return !strncmp(outer, inner, length) && (!inner[length] || inner[length] == '/');
}

static struct dm_store *new_store(int root, dev_t filesystem, bool readonly)
{
	struct dm_store *store = calloc(1, sizeof(*store));

	if (!store)
		return NULL;
	store->root = root;
	store->filesystem = filesystem;
	store->readonly = readonly;
	store->remote = dm_store_is_remote(root);
	dm_rwlock_init(&store->paths);
	for (size_t i = 0; i < DM_COUNT(store->names); i++)
		pthread_mutex_init(&store->names[i], NULL);
	return store;
}

int dm_store_open(const char *path, bool readonly, const char *mountpoint, struct dm_store **opened,
		  struct dm_error *error)
{
	DM_AUTO_CLOSE int root = dm_sys(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	DM_AUTO_FREE char *real = realpath(path, NULL);
	struct dm_store *store;
	struct stat status;
	int result = root < 0 ? root : dm_sys(fstat(root, &status));

	if (result || !real)
		return dm_fail_call(error, result ?: -ENOMEM, "cannot open the store %s", path);
	if (contains(mountpoint, real))
		return dm_fail(error, EINVAL, "the store %s is inside the mount point", path);
	if (contains(real, mountpoint))
		return dm_fail(error, EINVAL, "the mount point is inside the store %s", path);
	store = new_store(root, status.st_dev, readonly);
	if (!store)
		return -ENOMEM;
	dm_take_fd(&root);
	result = dm_store_take_turn(store, path, error);
	if (result)
		dm_store_close(store);
	else
		*opened = store;
	return result;
}

void dm_store_close(struct dm_store *store)
{
	if (!store)
		return;
	dm_store_end_turn(store);
	close(store->root);
	free(store);
}

int dm_store_sync_directory(int fd)
{
	return fsync(fd) && errno != EINVAL && errno != EOPNOTSUPP ? -errno : 0;
}

static int open_beneath(int directory, const char *route, int flags)
{
	struct open_how how = { .flags = (unsigned)flags | O_NOFOLLOW | O_CLOEXEC,
				.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };

	return dm_sys(syscall(SYS_openat2, directory, route, &how, sizeof(how)));
}

int dm_store_open_route(struct dm_store *store, const char *route, int flags)
{
	DM_AUTO_CLOSE int reached = -1;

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

bool dm_store_is_node(struct dm_node *node, const struct stat *status)
{
	if ((status->st_mode & S_IFMT) != node->type)
		return false;
	if (status->st_ino == node->key.number && status->st_dev == node->key.device)
		return true;
	if (!S_ISDIR(node->type))
		return false;
	DM_LOCK(&node->lock);
	return (status->st_mode & ALLPERMS) == node->mode && status->st_uid == node->uid &&
	       status->st_gid == node->gid;
}

/* A name that has just been replaced from another machine gives -ESTALE for a while. */
static int open_current(struct dm_store *store, const char *route, int flags)
{
	uint64_t since_ms = 0;
	int fd;

	do
		fd = dm_store_open_route(store, route, flags);
	while (fd == -ESTALE && dm_store_lags(store, &since_ms));
	return fd;
}

static int reach(struct dm_node *node, int flags)
{
	for (unsigned which = 0;; which++) {
		DM_AUTO_FREE char *route = NULL;
		int result = dm_node_route(node, which, &route);
		DM_AUTO_CLOSE int fd = result ?: open_current(node->tree->store, route, flags);
		struct stat status;

		if (result == -ENOENT)
			return -ESTALE;
		if (fd == -ESTALE || fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP)
			continue;
		if (fd < 0 || fstat(fd, &status))
			return fd < 0 ? fd : -errno;
		if (dm_store_is_node(node, &status))
			return dm_take_fd(&fd);
	}
}

int dm_store_reach_locked(struct dm_node *node)
{
	return reach(node, O_PATH);
}

int dm_store_reach(struct dm_node *node)
{
	DM_LOCK_SHARED(&node->tree->store->paths);
	return reach(node, O_PATH);
}

int dm_store_open_node(struct dm_node *node)
{
	DM_LOCK_SHARED(&node->tree->store->paths);
	return reach(node, DM_OPEN_WARILY);
}

int dm_store_force_open(int fd, int flags)
{
	struct stat status;
	int opened;

	if (fstat(fd, &status) || chmod(DM_FD_PATH(fd), status.st_mode | S_IRUSR | S_IWUSR))
		return -EACCES;
	opened = dm_sys(open(DM_FD_PATH(fd), flags | O_CLOEXEC));
	chmod(DM_FD_PATH(fd), status.st_mode & ALLPERMS);
	return opened;
}

bool dm_store_act_as(uid_t uid, gid_t gid)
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

void dm_store_act_as_self(const bool *acting)
{
	if (!*acting)
		return;
	setfsuid(geteuid());
	setfsgid(getegid());
}

static int create_numbered(int directory, const char *base, char *name, size_t size)
{
	int fd = -EEXIST;

	for (unsigned n = 1; fd == -EEXIST && n <= MOST_CONFLICTS; n++) {
		snprintf(name, size, "%.*s.conflict-%u", NAME_MAX - 16, base, n);
		fd = dm_sys(openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	}
	return fd;
}

int dm_store_create_conflict(struct dm_node *node, char *name, size_t size)
{
	DM_AUTO_NODE struct dm_node *parent = dm_node_parent(node);
	DM_AUTO_FREE char *path = dm_node_path(node);
	DM_AUTO_CLOSE int place = parent ? dm_store_reach(parent) : -ESTALE;
	DM_AUTO_CLOSE int directory = -1;
	DM_AUTO_CLOSE int fd = -1;

	if (!path)
		return -ENOMEM;
	/* If its directory has gone too, the top of the store will do. */
	directory = dm_sys(openat(place < 0 ? node->tree->store->root : place, ".",
				  O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	if (directory < 0)
		return directory;
	pthread_mutex_lock(&node->lock);
	DM_CREATE_AS(node->uid, node->gid);
	pthread_mutex_unlock(&node->lock);
	fd = create_numbered(directory, basename(path), name, size);
	if (fd < 0)
		return fd;
	return dm_store_sync_directory(directory) ?: dm_take_fd(&fd);
}

void dm_store_show_identity(struct dm_node *node, const struct stat *status)
{
	node->mode = status->st_mode & ALLPERMS;
	node->uid = status->st_uid;
	node->gid = status->st_gid;
	node->nlink = (uint32_t)dm_min(status->st_nlink, UINT32_MAX);
}
