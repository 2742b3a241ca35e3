/* Telling an append from outside from a rewrite.
 *
 * Every block that was loaded or served has a sum, and a stale file serves only blocks that match
 * theirs. To go on past those, a *pass* takes the sums of further blocks, and then reads the known
 * ones and the new ones again. If all match, they are of one version. In that order, it does not
 * matter how often the file is appended to meanwhile. */
#include "filter.h"

#define LEAST_WINDOW (8 * DM_MIB)
/* An append sets the mtime before the size. This is how long the size may take to follow. */
#define APPEND_MS 200
#define POLL_MS 2

struct pass {
	struct dm_checksums *checksums;
	struct dm_store_file *file;
	char *block;
	uint64_t size; /* that the known sums go by */
};

static bool may_be_append(const struct dm_checksums *checksums)
{
	return checksums->file->coherence == DM_REWRITTEN && !checksums->diverged &&
	       !checksums->source.has_changes;
}

bool dm_checksums_may_have_grown(const struct dm_checksums *checksums)
{
	return may_be_append(checksums) && checksums->file->outside_size > checksums->source.size;
}

/* Holds the pass lease, as do all that take a pass. The caller frees the `block`. */
static int begin_pass(struct pass *pass, struct dm_checksums *checksums)
{
	if (!may_be_append(checksums))
		return -ESTALE;
	*pass = (struct pass){ checksums, checksums->file, malloc(DM_BLOCK),
			       checksums->source.size };
	return pass->block ? dm_checksums_require(checksums, NULL) : -ENOMEM;
}

static void end_pass(struct pass *pass)
{
	free(pass->block);
}

/* Whatever has changed since the last pass, or else since the version, must have made the file
 * longer. Gives -EAGAIN if that may be about to show. */
static int check_status(const struct pass *pass, const struct stat *status, bool has_waited)
{
	struct dm_checksums *checksums = pass->checksums;
	uint64_t size = (uint64_t)status->st_size;
	struct dm_version version;
	uint64_t before;

	pass->file->store->ops->get_version(pass->file, &version);
	before = dm_max(version.size, checksums->passed_size);
	if (size < before)
		return -ESTALE;
	if (size > before ||
	    (size > version.size && dm_same_time(status->st_mtim, checksums->passed_mtime)))
		return 0;
	checksums->growth_awaited |= has_waited;
	return checksums->growth_awaited ? -ESTALE : -EAGAIN;
}

static int await_growth(const struct pass *pass, struct stat *status)
{
	for (uint64_t until_ms = dm_clock_ms() + APPEND_MS;; dm_sleep_ms(POLL_MS)) {
		bool has_waited = dm_clock_ms() >= until_ms;
		int result = pass->file->store->ops->stat_now(pass->file, status)
				     ?: check_status(pass, status, has_waited);

		if (result != -EAGAIN || has_waited)
			return result;
	}
}

/* The sum that a block has now, in the first `size` bytes of the file. */
static int take_sum(const struct pass *pass, uint64_t block, uint64_t size, uint64_t *sum)
{
	struct dm_range range = dm_clip((struct dm_range){ block * DM_BLOCK, DM_BLOCK }, size);
	int result = DM_SOURCE_CALL(&pass->file->source, peek, range, pass->block);

	if (result)
		return result;
	pass->file->store->config.stats->read_bytes += range.length;
	*sum = dm_sum_of(pass->block, range.length);
	return 0;
}

static int learn(const struct pass *pass, struct dm_growth *growth, uint64_t block)
{
	uint64_t sum = 0;

	return take_sum(pass, block, growth->size, &sum) ?: dm_radix_set(&growth->sums, block, sum);
}

static int compare(const struct pass *pass, uint64_t block, uint64_t size, uint64_t expected)
{
	uint64_t sum = expected;
	int result = expected == DM_SUM_UNKNOWN ? 0 : take_sum(pass, block, size, &sum);

	if (sum == expected)
		return result;
	pass->checksums->diverged = true;
	return -ESTALE;
}

/* The first block from `block` on that is not a hole, or UINT64_MAX. */
static uint64_t next_data(const struct pass *pass, uint64_t block)
{
	uint64_t found = pass->file->store->ops->next_data(pass->file, block * DM_BLOCK);

	return found == DM_SIZE_MAX ? UINT64_MAX : found / DM_BLOCK;
}

/* The first block from `block` on that has a sum, or that should be zeros and is not a hole. */
static uint64_t next_known(const struct pass *pass, uint64_t block)
{
	struct dm_checksums *checksums = pass->checksums;
	uint64_t listed = block;
	uint64_t zeros;

	pthread_mutex_lock(&checksums->lock);
	zeros = dm_max(block, checksums->sums.known_from);
	if (!dm_radix_next(&checksums->sums.table, &listed))
		listed = UINT64_MAX;
	pthread_mutex_unlock(&checksums->lock);
	return listed <= zeros ? listed : dm_min(listed, next_data(pass, zeros));
}

