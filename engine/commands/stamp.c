#include <dm/hash.h>
#include <dm/stamp.h>
#include <dm/sums.h>

#include <endian.h>
#include <sys/random.h>

/* One thread's share at a time, and what it reads at once. */
#define SLICE (32 * DM_MIB)
#define PIECE (256 * DM_KIB)
#define SLICES_AT_ONCE 8

struct digest {
	struct dm_file *file;
	struct dm_range blocks;
	struct dm_job *job;
	_Atomic uint64_t value; /* a sum over blocks, so that their order does not matter */
};

static int add_piece(struct digest *digest, struct dm_range piece, char *data,
		     struct dm_error *error)
{
	struct dm_file *file = digest->file;
	bool is_read = false;

	DM_FOR_PIECES(block, piece, DM_BLOCK) {
		uint64_t number = block.offset / DM_BLOCK;
		uint64_t sum = file->ops->known_sum ? file->ops->known_sum(file, number) : 0;

		if (!sum && !is_read) {
			size_t count;
			int result = dm_file_read(file, piece, data, &count, error);

			if (result)
				return result;
			memset(data + count, 0, piece.length - count);
			is_read = true;
		}
		sum = htole64(sum ?: dm_sum_of(data + (block.offset - piece.offset), block.length));
		digest->value += XXH3_64bits_withSeed(&sum, sizeof(sum), number);
	}
	return 0;
}

static int add_slice(uint64_t index, void *context, struct dm_error *error)
{
	struct digest *digest = context;
	struct dm_range slice = { digest->blocks.offset + index * SLICE, SLICE };
	DM_AUTO_FREE char *data = malloc(PIECE);
	int result = data ? dm_job_check(digest->job, error) : -ENOMEM;

	slice = dm_overlap(slice, digest->blocks);
	DM_FOR_PIECES(piece, slice, PIECE)
		result = result ?: add_piece(digest, piece, data, error);
	return result;
}

static int digest_of(struct dm_file *file, const struct dm_ranges *ranges, uint64_t *value,
		     struct dm_job *job, struct dm_error *error)
{
	struct digest digest = { .file = file, .job = job };
	DM_AUTO_RANGES struct dm_ranges blocks = { 0 };
	int result = dm_ranges_add_widened(&blocks, ranges, DM_BLOCK, dm_file_size(file));

	DM_FOR_RANGES(range, &blocks) {
		digest.blocks = *range;
		result = result
				 ?: dm_parallel((struct dm_loop){ .count = dm_div_up(range->length,
										     SLICE),
								  .width = SLICES_AT_ONCE,
								  .run = add_slice,
								  .context = &digest },
						error);
	}
	*value = digest.value;
	return result;
}

/* Only a buffer with no store has one: its memory is all there is, and is never loaded anew. */
static uint64_t version_of(struct dm_file *file)
{
	uint64_t version = dm_file_is(file, DM_KIND_PLAIN) ? dm_file_version(file) : 0;

	DM_LOCK(&file->node->lock);
	if (!version ||
	    (!file->stamp_salt && getrandom(&file->stamp_salt, sizeof(file->stamp_salt), 0) < 0))
		return 0;
	return file->stamp_salt + version;
}

int dm_stamp_take(struct dm_file *file, const struct dm_ranges *ranges, struct dm_stamp *stamp,
		  struct dm_job *job, struct dm_error *error)
{
	stamp->version = version_of(file);
	return digest_of(file, ranges, &stamp->digest, job, error);
}

int dm_stamp_check(struct dm_file *file, const struct dm_ranges *ranges,
		   const struct dm_stamp *stamp, struct dm_job *job, struct dm_error *error)
{
	uint64_t digest;
	int result;

	if (stamp->version && stamp->version == version_of(file))
		return 0;
	result = digest_of(file, ranges, &digest, job, error);
	if (!result && digest != stamp->digest)
		return dm_fail(error, ESTALE, "its contents changed while the attachment slept");
	return result;
}
