/* Copying between a mirror's memory and its source. */
#include "replica.h"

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
	struct dm_replica *replica;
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
		dm_space_write(transfer->replica->space, transfer->piece, data, transfer->error);
}

/* One copy is enough where either side is host memory. */
static int move_piece(struct transfer *transfer, struct dm_range piece)
{
	struct dm_replica *replica = transfer->replica;
	struct dm_source *source = &replica->source;
	struct dm_error *error = transfer->error;
	void *memory = dm_space_map(replica->space, piece);
	bool fills = transfer->direction == FILL;

	if (memory)
		return fills ? dm_source_read(source, piece, memory, error)
			     : dm_source_write(source, piece, memory, error);
	transfer->piece = piece;
	if (fills && dm_source_lend(source, piece, store_lent, transfer))
		return transfer->result;
	memory = transfer->bounce = transfer->bounce ?: malloc(dm_min(PIECE, replica->size));
	if (!memory)
		return -ENOMEM;
	if (fills)
		return dm_source_read(source, piece, memory, error)
			       ?: dm_space_write(replica->space, piece, memory, error);
	return dm_space_read(replica->space, piece, memory, error)
		       ?: dm_source_write(source, piece, memory, error);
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
	struct dm_source *source = &transfer->replica->source;
	struct in_place copy = { .memory = dm_space_map(transfer->replica->space, range) };

	if (!copy.memory)
		return false;
	if (transfer->direction == FILL)
		return dm_source_lend(source, range, copy_in, &copy) && !copy.result;
	/* A cache must see its writes, and a device that cannot be mapped lends only a copy.
	 * Otherwise one byte is enough for the checks and the times. */
	return !source->file->ops->load && dm_file_device(source->file)->memory->backend->map &&
	       !dm_source_write(source, (struct dm_range){ range.offset, 1 }, copy.memory, NULL) &&
	       dm_source_lend(source, range, copy_out, &copy) && !copy.result;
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

static struct moment now(const struct dm_replica *replica)
{
	return (struct moment){ replica->changed.unseen, replica->unflushed.unseen };
}

static void settle(struct dm_replica *replica, struct dm_range range, struct moment moment)
{
	dm_changes_remove(&replica->changed.seen, range);
	dm_changes_remove(&replica->unflushed.seen, range);
	if (range.length >= replica->size) {
		replica->changed.settled = moment.changed;
		replica->unflushed.settled = moment.unflushed;
	}
	replica->flushes_all &= replica->unflushed.seen.total != 0;
}

void dm_replica_clear_dirty(struct dm_replica *replica, struct dm_range range)
{
	settle(replica, range, now(replica));
}

static int move_and_settle(struct transfer *transfer, struct dm_range range)
{
	struct moment moment = now(transfer->replica);
	int result = move(transfer, range);

	if (!result)
		settle(transfer->replica, range, moment);
	return result;
}

int dm_replica_fill(struct dm_replica *replica, struct dm_range range, struct dm_job *job,
		    struct dm_error *error)
{
	AUTO_TRANSFER struct transfer transfer = {
		.replica = replica, .direction = FILL, .job = job, .error = error
	};
	uint64_t version = dm_source_version(&replica->source);
	int result = move_and_settle(&transfer, range);

	if (result || range.length >= replica->size)
		replica->filled_version = result ? 0 : version;
	return result;
}

int dm_replica_flush(struct dm_replica *replica, struct dm_range range, struct dm_job *job,
		     struct dm_error *error)
{
	AUTO_TRANSFER struct transfer transfer = {
		.replica = replica, .direction = FLUSH, .job = job, .error = error
	};

	return move_and_settle(&transfer, range);
}

int dm_replica_flush_dirty(struct dm_replica *replica, struct dm_job *job, struct dm_error *error)
{
	AUTO_TRANSFER struct transfer transfer = {
		.replica = replica, .direction = FLUSH, .job = job, .error = error
	};
	struct dm_range rest = dm_span(0, replica->size);
	int result = 0;

	if (replica->flushes_all ||
	    dm_dirty_bytes(&replica->unflushed, replica->size) == replica->size)
		return move_and_settle(&transfer, rest);
	for (struct dm_range run;
	     !result && (run = dm_changes_first(&replica->unflushed.seen, rest)).length;
	     rest = dm_span(dm_end(run), replica->size))
		result = move_and_settle(&transfer, run);
	return result;
}

/* Releasing the range would give up room that the mirror must keep. */
int dm_replica_zero(struct dm_replica *replica, struct dm_range range, struct dm_error *error)
{
	DM_AUTO_FREE void *zeros = calloc(1, dm_min(PIECE, replica->size));

	if (!zeros)
		return -ENOMEM;
	replica->filled_version = 0;
	DM_FOR_PIECES(piece, range, PIECE) {
		int result = dm_space_write(replica->space, piece, zeros, error);

		if (result)
			return result;
	}
	return 0;
}
