/* Where a file's record is kept: .devmemfs/v1/XX/INODE, where XX is the inode number's last byte in
 * hexadecimal. */
#include "posix.h"

#include <inttypes.h>

#define VERSION_DIRECTORY "v1"

struct record_path {
	char shard[4];
	char name[24];
	char directory[32];
	char route[64];
};

static struct record_path path_of(uint64_t inode)
{
	struct record_path path;

	snprintf(path.shard, sizeof(path.shard), "%02x", (unsigned)(inode & 0xff));
	snprintf(path.name, sizeof(path.name), "%" PRIu64, inode);
	strcpy(stpcpy(path.directory, DM_STORE_PRIVATE "/" VERSION_DIRECTORY "/"), path.shard);
	strcpy(stpcpy(stpcpy(path.route, path.directory), "/"), path.name);
	return path;
}

/* Others who may write the top of the store could have put a directory of theirs in our place. */
static int check_private(struct posix_store *store)
{
	struct stat status;
	struct stat top;
	int result = AS_OWNER(store->root,
			      fstatat(store->root, DM_STORE_PRIVATE, &status, AT_SYMLINK_NOFOLLOW))
			     ?: dm_sys(fstat(store->root, &top));

	if (result)
		return result;
	return status.st_uid == top.st_uid || status.st_uid == geteuid() || !status.st_uid
		       ? 0
		       : -EACCES;
}

static int open_private(struct posix_store *store, const char *route, int flags)
{
	DM_AUTO_CLOSE int fd = dm_posix_open_route(store, route, flags);

	return fd < 0 ? fd : check_private(store) ?: dm_take_fd(&fd);
}

/* Whether an open found no record that we could have made, or would believe. */
static bool means_no_record(int result)
{
	return result == -ENOENT || result == -EACCES || result == -ENOTDIR || result == -ELOOP;
}

static int read_whole(int fd, void **record, size_t *size)
{
	DM_AUTO_FREE void *bytes = NULL;
	struct stat status;
	int result = dm_sys(fstat(fd, &status));

	if (result || !S_ISREG(status.st_mode) || !status.st_size || (size_t)status.st_size > *size)
		return result;
	*size = (size_t)status.st_size;
	bytes = malloc(*size);
	result = bytes ? dm_read_at(fd, dm_span(0, *size), bytes) : -ENOMEM;
	if (!result)
		*record = DM_TAKE(bytes);
	return result;
}

int dm_posix_read_record(struct dm_store_file *base, void **record, size_t *size)
{
	struct posix_file *file = POSIX_FILE(base);
	DM_AUTO_CLOSE int fd =
		open_private(store_of(file), path_of(file->number).route, O_RDONLY | O_NONBLOCK);
	int result = fd < 0 ? fd : read_whole(fd, record, size);

	file->may_have_record = !means_no_record(fd);
	/* The writer, on another machine, may just have removed it. */
	return means_no_record(fd) || result == -ESTALE || result == -ENOENT ? 0 : result;
}

static int make_directories(struct posix_store *store, const struct record_path *path)
{
	const char *const names[] = { DM_STORE_PRIVATE, VERSION_DIRECTORY, path->shard };
	int reached = dm_posix_open_route(store, ".", O_PATH);

	for (size_t i = 0; i < DM_COUNT(names) && reached >= 0; i++) {
		DM_AUTO_CLOSE int parent = reached;

		if (mkdirat(parent, names[i], 0700) && errno != EEXIST)
			return -errno;
		reached = check_private(store)
				  ?: dm_sys(openat(parent, names[i],
						   O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	}
	return reached;
}

/* A record checks itself, so writing one syncs nothing. */
int dm_posix_write_record(struct dm_store_file *base, const void *record, size_t size)
{
	struct posix_store *store = POSIX_STORE(base->store);
	struct record_path path = path_of(POSIX_FILE(base)->number);
	DM_AUTO_CLOSE int directory = -1;
	DM_AUTO_CLOSE int fd = -1;
	struct stat top;

	POSIX_FILE(base)->may_have_record = true;
	if (fstat(store->root, &top))
		return -errno;
	/* Records are the store owner's, who may mount it next or delete them. */
	ACT_AS(top.st_uid, top.st_gid);
	directory = open_private(store, path.directory, O_PATH | O_DIRECTORY);
	if (directory == -ENOENT)
		directory = make_directories(store, &path);
	if (directory < 0)
		return directory;
	/* Never write into a file that is there: it may be a link to any other. */
	unlinkat(directory, path.name, 0);
	fd = dm_sys(openat(directory, path.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	return fd < 0 ? fd : dm_write_at(fd, dm_span(0, size), record);
}

int dm_posix_remove_record(struct posix_file *file, bool durably)
{
	struct record_path path = path_of(file->number);
	DM_AUTO_CLOSE int directory =
		open_private(store_of(file), path.directory, O_RDONLY | O_DIRECTORY);
	int result;

	if (directory < 0)
		return means_no_record(directory) ? 0 : directory;
	result = AS_OWNER(directory, unlinkat(directory, path.name, 0));
	if (result && result != -ENOENT && result != -EISDIR)
		return result;
	return durably ? dm_posix_sync_directory(directory) : 0;
}
