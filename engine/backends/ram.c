/* Host RAM. Each space is a file on a private tmpfs with huge pages, which enforces the capacity
 * even on writes that never reach the daemon. Without the privilege to make one, each space is a
 * memfd, and the daemon keeps the account. */
#include <dm/backend.h>
#include <dm/io.h>
#include <dm/radix.h>

#include <fcntl.h>
#include <inttypes.h>
#include <linux/mount.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define SMALL_PAGE (4 * DM_KIB)
#define HUGE_PAGE (2 * DM_MIB)
/* Spaces are mapped in windows that never move, so that pointers survive growth. */
#define WINDOW (256 * DM_MIB)
/* Below this, copying is cheaper than setting up a mapping. */
#define WORTH_MAPPING (256 * DM_KIB)

struct ram {
	struct dm_memory memory;
	int root; /* of the tmpfs; -1 with memfds */
	bool huge;
	_Atomic uint64_t serial;
};

struct ram_space {
	struct dm_space space;
	pthread_mutex_t lock;
	uint64_t serial;  /* its name on the tmpfs; 0 until it has a file */
	uint64_t size;    /* until it has a file */
	uint64_t charged; /* with memfds */
	uint64_t settled; /* below this, huge pages have been asked for */
	int fd;
	bool lent; /* others have had the file, and may have punched holes that `present` lacks */
	/* Small pages known to be there. Touching any other through a mapping would allocate it. */
	struct dm_radix present;
	struct dm_radix windows;
};

struct file_name {
	char text[24];
};

/* Memfds of all devices. They may take three quarters of the process's descriptors. */
static _Atomic uint64_t memfd_count;

static struct ram *ram_from(struct dm_memory *memory)
{
	return DM_CONTAINER(memory, struct ram, memory);
}

static struct ram_space *space_from(struct dm_space *space)
{
	return DM_CONTAINER(space, struct ram_space, space);
}

static struct ram *ram_of(const struct ram_space *space)
{
	return ram_from(space->space.memory);
}

static bool on_tmpfs(const struct ram *ram)
{
	return ram->root >= 0;
}

static struct file_name name_of(uint64_t number)
{
	struct file_name name;

	snprintf(name.text, sizeof(name.text), "%" PRIu64, number);
	return name;
}

static struct dm_range in_pages(struct dm_range bytes)
{
	return (struct dm_range){ bytes.offset / SMALL_PAGE, bytes.length / SMALL_PAGE };
}

static int failure(struct dm_error *error, int result, const char *action)
{
	if (result == -ENOSPC || result == -ENOMEM)
		return -ENOSPC;
	return result ? dm_fail_call(error, result, "cannot %s host memory", action) : 0;
}

static int configure(int context, unsigned command, const char *key, const char *value)
{
	return dm_sys(syscall(SYS_fsconfig, context, command, key, value, 0));
}

static void mount_tmpfs(struct ram *ram, bool huge)
{
	DM_AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "tmpfs", FSOPEN_CLOEXEC);

	if (context < 0)
		return;
	ram->huge = huge && !configure(context, FSCONFIG_SET_STRING, "huge", "within_size");
	if (configure(context, FSCONFIG_SET_STRING, "nr_inodes", "0") ||
	    configure(context, FSCONFIG_SET_STRING, "mode", "0700") ||
	    configure(context, FSCONFIG_CMD_CREATE, NULL, NULL))
		return;
	ram->root = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
}

static int ram_open(const struct dm_memory_config *config, struct dm_memory **memory,
		    struct dm_error *error)
{
	struct ram *ram = calloc(1, sizeof(*ram));

	if (!ram)
		return -ENOMEM;
	ram->root = -1;
	/* Part of a huge page cannot be relied on to come back when it is evicted. */
	mount_tmpfs(ram, config->page_size % HUGE_PAGE == 0);
	ram->huge &= on_tmpfs(ram);
	ram->memory.total = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	ram->memory.is_host = true;
	ram->memory.exports = DM_EXPORT_FILE;
	ram->memory.has_host_files = on_tmpfs(ram);
	snprintf(ram->memory.model, sizeof(ram->memory.model), "host RAM (%s)",
		 ram->huge       ? "huge-page tmpfs"
		 : on_tmpfs(ram) ? "tmpfs"
				 : "memfd");
	*memory = &ram->memory;
	return 0;
}

static void ram_close(struct dm_memory *memory)
{
	struct ram *ram = ram_from(memory);

	dm_cleanup_close(&ram->root);
	free(ram);
}

