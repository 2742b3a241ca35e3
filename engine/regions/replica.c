/* A mirror's memory: who shares it, and when it is resident. */
#include "replica.h"

#include <inttypes.h>
#include <search.h>

#define ANY_WRITER ((uid_t)-1)

static int order(uintptr_t a, uintptr_t b)
{
	return (a > b) - (a < b);
}

/* Overlapping ranges compare equal. No two in the index do. */
static int compare(const void *first, const void *second)
{
	const struct dm_replica *a = first;
	const struct dm_replica *b = second;
	int result = order((uintptr_t)a->source.file, (uintptr_t)b->source.file)
			     ?: order((uintptr_t)a->bank, (uintptr_t)b->bank)
			     ?: order(a->tenant, b->tenant);

	if (result || dm_overlap(a->source.range, b->source.range).length)
		return result;
	return a->source.range.offset < b->source.range.offset ? -1 : 1;
}

/* Holds the index's lock. Moves `*replica` to the one that is there already, if any. */
static int find_or_add(struct dm_replica **replica, struct dm_error *error)
{
	struct dm_range wanted = (*replica)->source.range;
	struct dm_replica **found;
	struct dm_range there;

	if (!(*replica)->source.file)
		return 0;
	found = tsearch(*replica, &dm_replica_index(*replica)->replicas, compare);
	if (!found)
		return -ENOMEM;
	there = (*found)->source.range;
	if (there.offset != wanted.offset || there.length != wanted.length)
		return dm_fail(error, EBUSY,
			       "it partly overlaps a mirror of offset=%" PRIu64 " length=%" PRIu64
			       " in the same bank",
			       there.offset, there.length);
	*replica = *found;
	return 0;
}

int dm_replica_join(struct dm_mirror *mirror, struct dm_source *source, struct dm_bank *bank,
		    struct dm_error *error)
{
	DM_AUTO_FREE struct dm_replica *fresh = malloc(sizeof(*fresh));
	struct dm_replica *replica = fresh;
	int result;

	if (!fresh)
		return -ENOMEM;
	/* What someone who may only read the source writes must not reach another's flush. */
	*fresh = (struct dm_replica){ .device = dm_file_device(&mirror->file),
				      .bank = bank,
				      .source = *source,
				      .tenant = source->writable ? ANY_WRITER
								 : mirror->file.node->uid,
				      .size = mirror->file.size,
				      .changing = PTHREAD_MUTEX_INITIALIZER };
	dm_rwlock_init(&fresh->lock);
	DM_LOCK(&dm_replica_index(fresh)->lock);
	result = find_or_add(&replica, error);
	if (result)
		return result;
	if (replica == fresh) {
		*source = (struct dm_source){ 0 };
		fresh = NULL;
	}
	LIST_INSERT_HEAD(&replica->mirrors, mirror, link);
	replica->named++;
	replica->references++;
	mirror->replica = replica;
	mirror->joined = mirror->named = true;
	return 0;
}

/* Returns whether that was the last name. */
static bool forget_name(struct dm_mirror *mirror)
{
	struct dm_replica *replica = mirror->replica;

	DM_LOCK(&dm_replica_index(replica)->lock);
	if (!mirror->named)
		return false;
	mirror->named = false;
	if (--replica->named)
		return false;
	if (replica->source.file)
		tdelete(replica, &dm_replica_index(replica)->replicas, compare);
	return true;
}

void dm_replica_unname(struct dm_mirror *mirror)
{
	if (!mirror->replica || !forget_name(mirror) || mirror->replica->needs_source)
		return;
	DM_LOCK_SHARED(&mirror->replica->lock);
	dm_source_let_go(&mirror->replica->source);
}

/* Returns whether that was the last mirror. */
static bool forget_mirror(struct dm_mirror *mirror)
{
	DM_LOCK(&dm_replica_index(mirror->replica)->lock);
	if (!mirror->joined)
		return false;
	mirror->joined = false;
	LIST_REMOVE(mirror, link);
	return LIST_EMPTY(&mirror->replica->mirrors);
}

void dm_replica_leave(struct dm_mirror *mirror)
{
	struct dm_replica *replica = mirror->replica;

	dm_replica_unname(mirror);
	if (!replica || !forget_mirror(mirror))
		return;
	DM_LOCK_EXCLUSIVE(&replica->lock);
	dm_replica_drop(replica);
	dm_source_close(&replica->source);
}

void dm_replica_put(struct dm_replica **put)
{
	struct dm_replica *replica = DM_TAKE(*put);

	if (!replica)
		return;
	DM_LOCK(&dm_replica_index(replica)->lock);
	if (!--replica->references)
		free(replica);
}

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
	dm_space_destroy(space);
	/* Only now, so that a search for room waits for the memory instead of missing it. */
	DM_LOCK(&index->lock);
	TAILQ_REMOVE(&index->resident, replica, link);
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
