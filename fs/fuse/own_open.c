#include "own_open.h"

#include "inflight.h"
#include "kernel.h"
#include "mapper.h"
#include "top.h"

#include <fcntl.h>
#include <inttypes.h>
#include <syslog.h>

#define LOOK_EVERY_MS 100

/* One for each directory that a name is looked up in. A lookup in the top may wait for a command
 * that has just locked it, and that command then needs a mapper too. */
static struct dm_mapper top_mapper;
static struct dm_mapper device_mapper;

struct dm_own_open {
	struct dm_fs *fs;
	struct dm_node *node;
	struct dm_device *device; /* whose directory has the name; NULL for the top */
	pid_t thread;
	uint64_t handle; /* odd, unlike any other */
	char name[32];
	/* Under the lock of `fs`. */
	bool released;
	LIST_ENTRY(dm_own_open) link;
};

static void begin(struct dm_own_open *own, struct dm_fs *fs, struct dm_node *node,
		  struct dm_device *device, pid_t thread)
{
	*own = (struct dm_own_open){ .fs = fs, .node = node, .device = device, .thread = thread };
	getentropy(&own->handle, sizeof(own->handle));
	own->handle |= 1;
	snprintf(own->name, sizeof(own->name), ".devmemfs-%" PRIx64, own->handle);
	DM_LOCK(&own->fs->lock);
	LIST_INSERT_HEAD(&own->fs->own_opens, own, link);
}

static void end(struct dm_own_open *own)
{
	DM_LOCK(&own->fs->lock);
	LIST_REMOVE(own, link);
}

void dm_own_count_lock(struct dm_fs *fs, fuse_ino_t id, int change)
{
	if (id == FUSE_ROOT_ID)
		fs->top_locks += change;
	else if (!dm_node_of(id))
		fs->device_locks += change;
}

/* Sets `*device` to where the name is to be looked up, or says why it cannot be. */
static int choose_directory(struct dm_fs *fs, struct dm_node *node, struct dm_device **device)
{
	/* The file is open, so the kernel finds its device's directory without the top's lock. */
	*device = fs->top_locks ? node->tree->device : NULL;
	/* A FLUSH would wait for the inode's lock, which the request that we serve may hold. */
	if (!dm_kernel_skips_flush())
		return -ENOSYS;
	return *device && fs->device_locks ? -EDEADLK : 0;
}

/* Returns a descriptor, or what `mapper` says. The mount point may have been detached or covered.
 */
static int open_by_name(struct dm_own_open *own, struct dm_mapper *mapper)
{
	struct dm_text path = dm_text("%s/%s/%s", own->fs->engine.mountpoint,
				      own->device ? own->device->config.name : "", own->name);
	int result =
		mapper ? dm_mapper_run(mapper, path.text)
		       : dm_sys(open(path.text, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));

	/* The name would keep the kernel from forgetting the node. */
	fuse_lowlevel_notify_inval_entry(own->fs->session, dm_top_inode(own->device), own->name,
					 strlen(own->name));
	return result;
}

static int open_to_read(struct dm_fs *fs, struct dm_node *node, struct dm_device *device)
{
	DM_CLEANUP(end) struct dm_own_open own;

	begin(&own, fs, node, device, gettid());
	return open_by_name(&own, NULL);
}

int dm_own_open(struct dm_kernel_ops *kernel, struct dm_node *node)
{
	struct dm_fs *fs = dm_fs_of_kernel(kernel);
	struct dm_device *device;
	int fd = choose_directory(fs, node, &device) ?: open_to_read(fs, node, device);

	return fd < 0 ? -EOPNOTSUPP : fd;
}

/* An error here is one that a WRITE of ours has recorded already. */
static int write_in_place(struct dm_fs *fs, struct dm_node *node, struct dm_device *device,
			  struct dm_range range)
{
	DM_AUTO_CLOSE int fd = open_to_read(fs, node, device);

