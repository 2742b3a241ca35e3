/* A buffer with no store: its space is all there is. */
#include <dm/file.h>
#include <dm/pin.h>
#include <dm/placement.h>

/* A smaller file has nothing to gain from settling. */
#define WORTH_SETTLING (2 * DM_MIB)
#define CLOSE_GRACE_MS 1000

struct plain {
	struct dm_file file;
	struct dm_space_owner owner;
	struct dm_space *space; /* NULL once abandoned; replaced under both of the locks */
	/* Under the node's lock. */
	bool exposed; /* others write the space's file, so that has the true size and times */
	uint64_t settled_size;
	uint64_t seen_size, seen_ms; /* when the flusher first saw the present size */
};

static struct plain *plain_from(struct dm_file *file)
{
	return DM_CONTAINER(file, struct plain, file);
}

static struct dm_space *space_of(struct dm_file *file)
{
	return plain_from(file)->space;
}

static void plain_destroy(struct dm_file *file)
{
	dm_space_destroy(space_of(file));
	free(plain_from(file));
}

/* Otherwise a bank keeps its account, and must see every write. */
static bool is_bound_by_device(struct dm_file *file)
{
	return space_of(file)->memory == dm_file_device(file)->memory;
}

/* An empty file may yet change its bank, which it could not under a direct open. */
static int plain_open(struct dm_file *file, bool writable, struct dm_error *error)
{
	bool may_change_bank =
		dm_banks_are_several(dm_file_device(file)->banks) && !dm_file_size(file);

	DM_LOCK(&file->node->lock);
	file->never_direct = may_change_bank || !is_bound_by_device(file);
	return 0;
}

static void plain_refresh(struct dm_file *file)
{
	struct dm_node *node = file->node;
	struct stat status;

	if (!plain_from(file)->exposed || dm_space_stat(space_of(file), &status))
		return;
	file->size = (uint64_t)status.st_size;
	dm_pins_follow_growth(file);
	node->atime = status.st_atim;
	if (!dm_same_time(node->mtime, status.st_mtim) && dm_earlier(node->ctime, status.st_ctim))
		node->ctime = status.st_ctim;
	node->mtime = status.st_mtim;
}

static void note_change(struct dm_file *file, uint64_t size_at_least)
{
	DM_LOCK(&file->node->lock);
	file->size = dm_max(file->size, size_at_least);
	dm_node_modified(file->node);
}

static int plain_read(struct dm_file *file, struct dm_range range, void *data,
		      struct dm_error *error)
{
	return dm_space_read(space_of(file), range, data, error);
}

static bool plain_lend(struct dm_file *file, struct dm_range range, dm_sink *sink, void *context)
{
	return dm_space_lend(space_of(file), range, sink, context);
}

static int plain_write(struct dm_file *file, struct dm_range range, const void *data,
		       struct dm_error *error)
{
	int result = dm_space_write(space_of(file), range, data, error);

	if (!result)
		note_change(file, dm_end(range));
	return result;
}

static void *plain_map_to_overwrite(struct dm_file *file, struct dm_range range)
{
	void *memory = dm_space_map_to_overwrite(space_of(file), range);

	DM_LOCK(&file->node->lock);
	if (!memory || plain_from(file)->exposed)
		return NULL;
	dm_node_modified(file->node);
	return memory;
}

static uint64_t plain_seek(struct dm_file *file, uint64_t offset, bool hole)
{
	return dm_space_seek(space_of(file), offset, hole);
}

static int plain_resize(struct dm_file *file, uint64_t size, struct dm_error *error)
{
	struct plain *plain = plain_from(file);
	int result = dm_space_resize(plain->space, size, error);

	if (result)
		return result;
	DM_LOCK(&file->node->lock);
	file->size = size;
	plain->settled_size = dm_min(plain->settled_size, size);
	dm_node_modified(file->node);
	return 0;
}

/* Refuses what cannot fit before any memory is touched. */
static int check_room(struct dm_space *space, struct dm_range range, struct dm_error *error)
{
	uint64_t capacity = space->memory->capacity;
	uint64_t left = capacity - dm_min(capacity, dm_memory_used(space->memory));

	if (range.length <= left || range.length - left <= dm_space_allocated(space))
		return 0;
	return dm_fail(error, ENOSPC, "needs %s, but %s of the device (%s) is free",
		       DM_HUMAN(range.length), DM_HUMAN(left), DM_HUMAN(capacity));
}

static int plain_allocate(struct dm_file *file, struct dm_range range, bool keep_size,
			  struct dm_error *error)
{
	struct dm_space *space = space_of(file);
	uint64_t size = dm_file_size(file);
	bool grows = !keep_size && dm_end(range) > size;
	int result = is_bound_by_device(file) ? check_room(space, range, error) : 0;

	/* The size goes first: a back end lays out memory better when it knows how much is coming.
	 */
	if (!result && grows)
		result = dm_space_resize(space, dm_end(range), error);
	if (result)
		return result;
	result = dm_space_populate(space, range, error);
	if (result && grows)
		dm_space_resize(space, size, NULL);
	if (!result)
		note_change(file, grows ? dm_end(range) : 0);
	return result;
}

static int plain_punch(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	int result = dm_space_release(space_of(file), range, error);

	if (!result)
		note_change(file, 0);
	return result;
}

static uint64_t plain_allocated(struct dm_file *file)
{
	return space_of(file) ? dm_space_allocated(space_of(file)) : 0;
}

static void plain_idle(struct dm_file *file)
{
	if (space_of(file))
		dm_space_idle(space_of(file));
}

static struct dm_space *plain_space(struct dm_file *file)
{
	struct plain *plain = plain_from(file);
	const struct timespec times[2] = { file->node->atime, file->node->mtime };

