/* Copying between a mirror's memory and its source. */
#include "mirror_memory.h"

#include <dm/guarded.h>

/* Each piece takes its source's locks anew, and is a chance to stop. */
#define PIECE (4 * DM_MIB)
/* A larger transfer is streamed between host memories, this much at a time. */
#define STRETCH DM_BEYOND_CACHE
/* A large transfer is shared between this many threads. */
#define LANES 4

enum direction {
	FILL,
	FLUSH
};

struct transfer {
	struct dm_mirror_memory *memory;
	enum direction direction;
	struct dm_range range;
	struct dm_job *job;
};

struct lent_write {
	struct dm_space *space;
	struct dm_range range;
	struct dm_error *error;
	int result;
};

static void write_lent(void *context, const void *data, size_t size)
{
	struct lent_write *write = context;

	write->result = dm_space_write(write->space, write->range, data, write->error);
}

/* One copy is enough where either side is host memory. */
static int move_piece(const struct transfer *transfer, struct dm_range piece, void *bounce,
		      struct dm_error *error)
{
	struct dm_region_source *source = &transfer->memory->source;
	struct dm_space *space = transfer->memory->space;
	struct lent_write lent = { space, piece, error, 0 };
	void *mapped = dm_space_map(space, piece);

	if (transfer->direction == FLUSH)
		return (mapped ? 0 : dm_space_read(space, piece, bounce, error))
			       ?: dm_region_source_write(source, piece, mapped ?: bounce, error);
	if (mapped)
		return dm_region_source_read(source, piece, mapped, error);
	if (dm_region_source_lend(source, piece, write_lent, &lent))
		return lent.result;
	return dm_region_source_read(source, piece, bounce, error)
		       ?: dm_space_write(space, piece, bounce, error);
}

struct stream {
	void *memory;
	int result;
};

static void copy_in(void *context, const void *lent, size_t size)
{
	struct stream *copy = context;

	copy->result = dm_guarded_stream(copy->memory, lent, size);
}

static void copy_out(void *context, const void *lent, size_t size)
{
	struct stream *copy = context;

	copy->result = dm_guarded_stream((void *)lent, copy->memory, size);
}

/* Returns whether both sides are host memory, and the copy is done. */
static bool move_by_streaming(const struct transfer *transfer, struct dm_range range)
{
	struct dm_region_source *source = &transfer->memory->source;
	struct stream copy = { .memory = dm_space_map(transfer->memory->space, range) };

	if (!copy.memory)
		return false;
	if (transfer->direction == FILL)
		return dm_region_source_lend(source, range, copy_in, &copy) && !copy.result;
	/* A cache must see its writes, and a device that cannot be mapped lends only a copy.
	 * Otherwise one byte is enough for the checks and the times. */
	return !dm_file_is(source->file, DM_KIND_CACHED) &&
	       !dm_file_is(source->file, DM_KIND_MIRROR) &&
	       dm_file_device(source->file)->memory->backend->map &&
	       !dm_region_source_write(source, (struct dm_range){ range.offset, 1 }, copy.memory,
				       NULL) &&
	       dm_region_source_lend(source, range, copy_out, &copy) && !copy.result;
}

static int move_in_pieces(const struct transfer *transfer, struct dm_range range,
			  struct dm_error *error)
{
	/* Not a staging buffer, as the source may need one of those. */
	DM_AUTO_FREE void *bounce = malloc(dm_min(PIECE, range.length));

	if (!bounce)
		return -ENOMEM;
	DM_FOR_PIECES(piece, range, PIECE) {
		int result = dm_job_check(transfer->job, error)
				     ?: move_piece(transfer, piece, bounce, error);

		if (result)
			return result;
		dm_job_advance(transfer->job, piece.length);
	}
	return 0;
}