static int ram_set_capacity(struct dm_memory *memory, uint64_t capacity, struct dm_error *error)
{
	struct ram *ram = ram_from(memory);
	DM_AUTO_CLOSE int context = -1;
	int result;

	if (!on_tmpfs(ram))
		return 0;
	/* A context is spent once a change fails, so each change takes a new one. */
	context = dm_sys(syscall(SYS_fspick, ram->root, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC));
	if (context < 0)
		return failure(error, context, "resize");
	result = configure(context, FSCONFIG_SET_STRING, "size", name_of(capacity).text)
			 ?: configure(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL);
	return result == -EINVAL ? -EBUSY : failure(error, result, "resize");
}

static uint64_t ram_used(struct dm_memory *memory)
{
	struct ram *ram = ram_from(memory);
	struct statfs status;

	if (!on_tmpfs(ram) || fstatfs(ram->root, &status))
		return memory->used;
	return (status.f_blocks - status.f_bfree) * (uint64_t)status.f_bsize;
}

static int ram_create(struct dm_memory *memory, struct dm_space **created, struct dm_error *error)
{
	struct ram_space *space = calloc(1, sizeof(*space));

	if (!space)
		return -ENOMEM;
	pthread_mutex_init(&space->lock, NULL);
	space->fd = -1;
	*created = &space->space;
	return 0;
}

static int new_memfd(void)
{
	DM_AUTO_CLOSE int first = -1;
	struct rlimit limit;
	int fd;

	getrlimit(RLIMIT_NOFILE, &limit);
	if (!dm_add_within(&memfd_count, 1, limit.rlim_cur / 4 * 3))
		return -ENOSPC;
	/* A memfd's first descriptor is not counted as an open, which would fool a lease. */
	first = dm_sys(memfd_create("devmemfs", MFD_CLOEXEC));
	fd = first < 0 ? first : dm_sys(open(DM_FD_PATH(first), O_RDWR | O_CLOEXEC));
	if (fd < 0)
		memfd_count--;
	return fd;
}

static void remove_file(struct ram_space *space)
{
	dm_cleanup_close(&space->fd);
	if (on_tmpfs(ram_of(space)))
		unlinkat(ram_of(space)->root, name_of(space->serial).text, 0);
	else
		memfd_count--;
	space->serial = 0;
}

/* The space's descriptor, with the file made or opened again as needed. Holds the lock. */
static int open_file(struct ram_space *space)
{
	struct ram *ram = ram_of(space);
	bool is_new = !space->serial;
	uint64_t serial;
	int fd;

	if (space->fd >= 0)
		return space->fd;
	serial = is_new ? ++ram->serial : space->serial;
	fd = on_tmpfs(ram) ? dm_sys(openat(ram->root, name_of(serial).text,
					   O_RDWR | O_CREAT | O_NOATIME | O_CLOEXEC, 0600))
			   : new_memfd();
	if (fd < 0)
		return fd;
	space->serial = serial;
	space->fd = fd;
	if (is_new && space->size && ftruncate(fd, (off_t)space->size)) {
		fd = -errno;
		remove_file(space);
	}
	return fd;
}

/* Likewise, without the lock. Gives -ENODATA rather than make a file. */
static int open_existing(struct ram_space *space)
{
	DM_LOCK(&space->lock);
	return space->serial ? open_file(space) : -ENODATA;
}

static int stat_file(struct ram_space *space, struct stat *status)
{
	if (space->fd >= 0)
		return dm_sys(fstat(space->fd, status));
	if (!space->serial)
		return -ENODATA;
	return dm_sys(fstatat(ram_of(space)->root, name_of(space->serial).text, status, 0));
}

/* Brings a memfd's charge to what it really takes. Holds the lock. */
static void recharge(struct ram_space *space)
{
	struct stat status;

	if (on_tmpfs(ram_of(space)) || stat_file(space, &status))
		return;
	space->space.memory->used += (uint64_t)status.st_blocks * 512 - space->charged;
	space->charged = (uint64_t)status.st_blocks * 512;
}

static void ram_idle(struct dm_space *base)
{
	struct ram_space *space = space_from(base);
	uint64_t window;

	DM_LOCK(&space->lock);
	for (uint64_t i = 0; (window = dm_radix_next(&space->windows, &i)); i++)
		munmap(dm_radix_pointer(window), WINDOW);
	dm_radix_clear(&space->windows);
	if (on_tmpfs(ram_of(space)))
		dm_cleanup_close(&space->fd);
}

