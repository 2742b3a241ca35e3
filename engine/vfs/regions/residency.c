/* A mirror's memory: making it resident, and evicting it. */
#include "replica.h"

/* After others have taken the room that it made this often, a search keeps them out. */
#define MOST_SETBACKS 3

/* A search for room for one replica. */
struct dm_admission {
	struct dm_replica *wanted;
	uint64_t search;  /* its number in the index */
	uint64_t changes; /* the index's, before the last try to take memory */
	uint64_t fixed;   /* bytes of mirrors that must stay */
};

/* Holds the index's lock. */
static const char *obstacle(const struct dm_replica *replica, bool manual)
{
	const struct dm_mirror *mirror;

	LIST_FOREACH(mirror, &replica->mirrors, link) {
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

const char *dm_replica_obstacle(struct dm_replica *replica, bool manual)
{
	DM_LOCK(&dm_replica_index(replica)->lock);
	return obstacle(replica, manual);
}

bool dm_replica_is_wanted(struct dm_replica *replica)
{
	const struct dm_mirror *mirror;

	DM_LOCK(&dm_replica_index(replica)->lock);
	LIST_FOREACH(mirror, &replica->mirrors, link)
		if (mirror->reserved)
			return true;
	return false;
}

void dm_replica_drop(struct dm_replica *replica)
{
	struct dm_region_index *index = dm_replica_index(replica);
	struct dm_space *space = atomic_exchange(&replica->space, NULL);

	if (!space)
		return;
	dm_replica_clear_dirty(replica, dm_span(0, replica->size));
	replica->filled_version = 0;
	dm_space_destroy(space);
	/* Only now, so that a search for room waits for the memory instead of missing it. */
	DM_LOCK(&index->lock);
	TAILQ_REMOVE(&index->resident, replica, link);
	replica->device->cache.mirrors--;
	index->changes++;
}

int dm_replica_evict(struct dm_replica *replica, struct dm_job *job, struct dm_error *error)
{
	const char *reason = dm_replica_obstacle(replica, true);
	bool was_dirty = dm_dirty_bytes(&replica->unflushed, replica->size);
	int result;

	if (reason)
		return dm_fail(error, EBUSY, "%s", reason);
	if (!replica->space)
		return 0;
	result = dm_replica_flush_dirty(replica, job, error);
	if (result)
		return result;
	dm_replica_drop(replica);
	replica->device->stats.evictions++;
	replica->device->stats.dirty_evictions += was_dirty;
	return 0;
}

/* Whether the replica is as it was filled, nobody is using it, and any name would fill it again.
 * Hardware may change memory that has an address. Holds the index's lock. */
static bool is_idle_copy(const struct dm_replica *replica)
{
	const struct dm_mirror *mirror;

	LIST_FOREACH(mirror, &replica->mirrors, link)
		if (mirror->in_use || !(mirror->policy & DM_POLICY_FILL))
			return false;
	return replica->filled_version && !dm_dirty_bytes(&replica->changed, replica->size) &&
	       !obstacle(replica, true) && !dm_bank_has_addresses(replica->bank) &&
	       !replica->device->memory->backend->read_at;
}

/* A reference to the least recently used idle copy, locked exclusively; or NULL. The caller may
 * hold a buffer's lock, which is later in the order, so it must not wait. */
static struct dm_replica *take_idle_copy(struct dm_region_index *index)
{
	struct dm_replica *replica;

	DM_LOCK(&index->lock);
	TAILQ_FOREACH(replica, &index->resident, link) {
		if (!is_idle_copy(replica) || pthread_rwlock_trywrlock(&replica->lock))
			continue;
		/* A write may have ended just before the lock was taken. */
		if (is_idle_copy(replica)) {
			replica->references++;
			return replica;
		}
		pthread_rwlock_unlock(&replica->lock);
	}
	return NULL;
}

/* Pages take the room only of a mirror that would fill again with the same bytes. */
static bool evict_for_pages(struct dm_region_index *index)
{
	for (;;) {
		DM_CLEANUP(dm_replica_put) struct dm_replica *victim = take_idle_copy(index);
		DM_AUTO_EXIT struct dm_replica *locked = victim;

		if (!victim)
			return false;
		if (!dm_source_is_unchanged(&victim->source, victim->filled_version))
			victim->filled_version = 0;
		else if (!dm_replica_evict(victim, NULL, NULL))
			return true;
	}
}

/* A reference to the least recently used replica that might make room. Nothing is given up in vain:
 * NULL if all that can go would not be enough, or if mirrors have come or gone since the try. */
static struct dm_replica *choose_victim(struct dm_admission *admission)
{
	const struct dm_replica *wanted = admission->wanted;
	struct dm_region_index *index = dm_replica_index(wanted);
	uint64_t capacity = dm_bank_capacity(wanted->bank);
	uint64_t left = dm_bank_used(wanted->bank);
	struct dm_replica *victim = NULL;
	struct dm_replica *replica;

	admission->fixed = 0;
	DM_LOCK(&index->lock);
	if (index->changes != admission->changes)
		return NULL;
	TAILQ_FOREACH(replica, &index->resident, link) {
		if (replica->bank != wanted->bank)
			continue;
		if (replica->spared_in >= admission->search || obstacle(replica, true)) {
			admission->fixed += replica->size;
			continue;
		}
		victim = victim ?: replica;
		left -= dm_min(left, dm_round_up(replica->size, 4 * DM_KIB));
		if (left + wanted->size <= capacity) {
			victim->references++;
			return victim;
		}
	}
	return NULL;
}

static void evict_or_spare(struct dm_replica *victim)
{
	struct dm_region_index *index = dm_replica_index(victim);
	struct dm_error error = { 0 };
	int result;

	DM_LOCK_EXCLUSIVE(&victim->lock);
	result = dm_replica_evict(victim, NULL, &error);
	if (result && result != -EBUSY)
		dm_report_node(victim->source.file->node, geteuid(), "flush to", result, &error);
	DM_LOCK(&index->lock);
	if (result)
		victim->spared_in = index->searches;
}

/* Whoever waits for a victim's lock holds no other replica's, so there is no cycle. */
static bool evict_for_mirror(struct dm_admission *admission)
{
	DM_CLEANUP(dm_replica_put) struct dm_replica *victim = choose_victim(admission);

	if (victim)
		evict_or_spare(victim);
	return victim || dm_replica_index(admission->wanted)->changes != admission->changes;
}

bool dm_regions_evict_mirror(struct dm_reclaim *reclaim)
{
	if (reclaim->admission)
		return evict_for_mirror(reclaim->admission);
	return reclaim->device->store && evict_for_pages(&reclaim->device->region_index);
}

/* make_resident() without evicting. Says in `reclaim` what might help. Holds `room`. */
static int admit(struct dm_reclaim *reclaim, struct dm_error *error)
{
	struct dm_replica *replica = reclaim->admission->wanted;
	struct dm_region_index *index = dm_replica_index(replica);
	struct dm_space *space = NULL;
	bool pages_would_help;
	int result;

	if (replica->space)
		return -EAGAIN;
	reclaim->admission->changes = index->changes;
	result = dm_bank_take(replica->bank, replica->size, &space, &pages_would_help, error);
	reclaim->flags = pages_would_help ? DM_RECLAIM_ALL : DM_EVICT_MIRRORS;
	if (result)
		return result;
	pthread_rwlock_wrlock(&replica->lock);
	replica->space = space;
	index->admissions++;
	DM_LOCK(&index->lock);
	TAILQ_INSERT_TAIL(&index->resident, replica, link);
	replica->device->cache.mirrors++;
	index->changes++;
	index->latest = replica;
	return 0;
}

/* Evicting may mean a flush or a write-back, so `room` is released meanwhile. A refusal is final
 * only with `room` held, since another's try takes memory for a moment. Holds `room`. */
static int make_room(struct dm_reclaim *reclaim, unsigned *setbacks, struct dm_error *error)
{
	struct dm_region_index *index = &reclaim->device->region_index;
	uint64_t admissions = index->admissions;
	int result;

	if (*setbacks >= MOST_SETBACKS)
		return dm_reclaim(reclaim, error);
	pthread_mutex_unlock(&index->room);
	result = dm_reclaim(reclaim, error);
	pthread_mutex_lock(&index->room);
	*setbacks += result == -ENOSPC ? MOST_SETBACKS : admissions != index->admissions;
	return result == -ENOSPC ? 0 : result;
}

/* Gives the replica zeros and takes its lock exclusively; or -EAGAIN if it is resident already. */
static int make_resident(struct dm_replica *replica, struct dm_job *job, struct dm_error *error)
{
	struct dm_region_index *index = dm_replica_index(replica);
	struct dm_admission admission = { .wanted = replica, .search = ++index->searches };
	struct dm_reclaim reclaim = { .device = replica->device,
				      .job = job,
				      .admission = &admission };
	unsigned setbacks = 0;
	int result;

	DM_LOCK(&index->room);
	do
		result = admit(&reclaim, error);
	while (result == -ENOSPC && !(result = make_room(&reclaim, &setbacks, error)));
	if (result == -ENOSPC)
		return dm_fail(error, ENOSPC,
			       "needs %s, but bank %s (%s) has no such room beside its "
			       "buffers and %s of mirrors that must stay",
			       DM_HUMAN(replica->size), dm_bank_name(replica->bank),
			       DM_HUMAN(dm_bank_capacity(replica->bank)),
			       DM_HUMAN(admission.fixed));
	if (error && (!result || result == -EAGAIN))
		error->text[0] = '\0';
	return result;
}

static bool enter_if_resident(struct dm_replica *replica, bool exclusive)
{
	struct dm_region_index *index = dm_replica_index(replica);

	if (exclusive)
		pthread_rwlock_wrlock(&replica->lock);
	else
		pthread_rwlock_rdlock(&replica->lock);
	if (!replica->space) {
		pthread_rwlock_unlock(&replica->lock);
		return false;
	}
	replica->device->stats.hits++;
	if (index->latest != replica) {
		DM_LOCK(&index->lock);
		TAILQ_REMOVE(&index->resident, replica, link);
		TAILQ_INSERT_TAIL(&index->resident, replica, link);
		index->latest = replica;
	}
	return true;
}

int dm_replica_enter(struct dm_replica *replica, bool fill, bool exclusive, struct dm_job *job,
		     struct dm_error *error)
{
	int result;

	do {
		if (enter_if_resident(replica, exclusive))
			return 0;
	} while ((result = make_resident(replica, job, error)) == -EAGAIN);
	if (result)
		return result;
	replica->device->stats.misses++;
	dm_reclaim_headroom(replica->device, false);
	if (fill)
		result = dm_replica_fill(replica, dm_span(0, replica->size), exclusive ? job : NULL,
					 error);
	if (result) {
		dm_replica_drop(replica);
		pthread_rwlock_unlock(&replica->lock);
	}
	return result ?: 1;
}

void dm_replica_exit(struct dm_replica **replica)
{
	if (*replica)
		pthread_rwlock_unlock(&DM_TAKE(*replica)->lock);
}
