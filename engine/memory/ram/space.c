/* The calls on a space. Anonymous pages are copied under its lock, since they may move to a file; a
 * file stays until the space is idle, and is read and written with no lock. */
#include "ram.h"

#include "../backends.h"

#include <dm/guarded.h>
#include <dm/io.h>

#include <fcntl.h>

static int ram_create(struct dm_memory *memory, struct dm_space **created, struct dm_error *error)
{
	struct dm_ram_space *space = calloc(1, sizeof(*space));

	if (!space)
		return -ENOMEM;
	pthread_mutex_init(&space->lock, NULL);
	space->fd = -1;
	*created = &space->space;
	return 0;
}

static void ram_idle(struct dm_space *base)
{
	struct dm_ram_space *space = dm_ram_space_from(base);

	DM_LOCK(&space->lock);
	dm_ram_unmap_windows(space);
	dm_ram_close_file(space);
}

static void ram_destroy(struct dm_space *base)
{
	struct dm_ram_space *space = dm_ram_space_from(base);

	dm_ram_munlock_from(space, 0);
	dm_ram_unmap_windows(space);
	if (space->serial)
		dm_ram_remove_file(space);
	dm_ram_anon_release(space, dm_span(0, DM_SIZE_MAX + 1));
	dm_memory_refund(base->memory, space->charged);
	pthread_mutex_destroy(&space->lock);
	free(space);
}

/* Lets go of `range`, which the file, if there is one, has lost already. Holds the lock. */
static void forget(struct dm_ram_space *space, struct dm_range range)
{
	dm_ram_anon_release(space, range);
	dm_bits_clear(&space->present, dm_ram_pages(dm_narrow(range, DM_RAM_PAGE)));
	space->settled =
		dm_min(space->settled, dm_round_down(range.offset, dm_ram_of(space)->huge_page));
	dm_ram_recharge(space);
}

static int resize_file(struct dm_ram_space *space, uint64_t size, uint64_t *before)
{
	int fd = dm_ram_open_file(space);
	struct stat status;

	if (fd < 0 || fstat(fd, &status))
		return fd < 0 ? fd : -errno;
	*before = (uint64_t)status.st_size;
	return dm_sys(ftruncate(fd, (off_t)size));
}

static int ram_resize(struct dm_space *base, uint64_t size, struct dm_error *error)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	uint64_t before;
	int result;

	DM_LOCK(&space->lock);
	before = space->size;
	result = space->serial ? resize_file(space, size, &before) : 0;
	if (result)
		return dm_ram_failure(error, result, "resize");
	space->size = size;
	dm_ram_fit_windows(space, size);
	if (size <= before)
		forget(space, dm_span(size, DM_SIZE_MAX + 1));
	return 0;
}

static int populate_file(struct dm_ram_space *space, struct dm_range range)
{
	int result = dm_ram_bind_file(dm_ram_of(space), space->fd, range)
			     ?: dm_sys(TEMP_FAILURE_RETRY(fallocate(space->fd, FALLOC_FL_KEEP_SIZE,
								    (off_t)range.offset,
								    (off_t)range.length)));

	/* Should this fail, the pages are only taken again. */
	if (!result)
		dm_bits_set(&space->present, dm_ram_pages(range));
	else /* The kernel also takes back what an earlier call gave and nobody wrote. */
		dm_bits_clear(&space->present, dm_ram_pages(range));
	return result;
}

/* Leaves the file open, if there is one. Holds the lock. */
static int populate(struct dm_ram_space *space, struct dm_range range)
{
	bool on_tmpfs = dm_ram_on_tmpfs(dm_ram_of(space));
	int result = on_tmpfs ? dm_ram_open_file(space) : 0;
	uint64_t missing;

	if (result < 0)
		return result;
	dm_ram_consider_file(space, dm_end(range));
	missing = dm_ram_missing(space, range);
	if (!missing && !space->lent)
		return 0;
	if (!on_tmpfs) {
		if (dm_memory_charge(space->space.memory, missing))
			return -ENOSPC;
		space->charged += missing;
	}
	result = space->serial ? populate_file(space, range) : dm_ram_anon_take(space, range);
	dm_ram_recharge(space);
	return result;
}

static int ram_populate(struct dm_space *base, struct dm_range range, struct dm_error *error)
{
	DM_LOCK(&dm_ram_space_from(base)->lock);
	return dm_ram_failure(error, populate(dm_ram_space_from(base), range), "allocate");
}

static int ram_release(struct dm_space *base, struct dm_range range, struct dm_error *error)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	int result;

	DM_LOCK(&space->lock);
	result = space->serial ? dm_ram_open_file(space) : 0;
	if (space->serial && result >= 0)
		result = dm_sys(fallocate(space->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					  (off_t)range.offset, (off_t)range.length));
	if (!result)
		forget(space, range);
	return dm_ram_failure(error, result, "release");
}

