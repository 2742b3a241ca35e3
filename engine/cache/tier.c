/* A cached file as a source, so that one device can cache what another has cached. */
#include "page.h"

static struct dm_cached_file *lower_of(struct dm_source *source)
{
	return DM_CONTAINER(source, struct dm_tier, source)->lower;
}

/* Shows the lower file's present state, and returns `result`. */
static int refresh(struct dm_source *source, int result)
{
	struct dm_cached_file *lower = lower_of(source);

	DM_LOCK(lower->lock);
	source->size = lower->size;
	source->allocated = dm_cached_allocated(lower);
	source->stale = lower->source->stale;
	return result;
}

static int tier_read(struct dm_source *source, struct dm_range range, void *data,
		     struct dm_error *error)
{
	struct dm_cached_file *lower = lower_of(source);

	DM_LOCK_SHARED(lower->io_lock);
	memset(data, 0, range.length);
	return dm_cached_read(lower, dm_clip(range, lower->size), data, error);
}

static int tier_peek(struct dm_source *source, struct dm_range range, void *data)
{
	return tier_read(source, range, data, NULL);
}

static uint64_t tier_seek(struct dm_source *source, uint64_t offset, bool hole)
{
	DM_LOCK_SHARED(lower_of(source)->io_lock);
	return dm_cached_seek(lower_of(source), offset, hole);
}

static int tier_revalidate(struct dm_source *source)
{
	return refresh(source, DM_SOURCE_CALL(source->lower, revalidate));
}

/* Stale or not: the lower file saves a conflict itself. */
static int tier_write(struct dm_source *source, struct dm_range range, const void *data,
		      struct dm_error *error)
{
	DM_LOCK_SHARED(lower_of(source)->io_lock);
	return refresh(source, dm_cached_write(lower_of(source), range, data, error));
}

static int tier_write_conflict(struct dm_source *source, struct dm_range range, const void *data,
			       uint64_t size, struct dm_error *error)
{
	return tier_write(source, range, data, error);
}

/* A tier has no page cache to keep small. */
static void tier_write_behind(struct dm_source *source, struct dm_range written)
{
}

static int tier_sync(struct dm_source *source, struct dm_range written, struct dm_error *error)
{
	return refresh(source, dm_cached_commit(lower_of(source), DM_WHOLE, NULL, error));
}

static int tier_resize(struct dm_source *source, uint64_t size, struct dm_error *error)
{
	DM_LOCK_EXCLUSIVE(lower_of(source)->io_lock);
	return refresh(source, dm_cached_resize(lower_of(source), size, error));
}

static int tier_punch(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	DM_LOCK_EXCLUSIVE(lower_of(source)->io_lock);
	return refresh(source, dm_cached_punch(lower_of(source), range, error));
}

static int tier_allocate(struct dm_source *source, struct dm_range range, struct dm_error *error)
{
	DM_LOCK_EXCLUSIVE(lower_of(source)->io_lock);
	return refresh(source, dm_cached_allocate(lower_of(source), range, true, error));
}

static bool tier_differs(struct dm_source *source, uint64_t block, const void *data, size_t length)
{
	DM_AUTO_FREE void *ours = malloc(length);

	return !ours || tier_peek(source, (struct dm_range){ block * DM_BLOCK, length }, ours) ||
	       memcmp(ours, data, length) != 0;
}

static void tier_seal(struct dm_source *source)
{
	refresh(source, dm_cached_save(lower_of(source), NULL));
}

/* The lower file's own timer sees to it. */
static bool tier_is_unsealed(struct dm_source *source)
{
	return false;
}

static const struct dm_source_ops tier_ops = {
	.read = tier_read,
	.peek = tier_peek,
	.seek = tier_seek,
	.revalidate = tier_revalidate,
	.write = tier_write,
	.write_conflict = tier_write_conflict,
	.write_behind = tier_write_behind,
	.sync = tier_sync,
	.resize = tier_resize,
	.punch = tier_punch,
	.allocate = tier_allocate,
	.differs = tier_differs,
	.seal = tier_seal,
	.is_unsealed = tier_is_unsealed,
};

void dm_tier_init(struct dm_tier *tier, struct dm_cached_file *lower)
{
	*tier = (struct dm_tier){ .source = { .ops = &tier_ops, .lower = lower->source },
				  .lower = lower };
	lower->is_tier = true;
	DM_RANK_RWLOCK(lower->io_lock, DM_LOCK_TIER_IO);
	refresh(&tier->source, 0);
}
