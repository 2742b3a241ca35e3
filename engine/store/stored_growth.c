/* Telling an append from outside from a rewrite.
 *
 * Every block that was loaded or served has a sum, and a stale file serves only blocks that match
 * theirs. To go on past those, a *pass* takes the sums of further blocks, and then reads the known
 * ones and the new ones again. If all match, they are of one version. In that order, it does not
 * matter how often the file is appended to meanwhile. */
#include <dm/device.h>
#include <dm/io.h>
#include <dm/stored.h>

#define LEAST_WINDOW (8 * DM_MIB)
/* An append sets the mtime before the size. This is how long the size may take to follow. */
#define APPEND_MS 200
#define POLL_MS 2

struct pass {
	struct dm_stored *stored; /* set once it has begun */
	int fd;
	char *block;
	uint64_t size; /* that the known sums go by */
};

bool dm_stored_has_grown(const struct dm_stored *stored)
{
	return stored->rewritten && !stored->diverged && !stored->source.has_changes &&
	       stored->outside_size > stored->source.size;
}

static void end_pass(struct pass *pass)
{
	free(pass->block);
	if (!pass->stored)
		return;
	DM_LOCK(&pass->stored->node->lock);
	pass->stored->in_pass = false;
}

#define AUTO_PASS DM_CLEANUP(end_pass)

/* Gives -EAGAIN during another thread's pass. */
static int claim(struct pass *pass, struct dm_stored *stored)
{
	DM_LOCK(&stored->node->lock);
	if (!stored->rewritten || stored->diverged || stored->source.has_changes)
		return -ESTALE;
	if (stored->in_pass)
		return -EAGAIN;
	stored->in_pass = true;
	pass->stored = stored;
	pass->size = stored->source.size;
	return 0;
}

static int begin_pass(struct pass *pass, struct dm_stored *stored)
{
	int result;

	while ((result = claim(pass, stored)) == -EAGAIN)
		dm_sleep_ms(POLL_MS);
	if (result)
		return result;
	pass->fd = dm_stored_fd(stored, DM_FD_READ);
	pass->block = malloc(DM_BLOCK);
	if (pass->fd < 0)
		return pass->fd;
	return pass->block ? dm_stored_require_sums(stored, NULL) : -ENOMEM;
}

/* Whatever has changed since the last pass must have made the file longer. Gives -EAGAIN if that
 * may be about to show. */
static int check_status(struct dm_stored *stored, const struct stat *status, bool has_waited)
{
	uint64_t size = (uint64_t)status->st_size;

	DM_LOCK(&stored->node->lock);
	if (status->st_ino != stored->node->key.number || size < stored->passed_size)
		return -ESTALE;
	if (size > stored->passed_size ||
	    (size > stored->stamp.size && dm_same_time(status->st_mtim, stored->passed_mtime)))
		return 0;
	stored->growth_awaited |= has_waited;
	return stored->growth_awaited ? -ESTALE : -EAGAIN;
}

static int await_growth(const struct pass *pass, struct stat *status)
{
	for (uint64_t until_ms = dm_clock_ms() + APPEND_MS;; dm_sleep_ms(POLL_MS)) {
		bool has_waited = dm_clock_ms() >= until_ms;
		int result = dm_store_examine(dm_stored_store(pass->stored), pass->fd, "", status)
				     ?: check_status(pass->stored, status, has_waited);

		if (result != -EAGAIN || has_waited)
			return result;
	}
}

static uint64_t known_sum(struct dm_stored *stored, uint64_t block)
{
	DM_LOCK(&stored->node->lock);
	return dm_sums_get(&stored->sums, block);
}

/* The sum that a block has now, in the first `size` bytes of the file. */
static int take_sum(const struct pass *pass, uint64_t block, uint64_t size, uint64_t *sum)
{
	struct dm_range range = dm_clip((struct dm_range){ block * DM_BLOCK, DM_BLOCK }, size);
	int result = dm_read_at(pass->fd, range, pass->block);

	if (result)
		return result;
	pass->stored->node->tree->device->stats.store_read_bytes += range.length;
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
	DM_LOCK(&pass->stored->node->lock);
	pass->stored->diverged = true;
	return -ESTALE;
}

/* The first block from `block` on that is not a hole, or UINT64_MAX. */
static uint64_t next_data(const struct pass *pass, uint64_t block)
{
	off_t found = lseek(pass->fd, (off_t)(block * DM_BLOCK), SEEK_DATA);

	if (found < 0)
		return errno == ENXIO ? UINT64_MAX : block;
	return (uint64_t)found / DM_BLOCK;
}

