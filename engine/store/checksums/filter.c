/* The filter's operations: checking what is read, and keeping the sums true to what is written. */
#include "filter.h"

#include <dm/tasks.h>

#include <inttypes.h>

/* A store that lags may give new bytes under an old status, or the reverse. Holds the lock. */
static bool may_be_lag(struct dm_checksums *checksums)
{
	checksums->mismatch_ms = checksums->mismatch_ms ?: dm_clock_ms();
	return dm_clock_ms() - checksums->mismatch_ms < checksums->file->store->lag_ms;
}

/* Learns a sum that is not known. Gives -EAGAIN if it is too early to tell. */
static int compare(struct dm_checksums *checksums, uint64_t block, uint64_t sum,
		   struct dm_error *error)
{
	struct dm_store_file *file = checksums->file;
	uint64_t expected;

	DM_LOCK(&checksums->lock);
	expected = dm_sums_get(&checksums->sums, block);
	if (expected == sum)
		return 0;
	if (expected == DM_SUM_UNKNOWN && file->coherence != DM_REWRITTEN) {
		dm_sums_set(&checksums->sums, block, sum);
		return 0;
	}
	if (file->coherence != DM_CURRENT) {
		if (expected != DM_SUM_UNKNOWN)
			checksums->diverged = true;
		dm_store_file_degrade(file, DM_REWRITTEN);
		return dm_store_fail_stale(error);
	}
	if (may_be_lag(checksums))
		return -EAGAIN;
	file->store->config.stats->checksum_errors++;
	return dm_fail(error, EIO,
		       "checksum mismatch in the store, in the 64 KiB at offset %" PRIu64,
		       block * DM_BLOCK);
}

static int try_read(struct dm_source *source, struct dm_range range, char *data, bool uncached,
		    struct dm_error *error)
{
	struct dm_checksums *checksums = checksums_of(source);
	struct dm_store_file *file = checksums->file;
	struct dm_range there = dm_clip(range, source->size);
	int result = dm_checksums_require(checksums, error);

	memset(data + there.length, 0, range.length - there.length);
	if (result || !there.length)
		return result;
	result = uncached ? file->store->ops->read_uncached(file, there, data, error)
			  : DM_SOURCE_CALL(source->lower, read, there, data, error);
	if (result)
		return result;
	/* After the read, so that a change made during it is not taken for damage. */
	if (!file->store->read_revalidates)
		DM_SOURCE_CALL(source->lower, revalidate);
	DM_FOR_PIECES(block, there, DM_BLOCK) {
		uint64_t sum = dm_sum_of(data + (block.offset - range.offset), block.length);

		result = compare(checksums, block.offset / DM_BLOCK, sum, error);
		if (result)
			break;
	}
	return result;
}

static int read_checked(struct dm_source *source, struct dm_range range, char *data, bool uncached,
			struct dm_error *error)
{
	int result = try_read(source, range, data, uncached, error);

	while (result == -EAGAIN) {
		dm_sleep_ms(checksums_of(source)->file->store->lag_ms / 4);
		result = try_read(source, range, data, true, error);
		if (!result)
			checksums_of(source)->mismatch_ms = 0;
	}
	return result;
}

static int filter_read(struct dm_source *source, struct dm_range range, void *data,
		       struct dm_error *error)
{
	int result = read_checked(source, range, data, false, error);

	if (result != -ESTALE || dm_checksums_learn_range(checksums_of(source), range))
		return result;
	if (error)
		error->text[0] = '\0';
	return read_checked(source, range, data, false, error);
}

static void set_sum(struct dm_checksums *checksums, uint64_t offset, uint64_t sum)
{
	DM_LOCK(&checksums->lock);
	dm_sums_set(&checksums->sums, offset / DM_BLOCK, sum);
}

/* Loads the sums for a change. The count that it returns rises if the change reaches the data. */
static uint64_t begin_change(struct dm_checksums *checksums)
{
	dm_checksums_prepare(checksums);
	return checksums->file->data_changes;
}

