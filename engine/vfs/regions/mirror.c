/* A mirror as a file: one name for a mirror's memory. */
#include "mirror_memory.h"

#include <dm/pagecache.h>
#include <dm/process.h>
#include <dm/rights.h>

#define CLOSE_GRACE_MS 50

static const char *const policy_names[] = {
	[DM_POLICY_NONE] = "none",     [DM_POLICY_FILL] = "fill",
	[DM_POLICY_FLUSH] = "flush",   [DM_POLICY_FILL_AND_FLUSH] = "fill-and-flush",
	[DM_POLICY_MANUAL] = "manual",
};

int dm_policy_parse(const char *text, enum dm_policy *policy, struct dm_error *error)
{
	/* cuPVA's spelling. */
	const char *name = strcasecmp(text, "fill_and_flush") ? text : "fill-and-flush";

	for (*policy = DM_POLICY_FILL; *policy <= DM_POLICY_MANUAL; (*policy)++)
		if (!strcasecmp(name, policy_names[*policy]))
			return 0;
	return dm_fail(error, EINVAL,
		       "'%.64s' is not a policy: fill, flush, fill-and-flush or manual", text);
}

static struct dm_mirror_memory *memory_of(struct dm_file *file)
{
	return dm_mirror_from(file)->memory;
}

static int enter(struct dm_file *file, struct dm_mirror_memory **entered, struct dm_job *job,
		 struct dm_error *error)
{
	int result = dm_mirror_memory_enter(
		memory_of(file), dm_mirror_from(file)->policy & DM_POLICY_FILL, false, job, error);

	if (result < 0)
		return result;
	*entered = memory_of(file);
	return 0;
}

static int mirror_read(struct dm_file *file, struct dm_range range, void *data,
		       struct dm_error *error)
{
	DM_AUTO_EXIT struct dm_mirror_memory *memory = NULL;
	int result = enter(file, &memory, NULL, error);

	return result ?: dm_space_read(memory->space, range, data, error);
}

static int mirror_peek(struct dm_file *file, struct dm_range range, void *data)
{
	struct dm_mirror_memory *memory = memory_of(file);

	DM_LOCK_SHARED(&memory->lock);
	if (memory->space)
		return dm_space_read(memory->space, range, data, NULL);
	if (dm_mirror_from(file)->policy & DM_POLICY_FILL)
		return dm_region_source_read(&memory->source, range, data, NULL);
	memset(data, 0, range.length);
	return 0;
}

static bool mirror_lend(struct dm_file *file, struct dm_range range, dm_sink *sink, void *context)
{
	DM_AUTO_EXIT struct dm_mirror_memory *memory = NULL;

	/* A load that fails is left for `read` to explain. */
	if (!memory_of(file)->space || enter(file, &memory, NULL, NULL))
		return false;
	return dm_space_lend(memory->space, range, sink, context);
}

static int note_change(struct dm_mirror *mirror, struct dm_range range)
{
	struct dm_mirror_memory *memory = mirror->memory;
	int result;

	DM_LEASE(&memory->changing, DM_LOCK_MIRROR_WRITE);
	result = dm_changes_add(&memory->changed.seen, range);
	if (!result && mirror->policy & DM_POLICY_FLUSH)
		result = dm_changes_add(&memory->unflushed.seen, range);
	memory->flushes_all |= !result && mirror->policy == DM_POLICY_FLUSH;
	return result;
}

static int mirror_write(struct dm_file *file, struct dm_range range, const void *data,
			struct dm_error *error)
{
	DM_AUTO_EXIT struct dm_mirror_memory *memory = NULL;
	int result = enter(file, &memory, NULL, error) ?: note_change(dm_mirror_from(file), range);

	return dm_region_note_write(file,
				    result ?: dm_space_write(memory->space, range, data, error));
}

static int mirror_punch(struct dm_file *file, struct dm_range range, struct dm_error *error)
{
	DM_AUTO_EXIT struct dm_mirror_memory *memory = NULL;
	int result;

	range = dm_clip(range, file->size);
	if (!range.length)
		return 0;
	result = enter(file, &memory, NULL, error) ?: note_change(dm_mirror_from(file), range);
	return dm_region_note_write(file, result ?: dm_mirror_memory_zero(memory, range, error));
}

static void mirror_residency(struct dm_file *file, struct dm_residency *residency)
{
	struct dm_mirror_memory *memory = memory_of(file);

	if (file->state == DM_FILE_GONE || !memory->space)
		return;
	residency->resident += file->size;
	residency->dirty += dm_dirty_bytes(&memory->changed, file->size);
}

static unsigned mirror_state_at(struct dm_file *file, uint64_t offset, uint64_t *until)
{
	struct dm_residency residency = { 0 };

	mirror_residency(file, &residency);
	*until = file->size;
	return (residency.resident ? DM_RESIDENT : 0) | (residency.dirty ? DM_DIRTY : 0);
}

/* Holds the index's lock. */
static void note_unseen_change(struct dm_mirror *mirror)
{
	mirror->memory->changed.unseen++;
	if (mirror->policy & DM_POLICY_FLUSH)
		mirror->memory->unflushed.unseen++;
}

