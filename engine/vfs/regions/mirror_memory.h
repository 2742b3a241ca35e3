/* The inside of a mirror. Each struct dm_mirror is one name for a dm_mirror_memory, with a
 * policy of its own. */
#pragma once

#include "changes.h"
#include "region.h"

/* Writable attachments change memory unseen, so each one counts as a change to all of it. */
struct dm_dirty_set {
	struct dm_changes seen;
	_Atomic uint64_t unseen, settled; /* counts: they differ while there is such a change */
};

struct dm_mirror_memory {
	struct dm_device *device;
	struct dm_bank *bank;
	struct dm_region_source source; /* closed for scratch memory */
	uid_t tenant; /* who may share it: those who may write the source, or one who may not */
	uint64_t size;
	/* A name was removed while it could still be written and flushed. */
	atomic_bool needs_source;

	pthread_rwlock_t lock;           /* shared to read and write, otherwise exclusive */
	struct dm_space *_Atomic space;  /* NULL unless resident */
	_Atomic uint64_t filled_version; /* of the source that all of it was filled from; or 0 */
	struct dm_lease changing;        /* orders those who share the lock, for the next three */
	struct dm_dirty_set changed;     /* through any name */
	struct dm_dirty_set unflushed;   /* through names that flush */
	bool flushes_all; /* some of that came through `flush`, which writes the whole mirror */

	/* Under the index's lock. */
	LIST_HEAD(, dm_mirror) mirrors;
	unsigned named;      /* of those; while not 0, it can be found by its source */
	unsigned references; /* to the struct */
	uint64_t spared_in;  /* searches for room up to this one cannot evict it */
	TAILQ_ENTRY(dm_mirror_memory) link;
};

struct dm_mirror {
	struct dm_file file;
	struct dm_mirror_memory *memory; /* a reference, from dm_mirror_memory_join() on */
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

static inline struct dm_region_index *dm_mirror_memory_index(const struct dm_mirror_memory *memory)
{
	return &memory->device->region_index;
}

static inline uint64_t dm_dirty_bytes(const struct dm_dirty_set *dirty, uint64_t size)
{
	return dirty->unseen != dirty->settled ? size : dirty->seen.total;
}

/* mirror_memory.c: names. */

/* Gives `mirror` the memory of `source` in `bank`. A new one takes `source` over. */
int dm_mirror_memory_join(struct dm_mirror *mirror, struct dm_region_source *source,
			  struct dm_bank *bank, struct dm_error *error);
/* The three steps of a mirror's end. The first two may be repeated. */
void dm_mirror_memory_unname(struct dm_mirror *mirror);
void dm_mirror_memory_leave(struct dm_mirror *mirror);
void dm_mirror_memory_put(struct dm_mirror_memory **put);

/* residency.c. */

/* Makes the memory resident, with the source's bytes if `fill`, and takes its lock. Returns 1 if
 * it was not resident before, and then the lock is exclusive in any case. `job` can stop
 * the search for room; the fill is part of it only for an `exclusive` entry. */
int dm_mirror_memory_enter(struct dm_mirror_memory *memory, bool fill, bool exclusive,
			   struct dm_job *job, struct dm_error *error);
void dm_mirror_memory_exit(struct dm_mirror_memory **memory);
#define DM_AUTO_EXIT DM_CLEANUP(dm_mirror_memory_exit)

/* -EBUSY if a name is pinned, attached or being loaded; or with `manual`, has that policy. */
int dm_mirror_memory_check_evictable(struct dm_mirror_memory *memory, bool manual,
				     struct dm_error *error);
/* Whether any of its names is attached, or being loaded, perhaps for that. */
bool dm_mirror_memory_is_wanted(struct dm_mirror_memory *memory);

/* Dropping and evicting hold the memory's lock exclusively. */
/* Gives the memory back, and forgets its changes. */
void dm_mirror_memory_drop(struct dm_mirror_memory *memory);
/* The same, after flushing the `unflushed` changes; -EBUSY if it is not evictable. */
int dm_mirror_memory_evict(struct dm_mirror_memory *memory, struct dm_job *job,
			   struct dm_error *error);

/* transfer.c: between resident memory and its source. These hold the lock exclusively. What
 * they have copied no longer counts as changed. */

int dm_mirror_memory_fill(struct dm_mirror_memory *memory, struct dm_range range,
			  struct dm_job *job, struct dm_error *error);
int dm_mirror_memory_flush(struct dm_mirror_memory *memory, struct dm_range range,
			   struct dm_job *job, struct dm_error *error);
/* Flushes the `unflushed` changes. */
int dm_mirror_memory_flush_dirty(struct dm_mirror_memory *memory, struct dm_job *job,
				 struct dm_error *error);
/* These two only write zeros, and only forget changes. */
int dm_mirror_memory_zero(struct dm_mirror_memory *memory, struct dm_range range,
			  struct dm_error *error);
void dm_mirror_memory_clear_dirty(struct dm_mirror_memory *memory, struct dm_range range);