static int filter_write(struct dm_source *source, struct dm_range range, const void *data,
			struct dm_error *error)
{
	struct dm_checksums *checksums = checksums_of(source);
	uint64_t before = begin_change(checksums);
	int result = DM_SOURCE_CALL(source->lower, write, range, data, error);

	if (checksums->file->data_changes == before)
		return result;
	DM_FOR_PIECES(block, range, DM_BLOCK) {
		const char *bytes = (const char *)data + (block.offset - range.offset);

		set_sum(checksums, block.offset,
			result ? DM_SUM_UNKNOWN : dm_sum_of(bytes, block.length));
	}
	return result;
}

static int filter_write_conflict(struct dm_source *source, struct dm_range range, const void *data,
				 uint64_t size, struct dm_error *error)
{
	int result = DM_SOURCE_CALL(source->lower, write_conflict, range, data, size, error);

	if (!result)
		checksums_of(source)->diverged = true;
	return result;
}

/* The sum that the last block will have once the file is cut at `size`, if it needs a new one. */
static int sum_after_cut(struct dm_source *source, uint64_t size, uint64_t *sum,
			 struct dm_error *error)
{
	struct dm_range block = { dm_round_down(size, DM_BLOCK), DM_BLOCK };
	DM_AUTO_STAGING char *staging = NULL;
	int result;

	if (size >= source->size || size == block.offset || source->stale)
		return 0;
	staging = dm_staging_take();
	result = staging ? filter_read(source, block, staging, error) : -ENOMEM;
	if (!result)
		*sum = dm_sum_of(staging, size - block.offset);
	return result;
}

static int filter_resize(struct dm_source *source, uint64_t size, struct dm_error *error)
{
	struct dm_checksums *checksums = checksums_of(source);
	uint64_t sum = 0, old_size = source->size;
	int result = sum_after_cut(source, size, &sum, error);
	uint64_t before = result ? 0 : begin_change(checksums);

	result = result ?: DM_SOURCE_CALL(source->lower, resize, size, error);
	if (result && (source->size == old_size || source->size != size))
		return result;
	/* A stale file is cut for its remaining users only. */
	if (checksums->file->data_changes == before) {
		checksums->diverged = true;
		if (!sum && size % DM_BLOCK && size == source->size)
			sum = DM_SUM_UNKNOWN;
	}
	DM_LOCK(&checksums->lock);
	dm_sums_zero(&checksums->sums, dm_div_up(size, DM_BLOCK), UINT64_MAX);
	if (sum)
		dm_sums_set(&checksums->sums, size / DM_BLOCK, sum);
	return result;
}

/* A block with no sum is unknown already, or zeros whether it was punched or not. */
static void forget_sums(struct dm_checksums *checksums, struct dm_range range)
{
	DM_LOCK(&checksums->lock);
	for (uint64_t block = range.offset / DM_BLOCK;
	     dm_radix_next(&checksums->sums.table, &block) && block * DM_BLOCK < dm_end(range);
	     block++)
		dm_sums_set(&checksums->sums, block, DM_SUM_UNKNOWN);
}

static int filter_punch(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	struct dm_checksums *checksums = checksums_of(source);
	uint64_t before = begin_change(checksums);
	int result = DM_SOURCE_CALL(source->lower, punch, range, error);

	if (result && checksums->file->data_changes != before)
		forget_sums(checksums, range);
	if (result)
		return result;
	DM_LOCK(&checksums->lock);
	dm_sums_zero(&checksums->sums, range.offset / DM_BLOCK, dm_div_up(dm_end(range), DM_BLOCK));
	/* These zeros may be served from memory, with no sum to show for them. */
	if (range.offset / DM_BLOCK < checksums->sums.known_from)
		checksums->diverged = true;
	return 0;
}

static bool filter_differs(struct dm_source *source, uint64_t block, const void *data,
			   size_t length)
{
	dm_checksums_prepare(checksums_of(source));
	return known_sum(checksums_of(source), block) != dm_sum_of(data, length);
}

