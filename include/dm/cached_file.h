/* A cached file: the pages of one source on one device. It knows no name. Its owner lends it two
 * locks, and is told of its changes. docs/internals.md has a page's states.
 *
 * Members are under `lock` unless they say otherwise. The owner keeps the file in use during every
 * call that does not hold `lock`. */
#pragma once

#include <dm/cache.h>
#include <dm/job.h>
#include <dm/lease.h>
#include <dm/radix.h>
#include <dm/source.h>

/* How others reach a file's space by themselves. */
struct dm_holding {
	bool any, writable;
	/* By a soft hold, which reserves nothing. A page that is evicted keeps its memory and its
	 * bytes, as the device's overdraft, until the hold ends. */
	bool soft;
	bool awaited; /* by an open that will take a soft hold */
};

struct dm_cached_file {
	/* Set by the owner, before dm_cached_init(). */
	const struct dm_cached_owner *owner;
	struct dm_cache *cache;
	struct dm_source *source;
	uint64_t id; /* the same whenever this source is cached, for the eviction policy */
	pthread_mutex_t *lock;
	pthread_rwlock_t *io_lock; /* shared for reads and writes, exclusive to take bytes away */

	_Atomic uint64_t size;
	struct dm_space *space; /* made on demand */
	uint64_t space_size;
	struct dm_radix pages;
	pthread_cond_t changed; /* a page's claim has ended */
	uint64_t resident_pages, unsaved_blocks;
	uint64_t dirty_bytes; /* its share of the cache's count */
	uint64_t dirty_since_ms, changed_ms, retry_ms;
	_Atomic unsigned evictions; /* by command: readahead that began earlier stops */
	struct dm_radix missed;     /* absent pages that have been read through: see admission.c */
	uint64_t missed_bytes;
	unsigned first_misses; /* since the last `evict` */
	struct dm_lease writeback;
	/* Set under the write-back lock: the source has unsynced data that we have no copy of. */
	atomic_bool wrote_through;
	int lost_write; /* -errno if that data may be lost; the owner takes it */
	/* New or truncated, so a crash would leave no whole version: as with ext4's auto_da_alloc,
	 * a writer's close starts write-back. That makes it `urgent`, until write-back begins. */
	bool fresh, urgent;
	bool streaming; /* a task writes it back behind its writer */
	uint64_t stream_retry_ms;

	struct dm_holding held;
	uint64_t overdrawn_pages; /* of the resident ones */
	uint64_t prepaid;         /* overdraft for growth that has no pages yet */
	/* A writable hold may have changed any block, and nobody has looked yet; is looking. */
	bool needs_scan, scanning;
	bool scan_failed;   /* the last scan did, so the reclaimer does not wait for the next */
	bool scan_awaited;  /* only a scan keeps the pages from eviction */
	bool mtime_was_set; /* by a user, later than the changes that a scan will find */
	struct timespec space_mtime; /* when the hold or the last scan began */
	uint64_t found_by_scans;     /* blocks that no write explains; under the write-back lock */
};

struct dm_cached_owner {
	/* With the file's lock. */
	/* Whether a reservation or a pin overlaps `range`. */
	bool (*is_reserved)(struct dm_cached_file *cached, struct dm_range range);
	/* The size, the pages or their state have changed. A file that has pages must stay alive,
	 * and one with dirty pages or a scan to do needs dm_cached_run_background(). */
	void (*update)(struct dm_cached_file *cached);
	/* A write has changed the bytes. */
	void (*modified)(struct dm_cached_file *cached);
	/* A scan has found that a holder changed them: at `when`, or with NULL, at some time. */
	void (*touched)(struct dm_cached_file *cached, const struct timespec *when);

	/* Takes a reference, under any lock. */
	void (*get)(struct dm_cached_file *cached);

	/* With no lock. */
	/* Adds a use to a reference. If the file is gone, drops the reference and returns false. */
	bool (*use)(struct dm_cached_file *cached);
	/* Ends a use and its reference. */
	void (*unuse)(struct dm_cached_file *cached);
	/* Unpins a page that cannot grow. Returns whether it was pinned. */
	bool (*give_up_pin)(struct dm_cached_file *cached, struct dm_range page);
	/* Puts the file's name before the sentence. */
	int (*name_error)(struct dm_cached_file *cached, int result, struct dm_error *error);
};

/* The state of a range, as flags. */
enum {
	DM_RESIDENT = 1,
	DM_DIRTY = 2,
	DM_PINNED = 4 /* added by the owner */
};

/* When there will be work for the background. */
enum dm_due {
	DM_DUE_NEVER,
	DM_DUE_LATER,
	DM_DUE_NOW
};