static void ram_destroy(struct dm_space *base)
{
	struct ram_space *space = space_from(base);

	ram_idle(base);
	if (space->serial)
		remove_file(space);
	dm_memory_refund(base->memory, space->charged);
	dm_radix_clear(&space->present);
	pthread_mutex_destroy(&space->lock);
	free(space);
}

/* Notes that the memory of `range` has gone. Holds the lock. */
static void forget(struct ram_space *space, struct dm_range range)
{
	dm_bits_clear(&space->present, in_pages(dm_narrow(range, SMALL_PAGE)));
	space->settled = dm_min(space->settled, dm_round_down(range.offset, HUGE_PAGE));
	recharge(space);
}

static int ram_resize(struct dm_space *base, uint64_t size, struct dm_error *error)
{
	struct ram_space *space = space_from(base);
	struct stat before;
	int result;

	DM_LOCK(&space->lock);
	space->size = size;
	if (!space->serial)
		return 0;
	result = open_file(space);
	if (result >= 0)
		result = stat_file(space, &before) ?: dm_sys(ftruncate(space->fd, (off_t)size));
	if (!result && size <= (uint64_t)before.st_size)
		forget(space, dm_span(size, DM_SIZE_MAX + 1));
	return failure(error, result, "resize");
}

static uint64_t missing_bytes(const struct ram_space *space, struct dm_range range)
{
	struct dm_range pages = in_pages(dm_widen(range, SMALL_PAGE));

	return (pages.length - dm_bits_count(&space->present, pages)) * SMALL_PAGE;
}

/* Returns the descriptor. */
static int populate(struct ram_space *space, struct dm_range range)
{
	uint64_t missing;
	int result;
	int fd;

	DM_LOCK(&space->lock);
	fd = open_file(space);
	missing = missing_bytes(space, range);
	if (fd < 0 || (!missing && !space->lent))
		return fd;
	if (!on_tmpfs(ram_of(space))) {
		if (dm_memory_charge(space->space.memory, missing))
			return -ENOSPC;
		space->charged += missing;
	}
	result = dm_sys(TEMP_FAILURE_RETRY(
		fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)range.offset, (off_t)range.length)));
	/* Should this fail, the pages are only taken again. */
	if (!result)
		dm_bits_set(&space->present, in_pages(dm_widen(range, SMALL_PAGE)));
	else /* The kernel also takes back what an earlier call gave and nobody wrote. */
		dm_bits_clear(&space->present, in_pages(dm_widen(range, SMALL_PAGE)));
	recharge(space);
	return result ?: fd;
}

static int ram_populate(struct dm_space *base, struct dm_range range, struct dm_error *error)
{
	int fd = populate(space_from(base), range);

	return fd < 0 ? failure(error, fd, "allocate") : 0;
}

static int ram_release(struct dm_space *base, struct dm_range range, struct dm_error *error)
{
	struct ram_space *space = space_from(base);
	int result;

	DM_LOCK(&space->lock);
	if (!space->serial)
		return 0;
	result = open_file(space);
	if (result >= 0)
		result = dm_sys(fallocate(space->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					  (off_t)range.offset, (off_t)range.length));
	if (!result)
		forget(space, range);
	return failure(error, result, "release");
}

static int ram_read(struct dm_space *base, struct dm_range range, void *data,
		    struct dm_error *error)
{
	int fd = open_existing(space_from(base));

	if (fd == -ENODATA) {
		memset(data, 0, range.length);
		return 0;
	}
	return failure(error, fd < 0 ? fd : dm_read_at(fd, range, data), "read");
}

static int ram_write(struct dm_space *base, struct dm_range range, const void *data,
		     struct dm_error *error)
{
	int fd = populate(space_from(base), range);

	return failure(error, fd < 0 ? fd : dm_write_at(fd, range, data), "write");
}

static int ram_stat(struct dm_space *base, struct stat *status)
{
	DM_LOCK(&space_from(base)->lock);
	return stat_file(space_from(base), status);
}

static uint64_t ram_allocated(struct dm_space *base)
{
	struct stat status;

	return ram_stat(base, &status) ? 0 : (uint64_t)status.st_blocks * 512;
}

static uint64_t ram_seek(struct dm_space *base, uint64_t offset, bool hole)
{
	int fd = open_existing(space_from(base));
	off_t found;

	if (fd < 0 && fd != -ENODATA)
		return hole ? DM_SIZE_MAX : offset;
	found = fd < 0 ? -1 : lseek(fd, (off_t)offset, hole ? SEEK_HOLE : SEEK_DATA);
	if (found < 0)
		return hole ? offset : DM_SIZE_MAX;
	return (uint64_t)found;
}

