/* The writer's lease: one device writes a store at a time.
 *
 * The writer locks the store's root, which the kernel of its own machine enforces. Network
 * filesystems pass on the locks of regular files only, so there it also locks .devmemfs/lock. On
 * both, it adds a record lock once it is on its way out. */
#include "posix.h"

#include <sys/file.h>
#include <syslog.h>

#define LOCK_FILE "lock"
#define LOCK_ROUTE DM_STORE_PRIVATE "/" LOCK_FILE
/* How long a daemon may take to notice that it has been unmounted. */
#define NOTICE_MS 2000
#define RETRY_MS 10

/* The bytes that are locked. */
enum {
	LEAVING,
	WRITING
};

static int set_lock(int fd, short type, off_t byte)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };
	int result = dm_sys(fcntl(fd, F_OFD_SETLK, &lock));

	return result == -EACCES ? -EWOULDBLOCK : result;
}

static bool is_leaving(int fd)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = LEAVING, .l_len = 1 };

	return fd >= 0 && !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

void dm_posix_announce_leaving(struct dm_store *base)
{
	struct posix_store *store = POSIX_STORE(base);

	if (base->config.readonly)
		return;
	set_lock(store->root, F_RDLCK, LEAVING);
	if (store->lock >= 0)
		set_lock(store->lock, F_RDLCK, LEAVING);
}

static int create_lock_file(struct posix_store *store)
{
	struct stat top;

	if (fstat(store->root, &top))
		return -errno;
	ACT_AS(top.st_uid, top.st_gid);
	if (mkdirat(store->root, DM_STORE_PRIVATE, 0700) && errno != EEXIST)
		return -errno;
	DM_AUTO_CLOSE int directory =
		dm_posix_open_route(store, DM_STORE_PRIVATE, O_PATH | O_DIRECTORY);
	int fd = directory < 0 ? directory
			       : dm_sys(openat(directory, LOCK_FILE,
					       O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));

	return fd == -EEXIST ? dm_posix_open_route(store, LOCK_ROUTE, O_RDWR | O_NONBLOCK) : fd;
}

/* A store on a local disk gets none, but honours one that a client of this machine has made. */
static int open_lock_file(struct posix_store *store)
{
	int fd = dm_posix_open_route(
		store, LOCK_ROUTE, (store->base.config.readonly ? O_RDONLY : O_RDWR) | O_NONBLOCK);

	return fd == -ENOENT && store->remote && !store->base.config.readonly
		       ? create_lock_file(store)
		       : fd;
}

/* Gives -EWOULDBLOCK if either lock is taken, and any other failure of the one that counts. */
static int try_locks(struct posix_store *store)
{
	int here = dm_sys(flock(store->root, LOCK_EX | LOCK_NB));
	int there;

	if (here == -EWOULDBLOCK)
		return here;
	there = store->lock < 0 ? store->lock : set_lock(store->lock, F_WRLCK, WRITING);
	return store->remote || there == -EWOULDBLOCK ? there : here;
}

static int await_lease(struct posix_store *store)
{
	for (uint64_t since = dm_clock_ms();; dm_sleep_ms(RETRY_MS)) {
		int result;

		if (is_leaving(store->root) || is_leaving(store->lock)) {
			since = dm_clock_ms();
			continue;
		}
		result = store->base.config.readonly ? 0 : try_locks(store);
		if (result != -EWOULDBLOCK || dm_clock_ms() - since > NOTICE_MS)
			return result;
	}
}

int dm_posix_take_writer_lease(struct posix_store *store, struct dm_error *error)
{
	const char *path = store->base.config.path;
	int result;

	store->lock = open_lock_file(store);
	result = await_lease(store);
	if (store->base.config.readonly)
		dm_cleanup_close(&store->lock);
	if (result == -EWOULDBLOCK)
		return dm_fail(error, EBUSY,
			       "the store %s is in use: one device may write it, and others need "
			       "the option readonly",
			       path);
	if (result && !store->remote)
		return dm_fail_call(error, result, "cannot lock the store %s", path);
	if (result)
		dm_log(LOG_WARNING,
		       "cannot lock %s/" LOCK_ROUTE
		       " (%s), so nothing stops a second writer on another machine",
		       path, dm_error_text(NULL, result));
	return 0;
}

void dm_posix_end_writer_lease(struct posix_store *store)
{
	/* Closing would do it too, but tells the server only in the background. */
	if (store->lock >= 0)
		fcntl(store->lock, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	dm_cleanup_close(&store->lock);
}