/* The first block from `block` on that has a sum, or that should be zeros and is not a hole. */
static uint64_t next_known(const struct pass *pass, uint64_t block)
{
	struct dm_stored *stored = pass->stored;
	uint64_t listed = block;
	uint64_t zeros;

	pthread_mutex_lock(&stored->node->lock);
	zeros = dm_max(block, stored->sums.known_from);
	if (!dm_radix_next(&stored->sums.table, &listed))
		listed = UINT64_MAX;
	pthread_mutex_unlock(&stored->node->lock);
	return listed <= zeros ? listed : dm_min(listed, next_data(pass, zeros));
}

static int note_success(const struct pass *pass, const struct stat *status)
{
	struct dm_stored *stored = pass->stored;
	struct stat now;
	int result = dm_store_examine(dm_stored_store(stored), pass->fd, "", &now);

	/* What is cut off reads as zeros, both times. */
	if (result || now.st_size < status->st_size)
		return result ?: -ESTALE;
	DM_LOCK(&stored->node->lock);
	stored->passed_size = (uint64_t)status->st_size;
	stored->passed_mtime = status->st_mtim;
	stored->growth_awaited = false;
	return 0;
}

/* The second half of a pass. */
static int confirm(const struct pass *pass, const struct dm_growth *growth)
{
	uint64_t blocks = dm_div_up(pass->size, DM_BLOCK);
	int result = 0;

	for (uint64_t block = 0; !result && (block = next_known(pass, block)) < blocks; block++)
		result = compare(pass, block, pass->size, known_sum(pass->stored, block));
	for (uint64_t block = 0, sum; !result && (sum = dm_radix_next(&growth->sums, &block));
	     block++)
		result = compare(pass, block, growth->size, sum);
	return result ?: note_success(pass, &growth->status);
}

/* Holds the node's lock. */
static void adopt_sums(struct dm_stored *stored, const struct dm_growth *growth)
{
	for (uint64_t block = 0, sum; (sum = dm_radix_next(&growth->sums, &block)); block++)
		dm_sums_set(&stored->sums, block, sum);
}

void dm_growth_free(struct dm_growth *growth)
{
	dm_radix_clear(&growth->sums);
}

static bool is_known(struct dm_stored *stored, struct dm_range range)
{
	DM_FOR_PIECES(block, range, DM_BLOCK)
		if (known_sum(stored, block.offset / DM_BLOCK) == DM_SUM_UNKNOWN)
			return false;
	return true;
}

/* As much on each side of `range` as is known so far, so that all passes together read only a few
 * times the file. */
static struct dm_range window_around(struct dm_stored *stored, struct dm_range range)
{
	uint64_t margin = LEAST_WINDOW;

	DM_LOCK(&stored->node->lock);
	for (uint64_t block = 0; dm_radix_next(&stored->sums.table, &block); block++)
		margin += DM_BLOCK;
	return dm_clip(dm_span(range.offset - dm_min(range.offset, margin), dm_end(range) + margin),
		       stored->source.size);
}

static int learn_window(const struct pass *pass, struct dm_growth *growth, struct dm_range window)
{
	int result = 0;

	DM_FOR_PIECES(block, window, DM_BLOCK)
		if (!is_known(pass->stored, block) &&
		    (result = learn(pass, growth, block.offset / DM_BLOCK)))
			break;
	return result;
}

int dm_stored_vouch(struct dm_stored *stored, struct dm_range range)
{
	struct dm_kernel_ops *kernel = stored->node->tree->device->engine->kernel;
	DM_AUTO_GROWTH struct dm_growth growth = { 0 };
	AUTO_PASS struct pass pass = { 0 };
	int result = begin_pass(&pass, stored);

	if (result || is_known(stored, dm_clip(range, pass.size)))
		return result;
	growth.size = pass.size;
	result = await_growth(&pass, &growth.status)
			 ?: learn_window(&pass, &growth, window_around(stored, range))
			 ?: confirm(&pass, &growth);
	if (result)
		return result;
	/* So that the reader does not stop at the old size. */
	kernel->forget_attributes(kernel, stored->node);
	DM_LOCK(&stored->node->lock);
	adopt_sums(stored, &growth);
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

int dm_stored_examine_growth(struct dm_stored *stored, struct dm_growth *growth)
{
	AUTO_PASS struct pass pass = { 0 };
	int result = begin_pass(&pass, stored) ?: await_growth(&pass, &growth->status);

	if (result)
		return result;
	growth->old_size = pass.size;
	growth->size = (uint64_t)growth->status.st_size;
	if (growth->size <= growth->old_size)
		return -EALREADY;
	return learn_appended(&pass, growth) ?: confirm(&pass, growth);
}

void dm_stored_grow(struct dm_stored *stored, const struct dm_growth *growth)
{
	adopt_sums(stored, growth);
	stored->source.size = growth->size;
	stored->source.allocated = (uint64_t)growth->status.st_blocks * 512;
	stored->node->mtime = growth->status.st_mtim;
	stored->node->ctime = growth->status.st_ctim;
}
