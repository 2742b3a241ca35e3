/* Copying between a mirror's memory and its source. */
#include "mirror_memory.h"

#include <dm/guarded.h>

/* Each piece takes its source's locks anew, and is a chance to stop. */
#define PIECE (4 * DM_MIB)
/* A larger transfer goes in place, this much at a time. */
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
	struct dm_job *job;
	struct dm_error *error;
	void *bounce; /* made on demand; not a staging buffer, as the source may need one of those
		       */
	struct dm_range piece;
	int result; /* of store_lent() */
};

static void end_transfer(struct transfer *transfer)
{
	free(transfer->bounce);
}

#define AUTO_TRANSFER DM_CLEANUP(end_transfer)

static void store_lent(void *context, const void *data, size_t size)
{
	struct transfer *transfer = context;

	transfer->result =
		dm_space_write(transfer->memory->space, transfer->piece, data, transfer->error);
}

/* One copy is enough where either side is host memory. */
static int move_piece(struct transfer *transfer, struct dm_range piece)
{
	struct dm_mirror_memory *memory = transfer->memory;
	struct dm_region_source *source = &memory->source;
	struct dm_error *error = transfer->error;
	void *buffer = dm_space_map(memory->space, piece);
	bool fills = transfer->direction == FILL;

	if (buffer)
		return fills ? dm_region_source_read(source, piece, buffer, error)
			     : dm_region_source_write(source, piece, buffer, error);
	transfer->piece = piece;
	if (fills && dm_region_source_lend(source, piece, store_lent, transfer))
		return transfer->result;
	buffer = transfer->bounce = transfer->bounce ?: malloc(dm_min(PIECE, memory->size));
	if (!buffer)
		return -ENOMEM;
	if (fills)
		return dm_region_source_read(source, piece, buffer, error)
			       ?: dm_space_write(memory->space, piece, buffer, error);
	return dm_space_read(memory->space, piece, buffer, error)
		       ?: dm_region_source_write(source, piece, buffer, error);
}

struct in_place {
	void *memory;
	int result;
};

static void copy_in(void *context, const void *lent, size_t size)
{
	struct in_place *copy = context;

	copy->result = dm_guarded_stream(copy->memory, lent, size);
}

static void copy_out(void *context, const void *lent, size_t size)
{
	struct in_place *copy = context;

	copy->result = dm_guarded_stream((void *)lent, copy->memory, size);
}

/* Returns whether both sides are host memory, and the copy is done. */
static bool move_in_place(const struct transfer *transfer, struct dm_range range)
{
	struct dm_region_source *source = &transfer->memory->source;
	struct in_place copy = { .memory = dm_space_map(transfer->memory->space, range) };

	if (!copy.memory)
		return false;
	if (transfer->direction == FILL)
		return dm_region_source_lend(source, range, copy_in, &copy) && !copy.result;
	/* A cache must see its writes, and a device that cannot be mapped lends only a copy.
	 * Otherwise one byte is enough for the checks and the times. */
	return !source->file->ops->load && dm_file_device(source->file)->memory->backend->map &&
	       !dm_region_source_write(source, (struct dm_range){ range.offset, 1 }, copy.memory,
				       NULL) &&
	       dm_region_source_lend(source, range, copy_out, &copy) && !copy.result;
}

static int move_in_pieces(struct transfer *transfer, struct dm_range range)
{
	DM_FOR_PIECES(piece, range, PIECE) {
		int result =
			dm_job_check(transfer->job, transfer->error) ?: move_piece(transfer, piece);

		if (result)
			return result;
		dm_job_advance(transfer->job, piece.length);
	}
	return 0;
}

static int move_in_stretches(struct transfer *transfer, struct dm_range range)
{
	DM_FOR_PIECES(stretch, range, STRETCH) {
		int result = dm_job_check(transfer->job, transfer->error);

		if (!result && move_in_place(transfer, stretch))
			dm_job_advance(transfer->job, stretch.length);
		else
			result = result ?: move_in_pieces(transfer, stretch);
		if (result)
			return result;
	}
	return 0;
}

struct lanes {
	const struct transfer *transfer;
	struct dm_range range;
};

static int move_lane(uint64_t index, void *context, struct dm_error *error)
{
	const struct lanes *lanes = context;
	uint64_t share = dm_round_up(dm_div_up(lanes->range.length, LANES), STRETCH);
	struct dm_range lane = { lanes->range.offset + index * share, share };
	AUTO_TRANSFER struct transfer transfer = *lanes->transfer;

	transfer.bounce = NULL;
	transfer.error = error;
	return move_in_stretches(&transfer, dm_overlap(lane, lanes->range));
}

static int move(struct transfer *transfer, struct dm_range range)
{
	struct lanes lanes = { transfer, range };

	dm_job_expect(transfer->job, range.length);
	if (range.length <= STRETCH)
		return move_in_pieces(transfer, range);
	return dm_parallel((struct dm_loop){ LANES, LANES, false, move_lane, &lanes },
			   transfer->error);
}

/* The counts of unseen changes, from before a copy: one may come while it runs. */
struct moment {
	uint64_t changed, unflushed;
};

static struct moment now(const struct dm_mirror_memory *memory)
{
	return (struct moment){ memory->changed.unseen, memory->unflushed.unseen };
}

static void settle(struct dm_mirror_memory *memory, struct dm_range range, struct moment moment)
{
	dm_changes_remove(&memory->changed.seen, range);
	dm_changes_remove(&memory->unflushed.seen, range);
	if (range.length >= memory->size) {
		memory->changed.settled = moment.changed;
		memory->unflushed.settled = moment.unflushed;
	}
	memory->flushes_all &= memory->unflushed.seen.total != 0;
}

void dm_mirror_memory_clear_dirty(struct dm_mirror_memory *memory, struct dm_range range)
{
	settle(memory, range, now(memory));
}

static int move_and_settle(struct transfer *transfer, struct dm_range range)
{
	struct moment moment = now(transfer->memory);
	int result = move(transfer, range);

	if (!result)
		settle(transfer->memory, range, moment);
	return result;
}

int dm_mirror_memory_fill(struct dm_mirror_memory *memory, struct dm_range range,
			  struct dm_job *job, struct dm_error *error)
{
	AUTO_TRANSFER struct transfer transfer = {
		.memory = memory, .direction = FILL, .job = job, .error = error
	};
	uint64_t version = dm_region_source_version(&memory->source);
	int result = move_and_settle(&transfer, range);

	if (result || range.length >= memory->size)
		memory->filled_version = result ? 0 : version;
	return result;
}

int dm_mirror_memory_flush(struct dm_mirror_memory *memory, struct dm_range range,
			   struct dm_job *job, struct dm_error *error)
{
	AUTO_TRANSFER struct transfer transfer = {
		.memory = memory, .direction = FLUSH, .job = job, .error = error
	};

	return move_and_settle(&transfer, range);
}

int dm_mirror_memory_flush_dirty(struct dm_mirror_memory *memory, struct dm_job *job,
				 struct dm_error *error)
{
	AUTO_TRANSFER struct transfer transfer = {
		.memory = memory, .direction = FLUSH, .job = job, .error = error
	};
	struct dm_range rest = dm_span(0, memory->size);
	int result = 0;

	if (memory->flushes_all || dm_dirty_bytes(&memory->unflushed, memory->size) == memory->size)
		return move_and_settle(&transfer, rest);
	for (struct dm_range run;
	     !result && (run = dm_changes_first(&memory->unflushed.seen, rest)).length;
	     rest = dm_span(dm_end(run), memory->size))
		result = move_and_settle(&transfer, run);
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
