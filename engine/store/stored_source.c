/* A store file as a source. */
#include <dm/io.h>
#include <dm/stored.h>

static struct dm_stored *stored_from(struct dm_source *source)
{
	return DM_CONTAINER(source, struct dm_stored, source);
}

static int stored_peek(struct dm_source *source, struct dm_range range, void *data)
{
	int fd = dm_stored_fd(stored_from(source), DM_FD_READ);

	return fd < 0 ? fd : dm_read_at(fd, range, data);
}

static void stored_note_zeros(struct dm_source *source, struct dm_range range)
{
	DM_FOR_PIECES(block, range, DM_BLOCK)
		dm_sums_set(&stored_from(source)->sums, block.offset / DM_BLOCK, DM_SUM_ZEROS);
}

static bool stored_is_unsealed(struct dm_source *source)
{
	return stored_from(source)->unsynced || dm_stored_needs_seal(stored_from(source));
}

static int stored_read(struct dm_source *source, struct dm_range range, void *data,
		       struct dm_error *error)
{
	return dm_stored_read(stored_from(source), range, data, error);
}

static uint64_t stored_seek(struct dm_source *source, uint64_t offset, bool hole)
{
	return dm_stored_seek(stored_from(source), offset, hole);
}

static int stored_revalidate(struct dm_source *source)
{
	return dm_stored_check(stored_from(source));
}

static int stored_write(struct dm_source *source, struct dm_range range, const void *data,
			struct dm_error *error)
{
	return dm_stored_write(stored_from(source), range, data, error);
}

static int stored_write_conflict(struct dm_source *source, struct dm_range range, const void *data,
				 uint64_t size, struct dm_error *error)
{
	return dm_stored_write_conflict(stored_from(source), range, data, size, error);
}

static void stored_write_behind(struct dm_source *source, struct dm_range range)
{
	dm_stored_let_go(stored_from(source), range);
}

static int stored_sync(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	return dm_stored_sync(stored_from(source), range, error);
}

static int stored_resize(struct dm_source *source, uint64_t size, struct dm_error *error)
{
	return dm_stored_resize(stored_from(source), size, error);
}

static int stored_punch(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	return dm_stored_punch(stored_from(source), range, error);
}

static int stored_allocate(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	return dm_stored_reserve(stored_from(source), range, error);
}

static int stored_check_size(struct dm_source *source, uint64_t size, struct dm_error *error)
{
	return dm_stored_check_size(stored_from(source), size, error);
}

static bool stored_was_removed(struct dm_source *source)
{
	return dm_stored_was_removed(stored_from(source));
}

static bool stored_differs(struct dm_source *source, uint64_t block, const void *data,
			   size_t length)
{
	return dm_stored_differs(stored_from(source), block, data, length);
}

static void stored_seal(struct dm_source *source)
{
	dm_stored_seal(stored_from(source));
}

const struct dm_source_ops dm_stored_source_ops = {
	.read = stored_read,
	.seek = stored_seek,
	.revalidate = stored_revalidate,
	.write = stored_write,
	.write_conflict = stored_write_conflict,
	.write_behind = stored_write_behind,
	.sync = stored_sync,
	.resize = stored_resize,
	.punch = stored_punch,
	.allocate = stored_allocate,
	.check_size = stored_check_size,
	.was_removed = stored_was_removed,
	.differs = stored_differs,
	.seal = stored_seal,
	.peek = stored_peek,
	.note_zeros = stored_note_zeros,
	.is_unsealed = stored_is_unsealed,
};