static int move_lane(uint64_t index, void *context, struct dm_error *error)
{
	const struct transfer *transfer = context;
	struct dm_range whole = transfer->range;
	uint64_t share = dm_round_up(dm_div_up(whole.length, LANES), STRETCH);
	struct dm_range lane =
		dm_overlap((struct dm_range){ whole.offset + index * share, share }, whole);

	DM_FOR_PIECES(stretch, lane, STRETCH) {
		int result = dm_job_check(transfer->job, error);

		if (!result && move_by_streaming(transfer, stretch))
			dm_job_advance(transfer->job, stretch.length);
		else
			result = result ?: move_in_pieces(transfer, stretch, error);
		if (result)
			return result;
	}
	return 0;
}

/* The counts of unseen changes, from before a copy: one may come while it runs. */
struct unseen_counts {
	uint64_t changed, unflushed;
};

static struct unseen_counts count_unseen(const struct dm_mirror_memory *memory)
{
	return (struct unseen_counts){ memory->changed.unseen, memory->unflushed.unseen };
}

static void settle(struct dm_mirror_memory *memory, struct dm_range range,
		   struct unseen_counts before)
{
	dm_changes_remove(&memory->changed.seen, range);
	dm_changes_remove(&memory->unflushed.seen, range);
	if (range.length >= memory->size) {
		memory->changed.settled = before.changed;
		memory->unflushed.settled = before.unflushed;
	}
	memory->flushes_all &= memory->unflushed.seen.total != 0;
}

void dm_mirror_memory_clear_dirty(struct dm_mirror_memory *memory, struct dm_range range)
{
	settle(memory, range, count_unseen(memory));
}

static int move(struct transfer transfer, struct dm_error *error)
{
	struct unseen_counts before = count_unseen(transfer.memory);
	int result;

	dm_job_expect(transfer.job, transfer.range.length);
	if (transfer.range.length <= STRETCH)
		result = move_in_pieces(&transfer, transfer.range, error);
	else
		result = dm_parallel((struct dm_loop){ LANES, LANES, false, move_lane, &transfer },
				     error);
	if (!result)
		settle(transfer.memory, transfer.range, before);
	return result;
}

int dm_mirror_memory_fill(struct dm_mirror_memory *memory, struct dm_range range,
			  struct dm_job *job, struct dm_error *error)
{
	uint64_t version = dm_file_version(memory->source.file);
	int result = move((struct transfer){ memory, FILL, range, job }, error);

	if (result || range.length >= memory->size)
		memory->filled_version = result ? 0 : version;
	return result;
}

int dm_mirror_memory_flush(struct dm_mirror_memory *memory, struct dm_range range,
			   struct dm_job *job, struct dm_error *error)
{
	return move((struct transfer){ memory, FLUSH, range, job }, error);
}

int dm_mirror_memory_flush_dirty(struct dm_mirror_memory *memory, struct dm_job *job,
				 struct dm_error *error)
{
	struct dm_range left = dm_span(0, memory->size);
	int result = 0;

	if (memory->flushes_all || dm_dirty_bytes(&memory->unflushed, memory->size) == memory->size)
		return dm_mirror_memory_flush(memory, left, job, error);
	for (struct dm_range run;
	     !result && (run = dm_changes_first(&memory->unflushed.seen, left)).length;
	     left = dm_span(dm_end(run), memory->size))
		result = dm_mirror_memory_flush(memory, run, job, error);
	return result;
}

/* Releasing the range would give up room that the mirror must keep. */
int dm_mirror_memory_zero(struct dm_mirror_memory *memory, struct dm_range range,
			  struct dm_error *error)
{
	DM_AUTO_FREE void *zeros = calloc(1, dm_min(PIECE, memory->size));

	if (!zeros)
		return -ENOMEM;
	memory->filled_version = 0;
	DM_FOR_PIECES(piece, range, PIECE) {
		int result = dm_space_write(memory->space, piece, zeros, error);

		if (result)
			return result;
	}
	return 0;
}
