/* Reading a store file, and checking what comes back. */
#include <dm/device.h>
#include <dm/io.h>
#include <dm/stored.h>

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>

#define SECTOR (4 * DM_KIB)
/* For less than this, the page cache is as quick, and its second copy is small. */
#define WORTH_DIRECT (256 * DM_KIB)

static uint64_t stored_size(struct dm_stored *stored)
{
	DM_LOCK(&stored->node->lock);
	return stored->source.size;
}

/* Whether the host's page cache has the start of `range`. */
static bool is_cached(int fd, struct dm_range range)
{
	unsigned char present[WORTH_DIRECT / SECTOR];
	size_t count = WORTH_DIRECT / (size_t)sysconf(_SC_PAGESIZE);
	void *view = mmap(NULL, WORTH_DIRECT, PROT_NONE, MAP_SHARED, fd, (off_t)range.offset);
	bool cached = view != MAP_FAILED && !mincore(view, WORTH_DIRECT, present) &&
		      !memchr(present, 0, count);

	if (view != MAP_FAILED)
		munmap(view, WORTH_DIRECT);
	return cached;
}

static bool allows_direct(struct dm_stored *stored)
{
	DM_LOCK(&stored->node->lock);
	return !stored->no_direct;
}

/* Reads as much as it can around the page cache. Any failure is left for a plain read to meet. */
static uint64_t read_directly(struct dm_stored *stored, struct dm_range range, void *data)
{
	uint64_t length = dm_round_down(range.length, SECTOR);
	int result;

	if (!length || (uintptr_t)data % SECTOR || !allows_direct(stored))
		return 0;
	result = dm_stored_fd(stored, DM_FD_DIRECT);
	if (result >= 0)
		result = dm_read_at(result, (struct dm_range){ range.offset, length }, data);
	if (result == -EINVAL || result == -EOPNOTSUPP) {
		DM_LOCK(&stored->node->lock);
		stored->no_direct = true;
	}
	return result ? 0 : length;
}

static void forget(int fd, struct dm_range range)
{
	range = dm_widen(range, SECTOR);
	if (range.length)
		posix_fadvise(fd, (off_t)range.offset, (off_t)range.length, POSIX_FADV_DONTNEED);
}

static int read_bytes(struct dm_stored *stored, struct dm_range range, char *data, bool from_disk)
{
	int fd = dm_stored_fd(stored, DM_FD_READ);
	struct dm_range rest = range;
	bool around_cache;
	int result;

	if (fd < 0)
		return fd;
	around_cache = from_disk || (range.length >= WORTH_DIRECT && !is_cached(fd, range));
	if (around_cache)
		rest = dm_span(range.offset + read_directly(stored, range, data), dm_end(range));
	if (from_disk)
		forget(fd, rest);
	result = dm_read_at(fd, rest, data + (rest.offset - range.offset));
	/* A store without O_DIRECT is not to leave a second copy on the host. */
	if (around_cache && rest.length >= WORTH_DIRECT)
		forget(fd, rest);
	return result;
}

static int fail_stale(struct dm_error *error)
{
	return dm_fail(error, ESTALE, "the file was changed in the store while it was open here");
}

/* A remote store may give new bytes under an old status, or the reverse, until its caches lapse.
 * Holds the node's lock. */
static bool may_be_lag(struct dm_stored *stored)
{
	if (!dm_stored_store(stored)->remote)
		return false;
	stored->mismatch_ms = stored->mismatch_ms ?: dm_clock_ms();
	return dm_clock_ms() - stored->mismatch_ms < DM_STORE_LAG_MS;
}

/* Gives -EAGAIN if it is too early to tell. */
static int compare(struct dm_stored *stored, uint64_t block, uint64_t sum, struct dm_error *error)
{
	uint64_t expected;

	DM_LOCK(&stored->node->lock);
	expected = dm_sums_get(&stored->sums, block);
	if (expected == sum)
		return 0;
	if (expected == DM_SUM_UNKNOWN && !stored->rewritten) {
		dm_sums_set(&stored->sums, block, sum);
		return 0;
	}
	if (stored->source.stale || stored->doubted || stored->unsure_until_ms) {
		stored->source.stale = stored->rewritten = true;
		stored->diverged |= expected != DM_SUM_UNKNOWN;
		return fail_stale(error);
	}
	if (may_be_lag(stored))
		return -EAGAIN;
	stored->node->tree->device->stats.checksum_errors++;
	return dm_fail(error, EIO,
		       "checksum mismatch in the store, in the 64 KiB at offset %" PRIu64,
		       block * DM_BLOCK);
}

