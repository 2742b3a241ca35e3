/* A mirror's memory: making it resident, and evicting it. */
#include "mirror_memory.h"

/* How often others may take the room that a search has made, before it locks them out. */
#define MOST_SETBACKS 3

/* A search for room for one mirror. */
struct dm_admission {
	struct dm_mirror_memory *wanted;
	uint64_t search;  /* its number in the index */
	uint64_t changes; /* the index's, before the last try to take memory */
	uint64_t fixed;   /* bytes of mirrors that must stay */
};

/* Why the memory must stay resident, or NULL. Holds the index's lock. */
static const char *obstacle(const struct dm_mirror_memory *memory, bool manual)
{
	const struct dm_mirror *mirror;

	LIST_FOREACH(mirror, &memory->mirrors, link) {
		if (mirror->pinned)
			return "it is pinned";
		if (mirror->reserved & DM_RESERVE_HOLD)
			return "it is attached";
		if (mirror->reserved)
			return "it is being loaded";
		if (manual && mirror->policy == DM_POLICY_MANUAL)
			return "a manual mirror is never evicted";
	}
	return NULL;
}

int dm_mirror_memory_check_evictable(struct dm_mirror_memory *memory, bool manual,
				     struct dm_error *error)
{
	DM_LOCK(&dm_mirror_memory_index(memory)->lock);
	const char *reason = obstacle(memory, manual);

	return reason ? dm_fail(error, EBUSY, "%s", reason) : 0;
}

bool dm_mirror_memory_is_wanted(struct dm_mirror_memory *memory)
{
	const struct dm_mirror *mirror;

	DM_LOCK(&dm_mirror_memory_index(memory)->lock);
	LIST_FOREACH(mirror, &memory->mirrors, link)
		if (mirror->reserved)
			return true;
	return false;
}

void dm_mirror_memory_drop(struct dm_mirror_memory *memory)
{
	struct dm_region_index *index = dm_mirror_memory_index(memory);
	struct dm_space *space = atomic_exchange(&memory->space, NULL);

	if (!space)
		return;
	dm_mirror_memory_clear_dirty(memory, dm_span(0, memory->size));
	memory->filled_version = 0;
	dm_space_destroy(space);
	/* Only now, so that a search for room waits for the memory instead of missing it. */
	DM_LOCK(&index->lock);
	TAILQ_REMOVE(&index->resident, memory, link);
	memory->device->cache.mirrors--;
	index->changes++;
}

int dm_mirror_memory_evict(struct dm_mirror_memory *memory, struct dm_job *job,
			   struct dm_error *error)
{
	int result = dm_mirror_memory_check_evictable(memory, true, error);
	bool was_dirty = dm_dirty_bytes(&memory->unflushed, memory->size);

	if (result || !memory->space)
		return result;
	result = dm_mirror_memory_flush_dirty(memory, job, error);
	if (result)
		return result;
	dm_mirror_memory_drop(memory);
	memory->device->cache.stats.evictions++;
	memory->device->cache.stats.dirty_evictions += was_dirty;
	return 0;
}

/* Whether the memory is as it was filled, nobody is using it, and any name would fill it again.
 * Hardware may change memory that has an address. Holds the index's lock. */
static bool is_idle_copy(const struct dm_mirror_memory *memory)
{
	const struct dm_mirror *mirror;

	LIST_FOREACH(mirror, &memory->mirrors, link)
		if (mirror->in_use || !(mirror->policy & DM_POLICY_FILL))
			return false;
	return memory->filled_version && !dm_dirty_bytes(&memory->changed, memory->size) &&
	       !obstacle(memory, true) && !dm_bank_has_addresses(memory->bank) &&
	       !memory->device->memory->backend->read_at;
}

/* A reference to the least recently used idle copy, locked exclusively; or NULL. The caller may
 * hold a buffer's lock, which is later in the order, so it must not wait. */
static struct dm_mirror_memory *take_idle_copy(struct dm_region_index *index)
{
	struct dm_mirror_memory *memory;