static uint64_t filter_sum(struct dm_source *source, uint64_t block)
{
	uint64_t sum = checksums_of(source)->loaded ? known_sum(checksums_of(source), block) : 0;

	return sum == DM_SUM_UNKNOWN ? 0 : sum;
}

static void filter_note_zeros(struct dm_source *source, struct dm_range range)
{
	DM_FOR_PIECES(block, range, DM_BLOCK)
		set_sum(checksums_of(source), block.offset, DM_SUM_ZEROS);
}

static const struct dm_source_ops filter_ops = {
	.read = filter_read,
	.write = filter_write,
	.write_conflict = filter_write_conflict,
	.resize = filter_resize,
	.punch = filter_punch,
	.differs = filter_differs,
	.sum = filter_sum,
	.seal = dm_checksums_seal,
	.note_zeros = filter_note_zeros,
	.is_unsealed = dm_checksums_is_unsealed,
};

void dm_checksums_init(struct dm_checksums *checksums, struct dm_store_file *file)
{
	DM_LOCK(&file->lock);
	*checksums = (struct dm_checksums){ .source = { .ops = &filter_ops,
							.lower = &file->source,
							.size = file->source.size,
							.allocated = file->source.allocated },
					    .file = file,
					    .lock = PTHREAD_MUTEX_INITIALIZER };
	DM_RANK_MUTEX(&checksums->lock, DM_LOCK_STORE_FILE);
	file->source.filter = &checksums->source;
	/* Only now, since a file goes stale under no lock. */
	if (file->source.stale)
		checksums->source.stale = true;
}

void dm_checksums_free(struct dm_checksums *checksums)
{
	checksums->file->source.filter = NULL;
	dm_radix_clear(&checksums->sums.table);
}

int dm_checksums_begin_verify(struct dm_checksums *checksums, bool *unchecked,
			      struct dm_error *error)
{
	int result = dm_store_file_revalidate(checksums->file);

	if (result)
		return dm_fail_call(error, result, "cannot find it in the store");
	dm_checksums_renew(checksums);
	result = dm_checksums_require(checksums, error);
	DM_LOCK(&checksums->lock);
	*unchecked = !result && checksums->source.size &&
		     !(dm_checksums_are_lasting(checksums) && dm_sums_complete(&checksums->sums));
	return result;
}

/* The first block at or after `offset` that is data, or that should be. */
static uint64_t next_to_verify(struct dm_checksums *checksums, uint64_t offset)
{
	uint64_t found = DM_SOURCE_CALL(&checksums->source, seek, offset, false);
	uint64_t data = dm_round_down(found, DM_BLOCK);
	uint64_t block = offset / DM_BLOCK;

	DM_LOCK(&checksums->lock);
	if (dm_radix_next(&checksums->sums.table, &block))
		return dm_min(data, block * DM_BLOCK);
	return data;
}

int dm_checksums_verify_next(struct dm_checksums *checksums, uint64_t *offset,
			     struct dm_error *error)
{
	uint64_t start = next_to_verify(checksums, *offset);
	struct dm_range piece =
		dm_clip((struct dm_range){ start, DM_STAGING_SIZE }, checksums->source.size);
	DM_AUTO_STAGING char *staging = piece.length ? dm_staging_take() : NULL;

	*offset = piece.length ? start + DM_STAGING_SIZE : DM_SIZE_MAX;
	if (!piece.length)
		return 0;
	return staging ? read_checked(&checksums->source, piece, staging, true, error) : -ENOMEM;
}

void dm_checksums_verified(struct dm_checksums *checksums)
{
	pthread_mutex_lock(&checksums->lock);
	/* Whatever was skipped is a hole. */
	checksums->sums.known_from = 0;
	checksums->verified = true;
	checksums->sealed_generation = 0;
	pthread_mutex_unlock(&checksums->lock);
	dm_store_file_notify(checksums->file, DM_STORE_CHANGED);
}