/* The address of `offset`, or NULL. Holds the lock. */
static char *address_of(struct ram_space *space, uint64_t offset)
{
	uint64_t index = offset / WINDOW;
	char *window = dm_radix_pointer(dm_radix_get(&space->windows, index));

	if (!window) {
		window = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED, open_file(space),
			      (off_t)(index * WINDOW));
		if (window == MAP_FAILED)
			return NULL;
		madvise(window, WINDOW, MADV_DONTDUMP);
		if (dm_radix_set(&space->windows, index, (uintptr_t)window)) {
			munmap(window, WINDOW);
			return NULL;
		}
	}
	return window + offset % WINDOW;
}

static bool has_no_hole(const char *address, uint64_t length)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	struct dm_range pages = dm_widen((struct dm_range){ (uintptr_t)address, length }, page);
	unsigned char present[HUGE_PAGE / SMALL_PAGE];

	DM_FOR_PIECES(piece, pages, HUGE_PAGE)
		if (mincore(dm_radix_pointer(piece.offset), piece.length, present) ||
		    memchr(present, 0, piece.length / page))
			return false;
	return true;
}

static void *ram_map(struct dm_space *base, struct dm_range range)
{
	struct ram_space *space = space_from(base);
	char *address;

	if (dm_end(range) < WORTH_MAPPING || range.offset % WINDOW + range.length > WINDOW)
		return NULL;
	DM_LOCK(&space->lock);
	address = missing_bytes(space, range) ? NULL : address_of(space, range.offset);
	return address && space->lent && !has_no_hole(address, range.length) ? NULL : address;
}

static int ram_descriptor(struct dm_space *base, struct dm_error *error)
{
	int fd;

	DM_LOCK(&space_from(base)->lock);
	space_from(base)->lent = true;
	fd = open_file(space_from(base));
	return fd < 0 ? failure(error, fd, "open") : fd;
}

static int ram_export(struct dm_space *base, bool writable, struct dm_export *export,
		      struct dm_error *error)
{
	struct ram_space *space = space_from(base);
	struct stat status;
	int fd;

	DM_LOCK(&space->lock);
	fd = open_file(space);
	if (fd < 0 || fstat(fd, &status))
		return failure(error, fd < 0 ? fd : -errno, "export");
	if (!status.st_size)
		return 0;
	space->lent |= writable;
	/* Anyone could open a memfd again for writing, through a read-only descriptor. */
	if (fchmod(fd, 0600))
		return failure(error, -errno, "export");
	/* A duplicate would share our access mode, and be invisible to dm_space_is_shared(). */
	fd = dm_sys(open(DM_FD_PATH(fd), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC));
	if (fd < 0)
		return failure(error, fd, "export");
	return dm_export_add(export, fd, (uint64_t)status.st_size);
}

/* A file gets huge pages only within its size, so one made by appending has none. */
static bool ram_settle(struct dm_space *base)
{
	struct ram_space *space = space_from(base);
	struct stat status;
	off_t data;
	char *page;

	DM_LOCK(&space->lock);
	if (!ram_of(space)->huge || !space->serial || open_file(space) < 0 ||
	    stat_file(space, &status))
		return false;
	data = lseek(space->fd, (off_t)space->settled, SEEK_DATA);
	if (data < 0 ||
	    dm_round_up((uint64_t)data, HUGE_PAGE) + HUGE_PAGE > (uint64_t)status.st_size)
		return false;
	space->settled = dm_round_up((uint64_t)data, HUGE_PAGE);
	page = address_of(space, space->settled);
	if (page && has_no_hole(page, HUGE_PAGE))
		madvise(page, HUGE_PAGE, MADV_COLLAPSE);
	space->settled += HUGE_PAGE;
	return true;
}

const struct dm_backend dm_ram_backend = {
	.type = "ram",
	.size_percent = 50,
	.pin_percent = 50,
	.open = ram_open,
	.close = ram_close,
	.create = ram_create,
	.destroy = ram_destroy,
	.resize = ram_resize,
	.populate = ram_populate,
	.release = ram_release,
	.read = ram_read,
	.write = ram_write,
	.allocated = ram_allocated,
	.set_capacity = ram_set_capacity,
	.used = ram_used,
	.seek = ram_seek,
	.map = ram_map,
	.descriptor = ram_descriptor,
	.stat = ram_stat,
	.idle = ram_idle,
	.settle = ram_settle,
	.export = ram_export,
};
