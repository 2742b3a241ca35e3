/* Reading a store file. */
#include "posix.h"

#include <sys/mman.h>

#define SECTOR (4 * DM_KIB)
/* For less than this, the page cache is as quick, and its second copy is small. */
#define WORTH_DIRECT (256 * DM_KIB)

/* What mincore() says of the WORTH_DIRECT bytes at `offset`. */
static bool seems_cached(int fd, uint64_t offset)
{
	unsigned char present[WORTH_DIRECT / SECTOR];
	size_t count = WORTH_DIRECT / (size_t)sysconf(_SC_PAGESIZE);
	void *view = mmap(NULL, WORTH_DIRECT, PROT_NONE, MAP_SHARED, fd, (off_t)offset);
	bool cached = view != MAP_FAILED && !mincore(view, WORTH_DIRECT, present) &&
		      !memchr(present, 0, count);

	if (view != MAP_FAILED)
		munmap(view, WORTH_DIRECT);
	return cached;
}

/* Whether the host's page cache is known to have the start of `range`. To one who neither owns a
 * file nor may write it, mincore() says that it has every page, even far past the end. */
static bool is_cached(const struct posix_file *file, int fd, struct dm_range range)
{
	return seems_cached(fd, range.offset) &&
	       !seems_cached(fd, dm_round_up(file->base.source.size, DM_GIB));
}

/* Reads as much as it can around the page cache. Any failure is left for a plain read to meet. */
static uint64_t read_directly(struct posix_file *file, struct dm_range range, void *data)
{
	uint64_t length = dm_round_down(range.length, SECTOR);
	int result;

	if (!length || (uintptr_t)data % SECTOR || file->no_direct)
		return 0;
	result = dm_posix_fd(file, FD_DIRECT);
	if (result >= 0)
		result = dm_read_at(result, (struct dm_range){ range.offset, length }, data);
	if (result == -EINVAL || result == -EOPNOTSUPP)
		file->no_direct = true;
	return result ? 0 : length;
}

static void drop_cached(int fd, struct dm_range range)
{
	range = dm_widen(range, SECTOR);
	if (range.length)
		posix_fadvise(fd, (off_t)range.offset, (off_t)range.length, POSIX_FADV_DONTNEED);
}

static int read_bytes(struct posix_file *file, struct dm_range range, char *data, bool from_disk)
{
	int fd = dm_posix_fd(file, FD_READ);
	struct dm_range rest = range;
	bool around_cache;
	int result;

	if (fd < 0)
		return fd;
	if (file->base.store->by_path)
		return dm_posix_read_object(file, range, data);
	around_cache = from_disk || (range.length >= WORTH_DIRECT && !is_cached(file, fd, range));
	if (around_cache)
		rest = dm_span(range.offset + read_directly(file, range, data), dm_end(range));
	if (from_disk)
		drop_cached(fd, rest);
	result = dm_read_at(fd, rest, data + (rest.offset - range.offset));
	/* A store without O_DIRECT is not to leave a second copy on the host. */
	if (around_cache && rest.length >= WORTH_DIRECT)
		drop_cached(fd, rest);
	return result;
}

static int read_file(struct posix_file *file, struct dm_range range, char *data, bool from_disk,
		     struct dm_error *error)
{
	struct dm_source *source = &file->base.source;
	struct dm_range there = dm_clip(range, source->size);
	int result = there.length ? read_bytes(file, there, data, from_disk) : 0;

	if (result == -ESTALE && dm_posix_was_removed(source))
		return dm_fail(error, ESTALE,
			       "the file was removed, and the store has not kept it");
	if (result && dm_posix_revalidate(source) == -ESTALE)
		return dm_store_fail_stale(error);
	if (result)
		return dm_fail_call(error, result == -EAGAIN ? -EIO : result,
				    "cannot read the store");
	memset(data + there.length, 0, range.length - there.length);
	file->base.store->config.stats->read_bytes += there.length;
	return 0;
}

int dm_posix_read(struct dm_source *source, struct dm_range range, void *data,
		  struct dm_error *error)
{
	return read_file(SOURCE_FILE(source), range, data, false, error);
}

int dm_posix_read_uncached(struct dm_store_file *base, struct dm_range range, void *data,
			   struct dm_error *error)
{
	return read_file(POSIX_FILE(base), range, data, true, error);
}

int dm_posix_peek(struct dm_source *source, struct dm_range range, void *data)
{
	struct posix_file *file = SOURCE_FILE(source);
	int fd = dm_posix_fd(file, FD_READ);

	if (fd >= 0 && file->base.store->by_path)
		return dm_posix_read_object(file, range, data);
	return fd < 0 ? fd : dm_read_at(fd, range, data);
}

static uint64_t seek(struct posix_file *file, uint64_t offset, bool hole, uint64_t size)
{
	int fd = offset < size ? dm_posix_fd(file, FD_READ) : -ENXIO;
	off_t found = fd < 0 ? -1 : lseek(fd, (off_t)offset, hole ? SEEK_HOLE : SEEK_DATA);

	if (found >= 0)
		return (uint64_t)found;
	if ((fd < 0 ? -fd : errno) == ENXIO)
		return hole ? offset : DM_SIZE_MAX;
	return hole ? size : offset;
}

uint64_t dm_posix_seek(struct dm_source *source, uint64_t offset, bool hole)
{
	return seek(SOURCE_FILE(source), offset, hole, source->size);
}

uint64_t dm_posix_next_data(struct dm_store_file *base, uint64_t offset)
{
	return seek(POSIX_FILE(base), offset, false, DM_SIZE_MAX);
}

int dm_posix_stat_now(struct dm_store_file *base, struct stat *status)
{
	struct posix_file *file = POSIX_FILE(base);
	int fd = dm_posix_fd(file, FD_READ);
	int result = fd < 0 ? fd : dm_posix_examine(store_of(file), fd, "", status);

	return !result && !has_our_number(file, status) ? -ESTALE : result;
}