	DM_LOCK(&index->lock);
	TAILQ_FOREACH(memory, &index->resident, link) {
		if (!is_idle_copy(memory) || pthread_rwlock_trywrlock(&memory->lock))
			continue;
		/* A write may have ended just before the lock was taken. */
		if (is_idle_copy(memory)) {
			memory->references++;
			return memory;
		}
		pthread_rwlock_unlock(&memory->lock);
	}
	return NULL;
}

/* Pages take the room only of a mirror that would fill again with the same bytes. */
static bool evict_for_pages(struct dm_region_index *index)
{
	for (;;) {
		DM_CLEANUP(dm_mirror_memory_put)
		struct dm_mirror_memory *victim = take_idle_copy(index);
		DM_AUTO_EXIT struct dm_mirror_memory *locked = victim;

		if (!victim)
			return false;
		if (!dm_region_source_is_unchanged(&victim->source, victim->filled_version))
			victim->filled_version = 0;
		else if (!dm_mirror_memory_evict(victim, NULL, NULL))
			return true;
	}
}

/* A reference to the least recently used mirror that might make room. Gives NULL if evicting all
 * that can go would not be enough, or if mirrors have come or gone since the try. */
static struct dm_mirror_memory *choose_victim(struct dm_admission *admission)
{
	const struct dm_mirror_memory *wanted = admission->wanted;
	struct dm_region_index *index = dm_mirror_memory_index(wanted);
	uint64_t capacity = dm_bank_capacity(wanted->bank);
	uint64_t left = dm_bank_used(wanted->bank);
	struct dm_mirror_memory *victim = NULL;
	struct dm_mirror_memory *memory;

	admission->fixed = 0;
	DM_LOCK(&index->lock);
	if (index->changes != admission->changes)
		return NULL;
	TAILQ_FOREACH(memory, &index->resident, link) {
		if (memory->bank != wanted->bank)
			continue;
		if (memory->spared_in >= admission->search || obstacle(memory, true)) {
			admission->fixed += memory->size;
			continue;
		}
		victim = victim ?: memory;
		left -= dm_min(left, dm_round_up(memory->size, 4 * DM_KIB));
		if (left + wanted->size <= capacity) {
			victim->references++;
			return victim;
		}
	}
	return NULL;
}

static void evict_or_spare(struct dm_mirror_memory *victim)
{
	struct dm_region_index *index = dm_mirror_memory_index(victim);
	struct dm_error error = { 0 };
	int result;

	DM_LOCK_EXCLUSIVE(&victim->lock);
	result = dm_mirror_memory_evict(victim, NULL, &error);
	if (result && result != -EBUSY)
		dm_report_node(victim->source.file->node, geteuid(), "flush to", result, &error);
	DM_LOCK(&index->lock);
	if (result)
		victim->spared_in = index->searches;
}

/* Whoever waits for a victim's lock holds no other mirror's, so there is no cycle. */
static bool evict_for_mirror(struct dm_admission *admission)
{
	DM_CLEANUP(dm_mirror_memory_put) struct dm_mirror_memory *victim = choose_victim(admission);

	if (victim)
		evict_or_spare(victim);
	return victim || dm_mirror_memory_index(admission->wanted)->changes != admission->changes;
}

bool dm_regions_evict_mirror(struct dm_reclaim *reclaim)
{
	struct dm_device *device = DM_CONTAINER(reclaim->cache, struct dm_device, cache);

	if (reclaim->admission)
		return evict_for_mirror(reclaim->admission);
	return device->store && evict_for_pages(&device->region_index);
}

/* make_resident() without evicting. Says in `reclaim` what might help. Holds `room`. */
static int admit(struct dm_reclaim *reclaim, struct dm_error *error)
{
	struct dm_mirror_memory *memory = reclaim->admission->wanted;
	struct dm_region_index *index = dm_mirror_memory_index(memory);
	struct dm_space *space = NULL;
	bool pages_would_help;
	int result;

	if (memory->space)
		return -EAGAIN;
	reclaim->admission->changes = index->changes;
	result = dm_bank_take(memory->bank, memory->size, &space, &pages_would_help, error);
	reclaim->flags = pages_would_help ? DM_RECLAIM_ALL : DM_EVICT_MIRRORS;
	if (result)
		return result;
	pthread_rwlock_wrlock(&memory->lock);
	memory->space = space;
	index->admissions++;
	DM_LOCK(&index->lock);
	TAILQ_INSERT_TAIL(&index->resident, memory, link);
	memory->device->cache.mirrors++;
	index->changes++;
	index->latest = memory;
	return 0;
}