static int ram_read(struct dm_space *base, struct dm_range range, void *data,
		    struct dm_error *error)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	int fd;

	{
		DM_LOCK(&space->lock);
		if (!space->serial) {
			dm_ram_anon_read(space, range, data);
			return 0;
		}
		fd = dm_ram_open_file(space);
	}
	return dm_ram_failure(error, fd < 0 ? fd : dm_read_at(fd, range, data), "read");
}

static int ram_write(struct dm_space *base, struct dm_range range, const void *data,
		     struct dm_error *error)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	void *address;
	int fd;

	{
		DM_LOCK(&space->lock);
		fd = populate(space, range);
		if (!fd && !space->serial) {
			dm_ram_anon_write(space, range, data);
			return 0;
		}
		fd = fd ?: space->fd;
	}
	/* A small page that is new would be zeroed first. */
	address = fd >= 0 && dm_ram_of(space)->huge ? dm_ram_map_to_overwrite(base, range) : NULL;
	if (address && !dm_guarded_stream(address, data, range.length))
		return 0;
	return dm_ram_failure(error, fd < 0 ? fd : dm_write_at(fd, range, data), "write");
}

static int ram_stat(struct dm_space *base, struct stat *status)
{
	DM_LOCK(&dm_ram_space_from(base)->lock);
	return dm_ram_stat_file(dm_ram_space_from(base), status);
}

static uint64_t ram_allocated(struct dm_space *base)
{
	DM_LOCK(&dm_ram_space_from(base)->lock);
	return dm_ram_taken(dm_ram_space_from(base));
}

static int ram_descriptor(struct dm_space *base, struct dm_error *error)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	int fd;

	DM_LOCK(&space->lock);
	fd = dm_ram_open_file(space);
	space->lent |= fd >= 0;
	return fd < 0 ? dm_ram_failure(error, fd, "open") : fd;
}

/* Holds the lock. */
static int export_file(struct dm_ram_space *space, bool writable, struct dm_export *export,
		       struct dm_error *error)
{
	int fd = dm_ram_open_file(space);
	struct stat status;

	if (fd == -EMFILE)
		return dm_fail(error, EMFILE,
			       "each attached file takes descriptors of the daemon's, and it has "
			       "none to spare; raise its limit (ulimit -Hn)");
	if (fd < 0 || fstat(fd, &status))
		return dm_ram_failure(error, fd < 0 ? fd : -errno, "export");
	if (!status.st_size)
		return 0;
	space->lent |= writable;
	/* Anyone could open a memfd again for writing, through a read-only descriptor. */
	if (fchmod(fd, 0600))
		return dm_ram_failure(error, -errno, "export");
	/* A duplicate would share our access mode, and be invisible to dm_space_is_shared(). */
	fd = dm_sys(open(DM_FD_PATH(fd), (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC));
	if (fd < 0)
		return dm_ram_failure(error, fd, "export");
	return dm_export_add(export, fd, dm_span(0, (uint64_t)status.st_size));
}

/* One descriptor has all of the space, whatever the part. */
static int ram_export(struct dm_space *base, struct dm_part *part, bool writable,
		      struct dm_export *export, struct dm_error *error)
{
	struct dm_ram_space *space = dm_ram_space_from(base);
	int result;

	DM_LOCK(&space->lock);
	result = export_file(space, writable, export, error);
	space->exports += !result;
	return result;
}

static void ram_unexport(struct dm_space *base, struct dm_part *part)
{
	DM_LOCK(&dm_ram_space_from(base)->lock);
	dm_ram_space_from(base)->exports--;
}

const struct dm_backend dm_ram_backend = {
	.type = "ram",
	.size_percent = 50,
	.pin_percent = 50,
	.has_numa_nodes = true,
	.open = dm_ram_open,
	.close = dm_ram_close,
	.create = ram_create,
	.destroy = ram_destroy,
	.resize = ram_resize,
	.populate = ram_populate,
	.release = ram_release,
	.read = ram_read,
	.write = ram_write,
	.allocated = ram_allocated,
	.set_capacity = dm_ram_set_capacity,
	.used = dm_ram_used,
	.seek = dm_ram_seek,
	.map = dm_ram_map,
	.map_to_overwrite = dm_ram_map_to_overwrite,
	.descriptor = ram_descriptor,
	.stat = ram_stat,
	.idle = ram_idle,
	.settle = dm_ram_settle,
	.mlock = dm_ram_mlock,
	.export = ram_export,
	.unexport = ram_unexport,
};
