#include "borrowed.h"

#include <dm/descriptors.h>
#include <dm/guarded.h>
#include <dm/io.h>
#include <dm/process.h>

#include <fcntl.h>
#include <inttypes.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <search.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/statfs.h>

static int compare_keys(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct dm_borrowed_key));
}

/* A set-id program that is made to write a command must not give its descriptors away. */
static int check_writer(const struct dm_caller *caller, struct dm_error *error)
{
	struct stat status;

	if (stat(DM_TEXT("/proc/%d", caller->pid), &status))
		return dm_fail(error, EPERM, "the daemon cannot see the writing process");
	if (status.st_uid != caller->uid)
		return dm_fail(error, EPERM, "only the user who opened ctl can register memory");
	return 0;
}

static int take_fd(const struct dm_caller *caller, int fd, struct dm_error *error)
{
	int taken = check_writer(caller, error);

	if (taken)
		return taken;
	taken = dm_process_take_fd(caller->pid, fd);
	if (taken == -EBADF)
		return dm_fail(error, EBADF, "the writing process has no descriptor %d", fd);
	if (taken == -EPERM)
		return dm_fail(
			error, EPERM,
			"cannot take descriptor %d of process %d, which the daemon may not "
			"trace, as under Yama's ptrace_scope; mount as root, or have it call "
			"prctl(PR_SET_PTRACER, %d)",
			fd, caller->pid, getpid());
	if (taken < 0)
		return dm_fail_call(error, taken, "cannot take descriptor %d of process %d", fd,
				    caller->pid);
	return taken;
}

static int identify(struct dm_borrowed *memory, struct dm_error *error)
{
	int flags = fcntl(memory->fd, F_GETFL);
	struct statfs filesystem;
	struct stat status;
	bool is_file;

	if (flags < 0 || fstatfs(memory->fd, &filesystem) || fstat(memory->fd, &status))
		return dm_fail(error, EBADF, "cannot examine the descriptor: %s", strerror(errno));
	is_file = S_ISREG(status.st_mode);
	memory->is_dma_buf = filesystem.f_type == DMA_BUF_MAGIC;
	if (memory->is_dma_buf)
		memory->type = "dma-buf";
	else if (is_file && filesystem.f_type == TMPFS_MAGIC)
		memory->type = "tmpfs";
	else if (is_file && filesystem.f_type == HUGETLBFS_MAGIC)
		memory->type = "hugetlbfs";
	else
		return dm_fail(error, EOPNOTSUPP,
			       "the descriptor is not a dma-buf, a memfd, or a file on tmpfs or "
			       "hugetlbfs");
	if (flags & O_PATH || (flags & O_ACCMODE) == O_WRONLY)
		return dm_fail(error, EBADF,
			       "the descriptor cannot be mapped: it is not open for reading");
	memory->key =
		(struct dm_borrowed_key){ status.st_dev, status.st_ino, (uint64_t)status.st_size,
					  (flags & O_ACCMODE) == O_RDWR };
	flags = fcntl(memory->fd, F_GET_SEALS);
	if (flags > 0 && flags & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE))
		memory->key.writable = false;
	return 0;
}

/* Writes go through a mapping: pwrite() would obey the owner's O_APPEND, and undo a truncation. */
static int map(struct dm_borrowed *memory, struct dm_error *error)
{
	void *mapping;
	int code;

	if (!memory->key.size ||
	    !(memory->key.writable || memory->is_dma_buf || !memory->has_claim))
		return 0;
	mapping = mmap(NULL, memory->key.size, PROT_READ | (memory->key.writable ? PROT_WRITE : 0),
		       MAP_SHARED | MAP_NORESERVE, memory->fd, 0);
	code = errno == ENOMEM ? ENOMEM : EBADF;
	if (mapping == MAP_FAILED)
		return dm_fail(error, code, "the descriptor cannot be mapped: %s", strerror(errno));
	madvise(mapping, memory->key.size, MADV_DONTDUMP);
	memory->mapping = mapping;
	return 0;
}

/* Only a dma-buf cannot do without its descriptor. */
static int keep(struct dm_borrowed *memory, struct dm_error *error)
{
	int result;

	memory->has_claim = dm_descriptors_claim(
		DM_FOR_REGISTERED, memory->is_dma_buf ? DM_FD_REQUIRED : DM_FD_PREFERRED);
	if (memory->is_dma_buf && !memory->has_claim)
		return dm_fail(
			error, EMFILE,
			"each dma-buf takes one of the daemon's descriptors, and it has none "
			"to spare; raise its limit (ulimit -Hn)");
	result = map(memory, error);
	if (!memory->has_claim)
		dm_cleanup_close(&memory->fd);
	return result;
}