/* Evicting may mean a flush or a write-back, so `room` is released meanwhile. A refusal is final
 * only with `room` held, since another's try takes memory for a moment. Holds `room`. */
static int make_room(struct dm_reclaim *reclaim, unsigned *setbacks, struct dm_error *error)
{
	struct dm_region_index *index = dm_mirror_memory_index(reclaim->admission->wanted);
	uint64_t admissions = index->admissions;
	int result;

	if (*setbacks >= MOST_SETBACKS)
		return dm_reclaim(reclaim, error);
	dm_lease_release(&index->room);
	result = dm_reclaim(reclaim, error);
	dm_lease_take(&index->room, DM_LOCK_MIRROR_ROOM);
	*setbacks += result == -ENOSPC ? MOST_SETBACKS : admissions != index->admissions;
	return result == -ENOSPC ? 0 : result;
}

/* Gives the memory zeros and takes its lock exclusively; or -EAGAIN if it is resident already. */
static int make_resident(struct dm_mirror_memory *memory, struct dm_job *job,
			 struct dm_error *error)
{
	struct dm_region_index *index = dm_mirror_memory_index(memory);
	struct dm_admission admission = { .wanted = memory, .search = ++index->searches };
	DM_AUTO_RECLAIM struct dm_reclaim reclaim = { .cache = &memory->device->cache,
						      .job = job,
						      .admission = &admission };
	unsigned setbacks = 0;
	int result;

	DM_LEASE(&index->room, DM_LOCK_MIRROR_ROOM);
	do
		result = admit(&reclaim, error);
	while (result == -ENOSPC && !(result = make_room(&reclaim, &setbacks, error)));
	if (result == -ENOSPC)
		return dm_fail(error, ENOSPC,
			       "needs %s, but bank %s (%s) has no such room beside its "
			       "buffers and %s of mirrors that must stay",
			       DM_HUMAN(memory->size), dm_bank_name(memory->bank),
			       DM_HUMAN(dm_bank_capacity(memory->bank)), DM_HUMAN(admission.fixed));
	if (error && (!result || result == -EAGAIN))
		error->text[0] = '\0';
	return result;
}

static bool enter_if_resident(struct dm_mirror_memory *memory, bool exclusive)
{
	struct dm_region_index *index = dm_mirror_memory_index(memory);

	if (exclusive)
		pthread_rwlock_wrlock(&memory->lock);
	else
		pthread_rwlock_rdlock(&memory->lock);
	if (!memory->space) {
		pthread_rwlock_unlock(&memory->lock);
		return false;
	}
	memory->device->cache.stats.hits++;
	if (index->latest != memory) {
		DM_LOCK(&index->lock);
		TAILQ_REMOVE(&index->resident, memory, link);
		TAILQ_INSERT_TAIL(&index->resident, memory, link);
		index->latest = memory;
	}
	return true;
}

int dm_mirror_memory_enter(struct dm_mirror_memory *memory, bool fill, bool exclusive,
			   struct dm_job *job, struct dm_error *error)
{
	int result;

	do {
		if (enter_if_resident(memory, exclusive))
			return 0;
	} while ((result = make_resident(memory, job, error)) == -EAGAIN);
	if (result)
		return result;
	memory->device->cache.stats.misses++;
	dm_reclaim_headroom(&memory->device->cache, false);
	if (fill)
		result = dm_mirror_memory_fill(memory, dm_span(0, memory->size),
					       exclusive ? job : NULL, error);
	if (result) {
		dm_mirror_memory_drop(memory);
		pthread_rwlock_unlock(&memory->lock);
	}
	return result ?: 1;
}

void dm_mirror_memory_exit(struct dm_mirror_memory **memory)
{
	if (*memory)
		pthread_rwlock_unlock(&DM_TAKE(*memory)->lock);
}