/* How long a file must go unchanged to count as quiet. */
#define DM_QUIET_MS 1000

/* How soon the timer should write back. */
struct dm_writeback_pace {
	bool hurry;      /* at once: eviction is meeting dirty pages */
	bool scan_often; /* it is mapped directly, and we never hear of an msync(2) */
};

/* One reader's pattern. All zeros is a new reader. */
struct dm_readahead {
	uint64_t next, streak, ahead;
};

void dm_cached_init(struct dm_cached_file *cached);
void dm_cached_free(struct dm_cached_file *cached);

/* These hold the file's lock. */

/* Without the pages that are overdrawn. */
uint64_t dm_cached_resident_bytes(const struct dm_cached_file *cached);
uint64_t dm_cached_allocated(const struct dm_cached_file *cached);
/* The flags at `offset`, and how far they hold at least. */
unsigned dm_cached_state_at(struct dm_cached_file *cached, uint64_t offset, uint64_t *until);
/* The holds, or the reservations and pins of `range`, have changed. */
void dm_cached_reconsider(struct dm_cached_file *cached, struct dm_range range,
			  struct dm_holding held);
/* The space, made as long as the file; or NULL. */
struct dm_space *dm_cached_space(struct dm_cached_file *cached);
/* Nobody is using the file. */
void dm_cached_idle(struct dm_cached_file *cached);
/* With the other two locks as well: the source has been appended to. Drops the page that had the
 * old end, to be loaded anew, and releases the file's lock meanwhile. */
int dm_cached_extend(struct dm_cached_file *cached, uint64_t size);
enum dm_due dm_cached_background_due(struct dm_cached_file *cached, uint64_t now_ms,
				     struct dm_writeback_pace pace);

/* These share the I/O lock. Ranges to read lie below the size. When no page can be had, reads and
 * writes go through to the source. */

int dm_cached_read(struct dm_cached_file *cached, struct dm_range range, void *data,
		   struct dm_error *error);
/* Hands the memory itself to `sink`, or returns false. */
bool dm_cached_lend(struct dm_cached_file *cached, struct dm_range range, dm_sink *sink,
		    void *context);
int dm_cached_write(struct dm_cached_file *cached, struct dm_range range, const void *data,
		    struct dm_error *error);
/* The source's checksum of a resident block that has not changed since; otherwise 0. */
uint64_t dm_cached_known_sum(struct dm_cached_file *cached, uint64_t block);
uint64_t dm_cached_seek(struct dm_cached_file *cached, uint64_t offset, bool hole);

/* These hold the I/O lock exclusively. */

/* dm_cached_extend() for a file that is held: appends the source's new bytes to its space. */
int dm_cached_load_growth(struct dm_cached_file *cached, uint64_t size, struct dm_error *error);
int dm_cached_resize(struct dm_cached_file *cached, uint64_t size, struct dm_error *error);
int dm_cached_allocate(struct dm_cached_file *cached, struct dm_range range, bool keep_size,
		       struct dm_error *error);
int dm_cached_punch(struct dm_cached_file *cached, struct dm_range range, struct dm_error *error);

/* These hold no lock. */

/* `reader` is about to read `range`: may start readahead. */
void dm_cached_advise(struct dm_cached_file *cached, struct dm_readahead *reader,
		      struct dm_range range);
/* A write has made the file longer. If its close would start write-back, that may start now, so
 * that the source works while the writer does. */
void dm_cached_note_append(struct dm_cached_file *cached);
/* Makes `range` resident. It stays so only if it is reserved. */
int dm_cached_load(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
		   struct dm_error *error);
int dm_cached_commit(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
		     struct dm_error *error);
/* Commits, and gives back what is not reserved. */
int dm_cached_evict(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
		    struct dm_error *error);
/* Commits all, and seals the source. */
int dm_cached_save(struct dm_cached_file *cached, struct dm_error *error);
/* A soft hold has ended, so nobody maps the overdrawn pages any more. Those that cannot go yet
 * count again, and dm_reclaim_settle() has others make way. */
void dm_cached_end_overdraft(struct dm_cached_file *cached);
/* Forgets every page, dirty or not, of a file that nobody else uses. */
void dm_cached_discard(struct dm_cached_file *cached);
/* Scans, writes back and seals, as far as each is due. Sets `*found` if the scan found changes. */
int dm_cached_run_background(struct dm_cached_file *cached, struct dm_writeback_pace pace,
			     bool *found, struct dm_job *job, struct dm_error *error);

/* The write-back lock is the right to change the source. Its holder waits for I/O, and never makes
 * room. */
#define DM_LOCK_WRITEBACK(cached) DM_LEASE(&(cached)->writeback, DM_LOCK_WRITEBACK)
