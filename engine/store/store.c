#include <dm/io.h>
#include <dm/store.h>

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <linux/securebits.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* How long a daemon may take to notice that it has been unmounted. */
#define NOTICE_MS 2000
#define RETRY_MS 10
#define MOST_CONFLICTS 100000

static bool contains(const char *outer, const char *inner)
{
	size_t length = strcmp(outer, "/") != 0 ? strlen(outer) : 0;

	return !strncmp(outer, inner, length) && (!inner[length] || inner[length] == '/');
}

/* The writer has flock() on the root, and adds a record lock once it is on its way out. */
static bool writer_is_leaving(int root)
{
	struct flock lock = { .l_type = F_WRLCK, .l_len = 1 };

	return !fcntl(root, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

void dm_store_announce_leaving(struct dm_store *store)
{
	struct flock lock = { .l_type = F_RDLCK, .l_len = 1 };

	if (!store->readonly)
		fcntl(store->root, F_OFD_SETLK, &lock);
}

static int take_turn(int root, bool readonly)
{
	for (uint64_t since = dm_clock_ms();; dm_sleep_ms(RETRY_MS)) {
		if (writer_is_leaving(root))
			since = dm_clock_ms();
		else if (readonly || !flock(root, LOCK_EX | LOCK_NB))
			return 0;
		else if (errno != EWOULDBLOCK || dm_clock_ms() - since > NOTICE_MS)
			return -errno;
	}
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
	result = take_turn(root, readonly);
	if (result == -EWOULDBLOCK)
		return dm_fail(error, EBUSY,
			       "the store %s is in use: one device may write it, and others need "
			       "the option readonly",
			       path);
	if (result)
		return dm_fail_call(error, result, "cannot lock the store %s", path);
	store = calloc(1, sizeof(*store));
	if (!store)
		return -ENOMEM;
	store->root = dm_take_fd(&root);
	store->filesystem = status.st_dev;
	store->readonly = readonly;
	dm_rwlock_init(&store->paths);
	for (size_t i = 0; i < DM_COUNT(store->names); i++)
		pthread_mutex_init(&store->names[i], NULL);
	*opened = store;
	return 0;
}

void dm_store_close(struct dm_store *store)
{
	if (store)
		close(store->root);
	free(store);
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

int dm_store_reach_locked(struct dm_node *node)
{
	for (unsigned which = 0;; which++) {
		DM_AUTO_FREE char *route = NULL;
		int result = dm_node_route(node, which, &route);
		DM_AUTO_CLOSE int fd =
			result ?: dm_store_open_route(node->tree->store, route, O_PATH);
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

int dm_store_reach(struct dm_node *node)
{
	DM_LOCK_SHARED(&node->tree->store->paths);
	return dm_store_reach_locked(node);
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

static int create_numbered(int directory, const char *base, mode_t mode, char *name, size_t size)
{
	int fd = -EEXIST;

	for (unsigned n = 1; fd == -EEXIST && n <= MOST_CONFLICTS; n++) {
		snprintf(name, size, "%.*s.conflict-%u", NAME_MAX - 16, base, n);
		fd = dm_sys(openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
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
	mode_t mode;

	if (!path)
		return -ENOMEM;
	/* If its directory has gone too, the top of the store will do. */
	directory = dm_sys(openat(place < 0 ? node->tree->store->root : place, ".",
				  O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	if (directory < 0)
		return directory;
	pthread_mutex_lock(&node->lock);
	mode = place < 0 ? 0600 : node->mode & 0666;
	DM_CREATE_AS(node->uid, node->gid);
	pthread_mutex_unlock(&node->lock);
	fd = create_numbered(directory, basename(path), mode, name, size);
	if (fd < 0)
		return fd;
	return dm_sys(fsync(directory)) ?: dm_take_fd(&fd);
}

void dm_store_show_identity(struct dm_node *node, const struct stat *status)
{
	node->mode = status->st_mode & ALLPERMS;
	node->uid = status->st_uid;
	node->gid = status->st_gid;
	node->nlink = (uint32_t)dm_min(status->st_nlink, UINT32_MAX);
}