static int try_read(struct dm_stored *stored, struct dm_range range, char *data, bool from_disk,
		    struct dm_error *error)
{
	struct dm_range there = dm_clip(range, stored_size(stored));
	int result = dm_stored_require_sums(stored, error);

	if (result)
		return result;
	result = there.length ? read_bytes(stored, there, data, from_disk) : 0;
	if (result == -ESTALE && dm_stored_was_removed(stored))
		return dm_fail(error, ESTALE,
			       "the file was removed, and the store has not kept it");
	if (result && dm_stored_check(stored) == -ESTALE)
		return fail_stale(error);
	if (result)
		return dm_fail_call(error, result == -EAGAIN ? -EIO : result,
				    "cannot read the store");
	memset(data + there.length, 0, range.length - there.length);
	if (!there.length)
		return 0;
	stored->node->tree->device->stats.store_read_bytes += there.length;
	/* After the read, so that a change made during it is not taken for damage. */
	dm_stored_check(stored);
	DM_FOR_PIECES(block, there, DM_BLOCK) {
		uint64_t sum = dm_sum_of(data + (block.offset - range.offset), block.length);

		result = compare(stored, block.offset / DM_BLOCK, sum, error);
		if (result)
			break;
	}
	return result;
}

static int read_checked(struct dm_stored *stored, struct dm_range range, char *data, bool from_disk,
			struct dm_error *error)
{
	int result = try_read(stored, range, data, from_disk, error);

	if (result != -EAGAIN)
		return result;
	while (result == -EAGAIN) {
		dm_sleep_ms(DM_STORE_LAG_MS / 4);
		result = try_read(stored, range, data, true, error);
	}
	if (!result) {
		DM_LOCK(&stored->node->lock);
		stored->mismatch_ms = 0;
	}
	return result;
}

int dm_stored_read(struct dm_stored *stored, struct dm_range range, void *data,
		   struct dm_error *error)
{
	int result = read_checked(stored, range, data, false, error);

	if (result != -ESTALE || dm_stored_vouch(stored, range))
		return result;
	if (error)
		error->text[0] = '\0';
	return read_checked(stored, range, data, false, error);
}

uint64_t dm_stored_seek(struct dm_stored *stored, uint64_t offset, bool hole)
{
	uint64_t size = stored_size(stored);
	int fd = offset < size ? dm_stored_fd(stored, DM_FD_READ) : -ENXIO;
	off_t found = fd < 0 ? -1 : lseek(fd, (off_t)offset, hole ? SEEK_HOLE : SEEK_DATA);

	if (found >= 0)
		return (uint64_t)found;
	if ((fd < 0 ? -fd : errno) == ENXIO)
		return hole ? offset : DM_SIZE_MAX;
	return hole ? size : offset;
}

bool dm_stored_differs(struct dm_stored *stored, uint64_t block, const void *data, size_t length)
{
	uint64_t sum = dm_sum_of(data, length);

	dm_stored_prepare_sums(stored);
	DM_LOCK(&stored->node->lock);
	return dm_sums_get(&stored->sums, block) != sum;
}

/* The first block at or after `offset` that is data, or that should be. */
static uint64_t next_to_verify(struct dm_stored *stored, uint64_t offset)
{
	uint64_t data = dm_round_down(dm_stored_seek(stored, offset, false), DM_BLOCK);
	uint64_t block = offset / DM_BLOCK;

	DM_LOCK(&stored->node->lock);
	if (dm_radix_next(&stored->sums.table, &block))
		return dm_min(data, block * DM_BLOCK);
	return data;
}

int dm_stored_verify_next(struct dm_stored *stored, uint64_t *offset, struct dm_error *error)
{
	uint64_t start = next_to_verify(stored, *offset);
	struct dm_range piece =
		dm_clip((struct dm_range){ start, DM_STAGING_SIZE }, stored_size(stored));
	DM_AUTO_STAGING char *staging = piece.length ? dm_staging_take() : NULL;

	*offset = piece.length ? start + DM_STAGING_SIZE : DM_SIZE_MAX;
	if (!piece.length)
		return 0;
	return staging ? read_checked(stored, piece, staging, true, error) : -ENOMEM;
}

bool dm_stored_is_checked(struct dm_stored *stored)
{
	DM_LOCK(&stored->node->lock);
	return !stored->source.size || (stored->sums.lasting && dm_sums_complete(&stored->sums));
}

void dm_stored_verified(struct dm_stored *stored)
{
	DM_LOCK(&stored->node->lock);
	/* Whatever was skipped is a hole. */
	stored->sums.known_from = 0;
	stored->sums.lasting = stored->sums.changed = true;
	dm_flusher_watch(stored->node->file);
}