static int note_success(const struct pass *pass, const struct stat *status)
{
	struct dm_checksums *checksums = pass->checksums;
	struct stat now;
	int result = pass->file->store->ops->stat_now(pass->file, &now);

	/* What is cut off reads as zeros, both times. */
	if (result || now.st_size < status->st_size)
		return result ?: -ESTALE;
	checksums->passed_size = (uint64_t)status->st_size;
	checksums->passed_mtime = status->st_mtim;
	checksums->growth_awaited = false;
	return 0;
}

/* The second half of a pass. */
static int confirm(const struct pass *pass, const struct dm_growth *growth)
{
	uint64_t blocks = dm_div_up(pass->size, DM_BLOCK);
	int result = 0;

	for (uint64_t block = 0; !result && (block = next_known(pass, block)) < blocks; block++)
		result = compare(pass, block, pass->size, known_sum(pass->checksums, block));
	for (uint64_t block = 0, sum; !result && (sum = dm_radix_next(&growth->sums, &block));
	     block++)
		result = compare(pass, block, growth->size, sum);
	return result ?: note_success(pass, &growth->status);
}

static void adopt_sums(struct dm_checksums *checksums, const struct dm_growth *growth)
{
	DM_LOCK(&checksums->lock);
	for (uint64_t block = 0, sum; (sum = dm_radix_next(&growth->sums, &block)); block++)
		dm_sums_set(&checksums->sums, block, sum);
}

void dm_growth_free(struct dm_growth *growth)
{
	dm_radix_clear(&growth->sums);
}

static bool is_known(struct dm_checksums *checksums, struct dm_range range)
{
	DM_FOR_PIECES(block, range, DM_BLOCK)
		if (known_sum(checksums, block.offset / DM_BLOCK) == DM_SUM_UNKNOWN)
			return false;
	return true;
}

/* As much on each side of `range` as is known so far, so that all passes together read only a few
 * times the file. */
static struct dm_range window_around(struct dm_checksums *checksums, struct dm_range range)
{
	uint64_t margin = LEAST_WINDOW;

	DM_LOCK(&checksums->lock);
	for (uint64_t block = 0; dm_radix_next(&checksums->sums.table, &block); block++)
		margin += DM_BLOCK;
	return dm_clip(dm_span(range.offset - dm_min(range.offset, margin), dm_end(range) + margin),
		       checksums->source.size);
}

static int learn_window(const struct pass *pass, struct dm_growth *growth, struct dm_range window)
{
	int result = 0;

	DM_FOR_PIECES(block, window, DM_BLOCK)
		if (!is_known(pass->checksums, block) &&
		    (result = learn(pass, growth, block.offset / DM_BLOCK)))
			break;
	return result;
}

int dm_checksums_learn_range(struct dm_checksums *checksums, struct dm_range range)
{
	DM_AUTO_GROWTH struct dm_growth growth = { 0 };
	DM_LEASE(&checksums->pass_lease, DM_LOCK_APPEND_PASS);
	DM_CLEANUP(end_pass) struct pass pass = { 0 };
	int result = begin_pass(&pass, checksums);

	if (result || is_known(checksums, dm_clip(range, pass.size)))
		return result;
	growth.size = pass.size;
	result = await_growth(&pass, &growth.status)
			 ?: learn_window(&pass, &growth, window_around(checksums, range))
			 ?: confirm(&pass, &growth);
	if (result)
		return result;
	/* So that the reader does not stop at the old size. */
	dm_store_file_notify(checksums->file, DM_STORE_GREW);
	adopt_sums(checksums, &growth);
	return 0;
}

/* The block that had the old end, and all data after it. A block with no sum there means zeros. */
static int learn_appended(const struct pass *pass, struct dm_growth *growth)
{
	uint64_t blocks = dm_div_up(growth->size, DM_BLOCK);
	int result = 0;

	for (uint64_t block = pass->size / DM_BLOCK; !result && block < blocks;
	     block = next_data(pass, block + 1))
		result = learn(pass, growth, block);
	return result;
}

int dm_checksums_examine_growth(struct dm_checksums *checksums, struct dm_growth *growth)
{
	DM_LEASE(&checksums->pass_lease, DM_LOCK_APPEND_PASS);
	DM_CLEANUP(end_pass) struct pass pass = { 0 };
	int result = begin_pass(&pass, checksums) ?: await_growth(&pass, &growth->status);

	if (result)
		return result;
	growth->old_size = pass.size;
	growth->size = (uint64_t)growth->status.st_size;
	if (growth->size <= growth->old_size)
		return -EALREADY;
	return learn_appended(&pass, growth) ?: confirm(&pass, growth);
}

void dm_checksums_grow(struct dm_checksums *checksums, const struct dm_growth *growth)
{
	adopt_sums(checksums, growth);
	DM_LOCK(&checksums->file->lock);
	dm_store_file_set_size(checksums->file, growth->size,
			       (uint64_t)growth->status.st_blocks * 512);
}