	if (fd < 0)
		return fd;
	sync_file_range(
		fd, (off_t)range.offset, dm_end(range) < DM_SIZE_MAX ? (off_t)range.length : 0,
		SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
	return 0;
}

/* Older kernels copy each page and call it written. But unmapping writes the whole file through the
 * open that was mapped last, and its RELEASE comes only once those writes are answered. */
static int write_copies(struct dm_fs *fs, struct dm_node *node, struct dm_device *device)
{
	struct dm_mapper *mapper = device ? &device_mapper : &top_mapper;
	DM_LEASE(&mapper->lock, DM_LOCK_MAPPER);
	DM_CLEANUP(end) struct dm_own_open own;
	int result;

	begin(&own, fs, node, device, mapper->pid);
	result = open_by_name(&own, mapper);
	DM_LOCK(&fs->lock);
	while (!result && !own.released && !fuse_session_exited(fs->session))
		dm_wait_ms(&fs->own_released, &fs->lock, LOOK_EVERY_MS);
	return result;
}

static void warn_once(int cause)
{
	static atomic_flag warned;

	if (!atomic_flag_test_and_set(&warned))
		dm_log(LOG_WARNING,
		       "cannot open a mapped file through the mount (%s), so its pages are dropped "
		       "to collect them; O_DIRECT reads into that mapping can be lost",
		       strerror(cause));
}

int dm_own_write_back(struct dm_kernel_ops *kernel, struct dm_node *node, struct dm_range range)
{
	struct dm_fs *fs = dm_fs_of_kernel(kernel);
	struct dm_device *device;
	int result = choose_directory(fs, node, &device);

	if (!result && dm_kernel_writes_back_in_place()) {
		result = write_in_place(fs, node, device, range);
	} else if (!result) {
		result = write_copies(fs, node, device);
		/* Copies that it took for others left the queue first, but may be unanswered. */
		dm_inflight_await(dm_id_of(node));
	}
	if (result)
		warn_once(-result);
	return result ? -EOPNOTSUPP : 0;
}

void dm_own_start(void)
{
	if (!dm_kernel_skips_flush() || dm_kernel_writes_back_in_place())
		return;
	dm_mapper_start(&top_mapper);
	dm_mapper_start(&device_mapper);
}

/* Holds the lock. */
static struct dm_own_open *find_caller(fuse_req_t request)
{
	struct dm_own_open *own;

	LIST_FOREACH(own, &dm_fs_of(request)->own_opens, link)
		if (own->thread > 0 && own->thread == fuse_req_ctx(request)->pid)
			break;
	return own;
}

struct dm_node *dm_own_lookup(fuse_req_t request, const char *name)
{
	const struct dm_own_open *own;

	DM_LOCK(&dm_fs_of(request)->lock);
	own = find_caller(request);
	return own && !strcmp(name, own->name) ? dm_node_get(own->node) : NULL;
}

static bool take_open(fuse_req_t request, struct fuse_file_info *info)
{
	struct dm_own_open *own;

	DM_LOCK(&dm_fs_of(request)->lock);
	own = find_caller(request);
	if (own)
		info->fh = own->handle;
	return own;
}

bool dm_own_serve_open(fuse_req_t request, struct fuse_file_info *info)
{
	if (!take_open(request, info))
		return false;
	info->keep_cache = true;
	dm_kernel_amend_open(info, 0, true);
	fuse_reply_open(request, info);
	return true;
}

bool dm_own_serve_release(fuse_req_t request, const struct fuse_file_info *info)
{
	struct dm_fs *fs = dm_fs_of(request);
	struct dm_own_open *own;

	if (!(info->fh & 1))
		return false;
	fuse_reply_err(request, 0);
	DM_LOCK(&fs->lock);
	LIST_FOREACH(own, &fs->own_opens, link)
		own->released |= own->handle == info->fh;
	pthread_cond_broadcast(&fs->own_released);
	return true;
}
