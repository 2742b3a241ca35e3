/* A mirror's memory: making it resident, and evicting it. */
#include "replica.h"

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
	dm_replica_forgive(replica, dm_span(0, replica->size));
	replica->filled_version = 0;
	dm_space_destroy(space);
	/* Only now, so that a search for room waits for the memory instead of missing it. */
	DM_LOCK(&index->lock);
	TAILQ_REMOVE(&index->resident, replica, link);
	replica->device->cache.mirrors--;
}

int dm_replica_evict(struct dm_replica *replica, struct dm_job *job, struct dm_error *error)
{
	const char *reason = dm_replica_obstacle(replica, true);
	bool owes = dm_debt_bytes(&replica->owed, replica->size);
	int result;

	if (reason)
		return dm_fail(error, EBUSY, "%s", reason);
	if (!replica->space)
		return 0;
	result = dm_replica_pay(replica, job, error);
	if (result)
		return result;
	dm_replica_drop(replica);
	replica->device->stats.evictions++;
	replica->device->stats.dirty_evictions += owes;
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
	return replica->filled_version && !dm_debt_bytes(&replica->changed, replica->size) &&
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

bool dm_regions_evict_mirror(struct dm_reclaim *reclaim)
{
	return reclaim->device->store && evict_for_pages(&reclaim->device->region_index);
}

/* A reference to the least recently used replica that might make room for `wanted`. Nothing is
 * given up in vain: NULL if all that can go would not be enough, and then `*fixed` is the mirrors
 * that must stay. */
static struct dm_replica *choose_victim(const struct dm_replica *wanted, uint64_t *fixed)
{
	struct dm_region_index *index = dm_replica_index(wanted);
	uint64_t capacity = dm_bank_capacity(wanted->bank);
	uint64_t left = dm_bank_used(wanted->bank);
	struct dm_replica *victim = NULL;
	struct dm_replica *replica;

	*fixed = 0;
	DM_LOCK(&index->lock);
	TAILQ_FOREACH(replica, &index->resident, link) {
		if (replica->bank != wanted->bank)
			continue;
		if (replica->spared_in == index->searches || obstacle(replica, true)) {
			*fixed += replica->size;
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

/* Holds the index's `room`. */
static int take_memory(struct dm_replica *replica, struct dm_space **space, struct dm_error *error)
{
	uint64_t fixed;
	int result;

	dm_replica_index(replica)->searches++;
	while ((result = dm_bank_take(replica->bank, replica->size, space, error)) == -ENOSPC) {
		DM_CLEANUP(dm_replica_put)
		struct dm_replica *victim = choose_victim(replica, &fixed);

		if (!victim)
			return dm_fail(error, ENOSPC,
				       "needs %s, but bank %s (%s) has no such room beside its "
				       "buffers and %s of mirrors that must stay",
				       DM_HUMAN(replica->size), dm_bank_name(replica->bank),
				       DM_HUMAN(dm_bank_capacity(replica->bank)), DM_HUMAN(fixed));
		evict_or_spare(victim);
	}
	if (!result && error)
		error->text[0] = '\0';
	return result;
}

/* Gives the replica zeros and takes its lock exclusively; or -EAGAIN if it is resident already.
 * Whoever waits for a victim's lock holds `room` and no other replica's, so there is no cycle. */
static int make_resident(struct dm_replica *replica, struct dm_error *error)
{
	struct dm_region_index *index = dm_replica_index(replica);
	struct dm_space *space = NULL;
	int result;

	DM_LOCK(&index->room);
	if (replica->space)
		return -EAGAIN;
	result = take_memory(replica, &space, error);
	if (result)
		return result;
	pthread_rwlock_wrlock(&replica->lock);
	replica->space = space;
	DM_LOCK(&index->lock);
	TAILQ_INSERT_TAIL(&index->resident, replica, link);
	replica->device->cache.mirrors++;
	index->latest = replica;
	return 0;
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
	} while ((result = make_resident(replica, error)) == -EAGAIN);
	if (result)
		return result;
	replica->device->stats.misses++;
	result = fill ? dm_replica_fill(replica, dm_span(0, replica->size), job, error) : 0;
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
