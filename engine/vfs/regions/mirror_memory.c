/* A mirror's memory: which names share it. */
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