	if (!plain->exposed && plain->space->memory->has_host_files)
		plain->exposed = !futimens(dm_space_descriptor(plain->space, NULL), times);
	return plain->space;
}

static void plain_set_times(struct dm_file *file, const struct timespec times[2])
{
	DM_LOCK(&file->node->lock);
	if (plain_from(file)->exposed)
		futimens(dm_space_descriptor(space_of(file), NULL), times);
}

static int plain_abandon(struct dm_file *file, struct dm_error *error)
{
	struct plain *plain = plain_from(file);
	struct dm_space *space;

	pthread_mutex_lock(&file->node->lock);
	space = DM_TAKE(plain->space);
	plain->exposed = false;
	pthread_mutex_unlock(&file->node->lock);
	dm_space_destroy(space);
	return 0;
}

static void plain_mlock(struct dm_file *file, const struct dm_ranges *ranges)
{
	DM_LOCK_SHARED(&file->io_lock);
	dm_space_mlock(space_of(file), ranges);
}

static bool plain_address(struct dm_file *file, uint64_t *address)
{
	DM_AUTO_USE struct dm_file *used = dm_file_use(file);

	DM_LOCK_SHARED(&file->io_lock);
	return used && dm_bank_address(space_of(file), address);
}

static enum dm_due plain_due(struct dm_file *file, uint64_t now_ms, bool hurry)
{
	struct plain *plain = plain_from(file);

	plain_refresh(file);
	if (file->size < plain->settled_size + WORTH_SETTLING)
		return DM_DUE_NEVER;
	if (file->size != plain->seen_size) {
		plain->seen_size = file->size;
		plain->seen_ms = now_ms;
	}
	return now_ms >= plain->seen_ms + DM_QUIET_MS ? DM_DUE_NOW : DM_DUE_LATER;
}

static bool settle_a_little(struct dm_file *file)
{
	DM_LOCK_SHARED(&file->io_lock);
	return dm_node_is_named(file->node) && dm_space_settle(space_of(file));
}

static int plain_run_background(struct dm_file *file, bool hurry, struct dm_job *job,
				struct dm_error *error)
{
	uint64_t size = file->size;

	while (!dm_job_check(job, NULL) && settle_a_little(file))
		;
	DM_LOCK(&file->node->lock);
	plain_from(file)->settled_size = size;
	return 0;
}

static const struct dm_file_ops plain_ops = {
	.kind = DM_KIND_PLAIN,
	.destroy = plain_destroy,
	.read = plain_read,
	.write = plain_write,
	.seek = plain_seek,
	.lend = plain_lend,
	.open = plain_open,
	.map_to_overwrite = plain_map_to_overwrite,
	.resize = plain_resize,
	.allocate = plain_allocate,
	.punch = plain_punch,
	.allocated = plain_allocated,
	.refresh = plain_refresh,
	.background_due = plain_due,
	.idle = plain_idle,
	.space = plain_space,
	.abandon = plain_abandon,
	.mlock = plain_mlock,
	.run_background = plain_run_background,
	.address = plain_address,
	.set_times = plain_set_times,
};

static const char *reason_to_stay(struct dm_space_owner *owner)
{
	struct dm_file *file = &DM_CONTAINER(owner, struct plain, owner)->file;

	DM_LOCK(&file->node->lock);
	if (file->attachments || file->holders)
		return file->attachments ? "it is attached" : "it is held";
	if (file->referrers)
		return "a region refers to it";
	return file->pins.count || file->pins_follow ? "it is pinned" : NULL;
}

int dm_plain_create(struct dm_node *node)
{
	DM_AUTO_FREE struct plain *plain = calloc(1, sizeof(*plain));
	int result;

	if (!plain)
		return -ENOMEM;
	plain->owner.reason_to_stay = reason_to_stay;
	result = dm_bank_create_space(dm_bank_of(node), &plain->owner, &plain->space, NULL);
	if (!result)
		dm_file_init(&DM_TAKE(plain)->file, &plain_ops, node);
	return result;
}

static bool is_direct(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	plain_refresh(file);
	return file->backing_id && !file->size;
}

/* Leaves the space that is no longer needed in `*space`. */
static int swap_space(struct dm_file *file, struct dm_bank *bank, struct dm_space **space,
		      struct dm_error *error)
{
	struct plain *plain = plain_from(file);
	struct dm_space *old;

	DM_LOCK_EXCLUSIVE(&file->io_lock);
	DM_LOCK(&file->node->lock);
	plain_refresh(file);
	if (file->size)
		return dm_fail(error, EBUSY,
			       "only an empty file can change its bank, and this has %s",
			       DM_HUMAN(file->size));
	if (file->backing_id || file->holders || file->attachments || file->referrers)
		return dm_fail(error, EBUSY, "it cannot change its bank while it is %s",
			       file->backing_id ? "open for direct access" : "held or referred to");
	old = plain->space;
	plain->space = *space;
	*space = old;
	plain->exposed = false;
	file->never_direct = true;
	file->node->bank = bank;
	dm_node_changed(file->node);
	return 0;
}

int dm_plain_set_bank(struct dm_file *file, struct dm_bank *bank, struct dm_error *error)
{
	struct dm_space *space = NULL;
	int result;

	if (!dm_file_is(file, DM_KIND_PLAIN))
		return dm_fail(error, EINVAL, "a region cannot change its bank");
	dm_file_stays_busy(file, is_direct, CLOSE_GRACE_MS);
	result = dm_bank_create_space(bank, &plain_from(file)->owner, &space, error)
			 ?: swap_space(file, bank, &space, error);
	dm_space_destroy(space);
	return result;
}
