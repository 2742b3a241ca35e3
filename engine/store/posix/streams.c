/* Reading an object store, whose client turns each open file into a download. A read that does not
 * continue the last costs it a new request to its server, and all that it had read ahead.
 *
 * So a file has a few streams, each a descriptor with an anticipatory elevator: reads take turns
 * in the order of their offsets, and one that would leave a gap waits a moment for another thread
 * to fill it. */
#include "posix.h"

#include <sys/queue.h>

/* A read joins a stream that is at most this far behind it, or this many times its own length.
 * Readahead and a command's loads in flight stay within that. */
#define WINDOW (64 * DM_MIB)
#define WINDOW_READS 32
/* About the cost of a request. */
#define ANTICIPATION_MS 50
/* The kernel would split a longer read into requests that arrive in any order. */
#define ONE_REQUEST (128 * DM_KIB)

struct turn {
	LIST_ENTRY(turn) link;
	uint64_t offset;
};

/* Under the file's lock. */
struct stream {
	LIST_HEAD(, turn) waiting;
	pthread_cond_t moved;
	uint64_t position; /* where the last read ends, even while it runs */
	uint64_t used_ms;  /* when a read last ended, or found the stream idle */
	uint64_t renames;  /* in the store, when its descriptor was opened */
	bool reading;
	bool jumped; /* the last read did not continue the one before, so the next need not */
};

static bool is_idle(const struct stream *stream)
{
	return !stream->reading && LIST_EMPTY(&stream->waiting);
}

/* The nearest stream behind `range`, or else the least recently used. */
static struct stream *choose(struct stream *streams, struct dm_range range)
{
	uint64_t window = dm_max(WINDOW, WINDOW_READS * range.length);
	struct stream *nearest = NULL;
	struct stream *oldest = streams;

	for (struct stream *stream = streams; stream < streams + STREAMS; stream++) {
		if (stream->position <= range.offset && range.offset - stream->position <= window &&
		    (!nearest || stream->position > nearest->position))
			nearest = stream;
		if (stream->used_ms < oldest->used_ms)
			oldest = stream;
	}
	if (!nearest)
		oldest->jumped = true;
	return nearest ?: oldest;
}

static bool may_read(const struct stream *stream, uint64_t offset)
{
	const struct turn *other;

	LIST_FOREACH(other, &stream->waiting, link)
		if (other->offset < offset)
			return false;
	return !stream->reading && (offset <= stream->position || stream->jumped ||
				    dm_clock_ms() - stream->used_ms >= ANTICIPATION_MS);
}

static struct stream *await_turn(struct posix_file *file, struct dm_range range)
{
	struct turn turn = { .offset = range.offset };
	struct stream *stream;

	DM_LOCK(&file->base.lock);
	if (!file->streams)
		file->streams = calloc(STREAMS, sizeof(*file->streams));
	if (!file->streams)
		return NULL;
	stream = choose(file->streams, range);
	if (is_idle(stream))
		stream->used_ms = dm_clock_ms();
	LIST_INSERT_HEAD(&stream->waiting, &turn, link);
	while (!may_read(stream, range.offset))
		dm_wait_ms(&stream->moved, &file->base.lock, ANTICIPATION_MS);
	LIST_REMOVE(&turn, link);
	stream->reading = true;
	stream->jumped = range.offset != stream->position;
	stream->position = dm_end(range);
	return stream;
}

/* A download is of the object that had the file's path when it began. After a rename, it could go
 * on with another file. Holds the stream's turn. */
static int descriptor_of(struct posix_file *file, struct stream *stream)
{
	enum posix_fd which = FD_STREAM + (stream - file->streams);
	uint64_t renames = file->base.store->renames;
	DM_AUTO_CLOSE int outdated = -1;

	pthread_mutex_lock(&file->base.lock);
	if (stream->renames != renames)
		outdated = dm_take_fd(&file->fds[which]);
	stream->renames = renames;
	pthread_mutex_unlock(&file->base.lock);
	return dm_posix_fd(file, which);
}

static int download(struct posix_file *file, struct dm_range range, char *data)
{
	struct stream *stream = await_turn(file, range);
	int fd, result;

	if (!stream)
		return -ENOMEM;
	fd = descriptor_of(file, stream);
	result = fd < 0 ? fd : 0;
	DM_FOR_PIECES(piece, range, ONE_REQUEST)
		result = result ?: dm_read_at(fd, piece, data + (piece.offset - range.offset));
	DM_LOCK(&file->base.lock);
	stream->reading = false;
	stream->used_ms = dm_clock_ms();
	pthread_cond_broadcast(&stream->moved);
	return result;
}

/* A download knows nothing of what we have written since it began. */
static int read_written(struct posix_file *file, struct dm_range range, void *data)
{
	int fd = dm_posix_held_fd(file, FD_WRITE);
	int result = dm_read_at(fd, range, data);

	posix_fadvise(fd, (off_t)range.offset, (off_t)range.length, POSIX_FADV_DONTNEED);
	return result;
}

int dm_posix_read_object(struct posix_file *file, struct dm_range range, void *data)
{
	int result;

	if (dm_posix_is_lost(file))
		return -ESTALE;
	result = file->written ? read_written(file, range, data) : download(file, range, data);
	/* The bytes may be those of a file that has just taken its name. */
	return dm_posix_is_lost(file) ? -ESTALE : result;
}