static void destroy(struct dm_borrowed **destroyed)
{
	DM_AUTO_FREE struct dm_borrowed *memory = DM_TAKE(*destroyed);

	if (!memory)
		return;
	if (memory->mapping)
		munmap(memory->mapping, memory->key.size);
	if (memory->has_claim)
		dm_descriptors_return(DM_FOR_REGISTERED);
	dm_cleanup_close(&memory->fd);
}

/* Returns a reference to the same memory in the index, after entering this one if `add`. */
static struct dm_borrowed *share(struct dm_borrowed *memory, bool add)
{
	struct dm_region_index *index = memory->index;
	struct dm_borrowed **found;

	DM_LOCK(&index->lock);
	found = add ? tsearch(memory, &index->borrowed, compare_keys)
		    : tfind(memory, &index->borrowed, compare_keys);
	if (!found)
		return NULL;
	(*found)->references++;
	return *found;
}

int dm_borrowed_open(struct dm_device *device, const struct dm_caller *caller, int fd,
		     struct dm_borrowed **opened, struct dm_error *error)
{
	DM_CLEANUP(destroy) struct dm_borrowed *memory = calloc(1, sizeof(*memory));
	int result;

	if (!memory)
		return -ENOMEM;
	memory->index = &device->region_index;
	memory->fd = take_fd(caller, fd, error);
	result = memory->fd < 0 ? memory->fd : identify(memory, error);
	if (result || (*opened = share(memory, false)))
		return result;
	result = keep(memory, error);
	if (result)
		return result;
	*opened = share(memory, true);
	if (*opened == memory)
		memory = NULL;
	return *opened ? 0 : -ENOMEM;
}

void dm_borrowed_close(struct dm_borrowed *memory)
{
	DM_CLEANUP(destroy) struct dm_borrowed *spent = NULL;

	if (!memory)
		return;
	DM_LOCK(&memory->index->lock);
	if (--memory->references)
		return;
	tdelete(memory, &memory->index->borrowed, compare_keys);
	spent = memory;
}

static int sync_for_cpu(struct dm_borrowed *memory, uint64_t flags, struct dm_error *error)
{
	struct dma_buf_sync sync = { flags };

	while (memory->is_dma_buf && ioctl(memory->fd, DMA_BUF_IOCTL_SYNC, &sync))
		if (errno != EINTR && errno != EAGAIN)
			return dm_fail(error, EIO, "DMA_BUF_IOCTL_SYNC failed: %s",
				       strerror(errno));
	return 0;
}

static int copy(struct dm_borrowed *memory, void *to, const void *from, size_t length,
		uint64_t direction, struct dm_error *error)
{
	int result = sync_for_cpu(memory, DMA_BUF_SYNC_START | direction, error);

	if (result)
		return result;
	if (dm_guarded_copy(to, from, length))
		result = dm_fail(error, EIO, "the registered memory has shrunk, or has no room");
	return sync_for_cpu(memory, DMA_BUF_SYNC_END | direction, error) ?: result;
}

/* Past the end of a file, pread() and the rest of the last page both succeed. */
static int check_size(struct dm_borrowed *memory, struct dm_range range, struct dm_error *error)
{
	struct stat status;

	if (memory->is_dma_buf || memory->fd < 0 || fstat(memory->fd, &status) ||
	    dm_end(range) <= (uint64_t)status.st_size)
		return 0;
	return dm_fail(error, EIO,
		       "its owner has shrunk the registered memory to %" PRIu64 " bytes",
		       (uint64_t)status.st_size);
}

int dm_borrowed_read(struct dm_borrowed *memory, struct dm_range range, void *data,
		     struct dm_error *error)
{
	if (memory->is_dma_buf || memory->fd < 0)
		return copy(memory, data, memory->mapping + range.offset, range.length,
			    DMA_BUF_SYNC_READ, error);
	/* Unlike a mapping, this takes no memory for the holes that it reads. */
	if (dm_read_at(memory->fd, range, data))
		return dm_fail(error, EIO, "cannot read the registered memory");
	return check_size(memory, range, error);
}

int dm_borrowed_write(struct dm_borrowed *memory, struct dm_range range, const void *data,
		      struct dm_error *error)
{
	/* Also for reading: the rest of a cache line that is partly written must be current. */
	return check_size(memory, range, error)
		       ?: copy(memory, memory->mapping + range.offset, data, range.length,
			       DMA_BUF_SYNC_RW, error);
}
