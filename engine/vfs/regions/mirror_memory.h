/* The inside of a mirror. A replica is the memory; each struct dm_mirror is one name for it, with a
 * policy of its own. */
#pragma once

#include "changes.h"
#include "region.h"

/* Writable attachments change memory unseen, so each one counts as a change to all of it. */
struct dm_dirty_set {
	struct dm_changes seen;
	_Atomic uint64_t unseen, settled; /* counts: they differ while there is such a change */
};

struct dm_replica {
	struct dm_device *device;
	struct dm_bank *bank;
	struct dm_source source; /* closed for scratch memory */
	uid_t tenant; /* who may share it: those who may write the source, or one who may not */
	uint64_t size;
	/* A name was removed while it could still be written and flushed. */
	atomic_bool needs_source;

	pthread_rwlock_t lock;           /* shared to read and write, exclusive for the rest */
	struct dm_space *_Atomic space;  /* NULL unless resident */
	_Atomic uint64_t filled_version; /* of the source that all of it was filled from; or 0 */
	pthread_mutex_t changing;        /* orders those who share the lock, for the next three */
	struct dm_dirty_set changed;     /* through any name */
	struct dm_dirty_set unflushed;   /* through names that flush */
	bool flushes_all; /* some of that came through `flush`, which writes the whole mirror */

	/* Under the index's lock. */
	LIST_HEAD(, dm_mirror) mirrors;
	unsigned named;      /* of those; while not 0, it can be found by its source */
	unsigned references; /* to the struct */
	uint64_t spared_in;  /* searches for room up to this one cannot evict it */
	TAILQ_ENTRY(dm_replica) link;
};

struct dm_mirror {
	struct dm_file file;
	struct dm_replica *replica; /* a reference, from dm_replica_join() on */
	enum dm_policy policy;
	atomic_bool in_use;   /* from an open until the file is idle */
	atomic_bool stranded; /* removed, but its changes could not be flushed yet */

	/* Under the index's lock. */
	bool joined, named;
	unsigned reserved; /* the kinds of the file's reservations */
	bool pinned, held_writable;
	LIST_ENTRY(dm_mirror) link;
};

static inline struct dm_mirror *dm_mirror_from(struct dm_file *file)
{
	return DM_CONTAINER(file, struct dm_mirror, file);
}

static inline struct dm_region_index *dm_replica_index(const struct dm_replica *replica)
{
	return &replica->device->region_index;
}

static inline uint64_t dm_dirty_bytes(const struct dm_dirty_set *dirty, uint64_t size)
{
	return dirty->unseen != dirty->settled ? size : dirty->seen.total;
}

/* replica.c: names. */

/* Gives `mirror` the replica of `source` in `bank`. A new one takes `source` over. */
int dm_replica_join(struct dm_mirror *mirror, struct dm_source *source, struct dm_bank *bank,
		    struct dm_error *error);
/* The three steps of a mirror's end. The first two may be repeated. */
void dm_replica_unname(struct dm_mirror *mirror);
void dm_replica_leave(struct dm_mirror *mirror);
void dm_replica_put(struct dm_replica **put);

/* residency.c. */

/* Makes the replica resident, with the source's bytes if `fill`, and takes its lock. Returns 1 if
 * it was not resident before, and then the lock is exclusive in any case. `job` can stop
 * the search for room; the fill is part of it only for an `exclusive` entry. */
int dm_replica_enter(struct dm_replica *replica, bool fill, bool exclusive, struct dm_job *job,
		     struct dm_error *error);
void dm_replica_exit(struct dm_replica **replica);
#define DM_AUTO_EXIT DM_CLEANUP(dm_replica_exit)

/* Why the memory must stay where it is, as in "it is pinned"; or NULL. `manual` counts if asked. */
const char *dm_replica_obstacle(struct dm_replica *replica, bool manual);
/* Whether any of its names is attached, or being loaded, perhaps for that. */
bool dm_replica_is_wanted(struct dm_replica *replica);

/* These hold the lock exclusively. */
/* Gives the memory back, and forgets its changes. */
void dm_replica_drop(struct dm_replica *replica);
/* The same, after flushing the `unflushed` changes; -EBUSY if there is an obstacle. */
int dm_replica_evict(struct dm_replica *replica, struct dm_job *job, struct dm_error *error);

/* transfer.c: between a resident replica and its source. These hold the lock exclusively. What
 * they have copied no longer counts as changed. */

int dm_replica_fill(struct dm_replica *replica, struct dm_range range, struct dm_job *job,
		    struct dm_error *error);
int dm_replica_flush(struct dm_replica *replica, struct dm_range range, struct dm_job *job,
		     struct dm_error *error);
/* Flushes the `unflushed` changes. */
int dm_replica_flush_dirty(struct dm_replica *replica, struct dm_job *job, struct dm_error *error);
/* These two only write zeros, and only forget changes. */
int dm_replica_zero(struct dm_replica *replica, struct dm_range range, struct dm_error *error);
void dm_replica_clear_dirty(struct dm_replica *replica, struct dm_range range);
