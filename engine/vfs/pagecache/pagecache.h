/* What we know of the kernel's page cache of one file. */
#pragma once

#include <dm/pagecache.h>
#include <dm/radix.h>

/* Cached pages are tracked in runs of this size. */
#define DM_CHUNK (256 * DM_KIB)

/* It lives from a file's first open to its last close, and keeps the file in use. */
struct dm_pagecache {
	struct dm_file *file, *base;
	uint64_t start; /* of the file's bytes, in the base */

	/* Under the lock of the base's node. */
	unsigned users;         /* opens, and work under way */
	unsigned mappers;       /* opens that can be mapped for writing */
	struct dm_radix chunks; /* a bit for each that the kernel may have a page of */
	bool all_chunks;        /* there was no memory for a bit */
	struct dm_range unswept, swept_once, unrenewed; /* for the sweeper */
	LIST_ENTRY(dm_pagecache) link;

	struct dm_lease sweeping; /* held for a sweep, and for the next */
	uint64_t closed_ms;       /* when a swept open was last closed */

	atomic_bool hashed; /* the file has been volatile, or has lost a write */
	atomic_bool lost_writes;
	atomic_bool may_be_dropped;  /* it has had a bypassing open that can be mapped */
	struct dm_lease catching_up; /* for the next, while older pages are hashed */
	bool caught_up;
	/* Changes from a device above; and how many of them its pages show, set under that lease.
	 */
	_Atomic uint64_t changes_from_above, changes_shown;
	/* Held across a transfer and the hash of it, but never while waiting for the kernel. */
	struct dm_lease hashes_lock;
	struct dm_radix hashes; /* by page: of the bytes that kernel and device last agreed on */
	bool lacks_hashes;      /* there was no memory for one */
	/* A bit for each page that was read by itself since the last write through the cache. Such
	 * a page may stay locked after our answer, until its reader wakes. */
	struct dm_radix lone_reads;
};

static inline pthread_mutex_t *dm_pagecache_lock(const struct dm_pagecache *cache)
{
	return &cache->base->node->lock;
}

static inline struct dm_kernel_ops *dm_pagecache_kernel(const struct dm_pagecache *cache)
{
	return dm_file_device(cache->file)->engine->kernel;
}

static inline struct dm_range dm_last_host_page(struct dm_range range)
{
	return dm_widen((struct dm_range){ dm_end(range) - 1, 1 }, dm_host_page_size());
}

static inline bool dm_has_host_page(const struct dm_radix *bits, struct dm_range page)
{
	return dm_bits_count(bits, (struct dm_range){ page.offset / page.length, 1 });
}

/* cache.c */

/* Holds the lock of the base's node. */
bool dm_file_is_volatile(const struct dm_file *file);

/* Returns the file's cache in use, or NULL if nobody has it open through one. */
struct dm_pagecache *dm_pagecache_get(struct dm_file *file);
void dm_pagecache_put(struct dm_pagecache **cache);
#define DM_AUTO_PAGECACHE DM_CLEANUP(dm_pagecache_put)
/* Moves `*cache`, in use or at first NULL, to the next cache over `base`. False after the last. */
bool dm_pagecache_step(struct dm_file *base, struct dm_pagecache **cache);

/* These hold the lock of the base's node. */
void dm_pagecache_mark(struct dm_pagecache *cache, struct dm_range range);
bool dm_pagecache_may_hold(const struct dm_pagecache *cache, struct dm_range range);

/* The part of a range of the base that the cached file shows, as offsets in that file. */
struct dm_range dm_pagecache_part(const struct dm_pagecache *cache, struct dm_range range);
/* The first part of `range` that may be cached, within one chunk; or an empty range. */
struct dm_range dm_pagecache_next(struct dm_pagecache *cache, struct dm_range range);

/* change.c */

/* Waits for the changes to `range` of the cached file that began before it was marked. */
void dm_changes_await(struct dm_pagecache *cache, struct dm_range range);
/* Waits for every change to the base that has begun. */
void dm_changes_drain(struct dm_file *base);
/* Whether a change other than `except` touches `range` of the cached file. */
bool dm_changes_touch(struct dm_pagecache *cache, struct dm_range range,
		      const struct dm_change *except);

/* hashes.c. Ranges start on a page. All but the first two take `hashes_lock`. */

/* Records `data` as what both sides have. */
void dm_hashes_record(struct dm_pagecache *cache, struct dm_range range, const void *data);
void dm_hashes_forget(struct dm_pagecache *cache, struct dm_range range);
/* Whether the kernel may have read or written a page of `range`. Waits for a fill under way. */
bool dm_hashes_exist(struct dm_pagecache *cache, struct dm_range range);
/* Marks as stale each page that the device no longer agrees with. Pages that a change other
 * than `except` touches are left alone. */
void dm_hashes_check(struct dm_pagecache *cache, struct dm_range range,
		     const struct dm_change *except);
/* Hashes the device's bytes anew: of all pages, or of those that have a valid hash. */
void dm_hashes_take(struct dm_pagecache *cache, struct dm_range range, bool all);
/* Marks as stale the pages that the device has refused. */
void dm_hashes_note_lost(struct dm_pagecache *cache, struct dm_range range);
/* The first run of stale pages in `range`. Forget them once the kernel has dropped them. */
struct dm_range dm_hashes_first_stale(struct dm_pagecache *cache, struct dm_range range);
void dm_hashes_forget_stale(struct dm_pagecache *cache, struct dm_range range);

/* renew.c */

/* May wait. */
void dm_pagecache_collect(struct dm_pagecache *cache, struct dm_range range);
void dm_pagecache_renew(struct dm_pagecache *cache, struct dm_range range);
void dm_pagecache_trim(struct dm_pagecache *cache, struct dm_range range);

/* sweeper.c */

/* `handle` has brought `range` into the kernel's cache, where its next read would find it. If the
 * bytes may change behind the kernel, has those pages dropped soon. Holds the lock of the base's
 * node. */
void dm_sweep_soon(struct dm_handle *handle, struct dm_range range);