static void mirror_reconsider(struct dm_file *file, struct dm_range range)
{
	struct dm_mirror *mirror = dm_mirror_from(file);

	dm_file_anchor(file, mirror->stranded);
	DM_LOCK(&dm_mirror_memory_index(mirror->memory)->lock);
	if (mirror->held_writable || file->writing_holders)
		note_unseen_change(mirror);
	mirror->pinned = file->pins.count;
	mirror->reserved = dm_reservation_kinds(file);
	mirror->held_writable = file->writing_holders;
}

static int mirror_may_keep(struct dm_file *file, struct dm_error *error)
{
	struct dm_mirror *mirror = dm_mirror_from(file);
	const struct dm_mirror *other;

	DM_LOCK(&dm_mirror_memory_index(mirror->memory)->lock);
	LIST_FOREACH(other, &mirror->memory->mirrors, link)
		if (other != mirror &&
		    (other->pinned || other->reserved & (DM_RESERVE_TO_KEEP | DM_RESERVE_HOLD)))
			return dm_fail(
				error, EBUSY,
				"another name of this mirror is pinned or attached, and only "
				"one can be at a time");
	/* Under the same lock as the check, so that of two names at once only one passes. */
	mirror->reserved |= DM_RESERVE_TO_KEEP;
	return 0;
}

static int mirror_load(struct dm_file *file, struct dm_range range, struct dm_job *job,
		       struct dm_error *error)
{
	DM_AUTO_EXIT struct dm_mirror_memory *memory = NULL;
	int result = dm_job_check(job, error) ?: enter(file, &memory, job, error);

	if (!result)
		dm_job_advance(job, range.length);
	return result;
}

static struct dm_space *mirror_space(struct dm_file *file)
{
	return memory_of(file)->space;
}

static void mirror_mlock(struct dm_file *file, const struct dm_ranges *ranges)
{
	struct dm_mirror_memory *memory = memory_of(file);

	DM_LOCK_SHARED(&memory->lock);
	if (memory->space)
		dm_space_mlock(memory->space, ranges);
}

static bool mirror_address(struct dm_file *file, uint64_t *address)
{
	struct dm_mirror_memory *memory = memory_of(file);

	DM_LOCK_SHARED(&memory->lock);
	return memory->space && dm_bank_address(memory->space, address);
}

static int mirror_open(struct dm_file *file, bool writable, struct dm_error *error)
{
	dm_mirror_from(file)->in_use = true;
	return 0;
}

static void mirror_idle(struct dm_file *file)
{
	struct dm_mirror_memory *memory = memory_of(file);

	dm_mirror_from(file)->in_use = false;
	/* Another name may be using the memory. That name idles it when its own use ends. */
	if (!memory || pthread_rwlock_trywrlock(&memory->lock))
		return;
	if (memory->space && !dm_mirror_memory_is_wanted(memory))
		dm_space_idle(memory->space);
	pthread_rwlock_unlock(&memory->lock);
}

static int mirror_save(struct dm_file *file, struct dm_error *error)
{
	struct dm_mirror *mirror = dm_mirror_from(file);
	struct dm_mirror_memory *memory = mirror->memory;
	int result;

	if (!memory || !(mirror->policy & DM_POLICY_FLUSH))
		return 0;
	pthread_mutex_lock(&dm_mirror_memory_index(memory)->lock);
	if (mirror->held_writable)
		note_unseen_change(mirror);
	pthread_mutex_unlock(&dm_mirror_memory_index(memory)->lock);
	DM_LOCK_EXCLUSIVE(&memory->lock);
	result = memory->space ? dm_mirror_memory_flush_dirty(memory, NULL, error) : 0;
	return result ? dm_error_prefix(error, result, "cannot flush the mirror") : 0;
}

static bool may_yet_flush(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	return dm_mirror_from(file)->policy & DM_POLICY_FLUSH &&
	       (file->writers || file->writing_holders);
}

static void mirror_unlinked(struct dm_file *file)
{
	if (dm_file_stays_busy(file, may_yet_flush, CLOSE_GRACE_MS))
		memory_of(file)->needs_source = true;
	dm_mirror_memory_unname(dm_mirror_from(file));
}

/* The mirror may have been written since it was removed. */
static int mirror_abandon(struct dm_file *file, struct dm_error *error)
{
	int result = mirror_save(file, error);

	if (!result)
		dm_mirror_memory_leave(dm_mirror_from(file));
	dm_mirror_from(file)->stranded = result;
	DM_LOCK(&file->node->lock);
	dm_file_anchor(file, result);
	return result;
}

static void mirror_destroy(struct dm_file *file)
{
	dm_mirror_memory_leave(dm_mirror_from(file));
	dm_mirror_memory_put(&dm_mirror_from(file)->memory);
	free(file);
}

static int mirror_describe(struct dm_file *file, const char *what, FILE *out,
			   struct dm_error *error)
{
	if (!strcmp(what, "policy"))
		fputs(policy_names[dm_mirror_from(file)->policy], out);
	else if (!strcmp(what, "source") && dm_mirror_has_source(file))
		dm_region_source_print(&memory_of(file)->source, dm_file_device(file), out);
	else
		return -ENODATA;
	return 0;
}

static const struct dm_file_ops mirror_ops = {
	.kind = DM_KIND_MIRROR,
	.destroy = mirror_destroy,
	.read = mirror_read,
	.write = mirror_write,
	.lend = mirror_lend,
	.peek = mirror_peek,
	.open = mirror_open,
	.punch = mirror_punch,
	.residency = mirror_residency,
	.state_at = mirror_state_at,
	.reconsider = mirror_reconsider,
	.may_keep = mirror_may_keep,
	.idle = mirror_idle,
	.space = mirror_space,
	.abandon = mirror_abandon,
	.mlock = mirror_mlock,
	.address = mirror_address,
	.load = mirror_load,
	.save = mirror_save,
	.unlinking = mirror_save,
	.unlinked = mirror_unlinked,
	.describe = mirror_describe,
};

bool dm_mirror_has_source(struct dm_file *file)
{
	return dm_mirror_from(file)->policy != DM_POLICY_NONE;
}

/* Takes the memory that a flush will write, so that it cannot fail for want of room. Unlike
 * dm_file_allocate(), this leaves the source's times alone. */
static int populate_source(const struct dm_region_source *source, struct dm_error *error)
{
	struct dm_file *file = source->file;
	struct timespec times[2] = { { .tv_nsec = UTIME_OMIT } };
	struct dm_space *space;
	struct stat status;
	int result;

	if (file->node->tree->store)
		return 0;
	DM_REOPEN(source);
	DM_LOCK_EXCLUSIVE(&file->io_lock);
	dm_node_stat(file->node, &status);
	times[1] = status.st_mtim;
	space = DM_LOCKED(&file->node->lock, file->ops->space(file));
	result = dm_space_populate(space, source->range, error);
	dm_file_set_times(file, times);
	return dm_node_error(file->node, result, error);
}

static int open_source(struct dm_region_source *source, const struct dm_region_plan *plan,
		       struct dm_node *node, enum dm_policy policy, struct dm_error *error)
{
	int result;

	if (dm_in_regions(node))
		return dm_fail(error, EINVAL, "a mirror's source is a buffer, not a region");
	result = dm_region_source_open(source, node, plan->caller, error)
			 ?: dm_region_range(plan, source->range.length, &source->range, error);
	if (!result && policy & DM_POLICY_FLUSH &&
	    (result = dm_region_source_check_writable(source, error)))
		return dm_error_prefix(error, result, "this policy flushes, unlike policy=fill");
	return result;
}

static int check_size(struct dm_bank *bank, struct dm_range range, bool is_scratch,
		      struct dm_error *error)
{
	if (is_scratch && (range.offset || range.length == DM_SIZE_MAX))
		return dm_fail(error, EINVAL,
			       "without from=, a mirror takes length= and no offset=");
	if (range.length > dm_bank_capacity(bank))
		return dm_fail(error, ENOSPC, "needs %s, but bank %s has %s in all",
			       DM_HUMAN(range.length), dm_bank_name(bank),
			       DM_HUMAN(dm_bank_capacity(bank)));
	return 0;
}

static int prepare(struct dm_file *file, struct dm_error *error)
{
	DM_AUTO_EXIT struct dm_mirror_memory *entered = NULL;
	const struct dm_region_source *source = &memory_of(file)->source;
	enum dm_policy policy = dm_mirror_from(file)->policy;
	int result = policy == DM_POLICY_MANUAL ? enter(file, &entered, NULL, error) : 0;

	if (result || !source->writable || policy == DM_POLICY_FILL)
		return result;
	return populate_source(source, error);
}

int dm_mirror_create(const struct dm_region_plan *plan, struct dm_node *from,
		     const struct dm_placement *placement, enum dm_policy policy,
		     struct dm_error *error)
{
	DM_AUTO_REGION struct dm_file *file = NULL;
	DM_AUTO_SOURCE struct dm_region_source source = { .range = plan->range };
	struct dm_bank *bank = NULL;
	mode_t mode;
	int result = dm_region_new(plan, &mirror_ops, sizeof(struct dm_mirror), &file, error)
			     ?: dm_bank_choose(plan->name.directory, placement, &bank, error);

	if (!result && from)
		result = open_source(&source, plan, from, policy, error);
	result = result ?: check_size(bank, source.range, !from, error);
	if (result)
		return result;
	mode = from ? dm_region_source_mode(&source) : dm_process_file_mode(plan->caller->pid);
	file->size = source.range.length;
	file->node->bank = bank;
	dm_mirror_from(file)->policy = from ? policy : DM_POLICY_NONE;
	dm_file_note_volatile(source.file);
	if (from)
		dm_file_collect(source.file, source.range);
	return dm_mirror_memory_join(dm_mirror_from(file), &source, bank, error)
		       ?: prepare(file, error) ?: dm_region_publish(file, plan, mode, error);
}
