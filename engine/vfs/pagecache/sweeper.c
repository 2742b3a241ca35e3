/* An open cannot stop using the page cache. If its file may change behind the kernel, the sweeper
 * drops what it has read, so that its next read reaches the device. It also renews the mappings of
 * bytes that an array or an evicted mirror has written. */
#include "pagecache.h"

#define PERIOD_MS 5
/* The kernel says that a close was the last only afterwards. This is time enough for that. */
#define RELEASE_MS 100

static struct dm_range hull(struct dm_range a, struct dm_range b)
{
	if (!a.length || !b.length)
		return a.length ? a : b;
	return dm_span(dm_min(a.offset, b.offset), dm_max(dm_end(a), dm_end(b)));
}

static void enlist(struct dm_file *file)
{
	struct dm_sweeper *sweeper = &dm_file_device(file)->engine->sweeper;

	DM_LOCK(&sweeper->lock);
	if (file->being_swept || sweeper->ticker.stopping)
		return;
	file->being_swept = true;
	file->next_swept = sweeper->due;
	sweeper->due = dm_node_get(file->node)->file;
	dm_ticker_wake(&sweeper->ticker);
}

/* Holds the lock of the base's node. */
static bool is_swept(const struct dm_handle *handle)
{
	return !handle->direct_io && dm_file_is_volatile(handle->file);
}

bool dm_handle_is_swept(const struct dm_handle *handle)
{
	if (!handle->pagecache)
		return false;
	DM_LOCK(dm_pagecache_lock(handle->pagecache));
	return is_swept(handle);
}

void dm_sweep_soon(struct dm_handle *handle, struct dm_range range)
{
	struct dm_pagecache *cache = handle->pagecache;

	if (cache && !is_swept(handle))
		return;
	if (cache)
		cache->unswept = hull(cache->unswept, range);
	enlist(handle->file);
}

void dm_file_renew_soon(struct dm_file *base, struct dm_range range)
{
	struct dm_pagecache *cache;

	DM_LOCK(&base->node->lock);
	LIST_FOREACH(cache, &base->pagecaches, link) {
		if (!dm_pagecache_may_hold(cache, dm_pagecache_part(cache, range)))
			continue;
		cache->unrenewed = hull(cache->unrenewed, dm_pagecache_part(cache, range));
		enlist(cache->file);
	}
}

static struct dm_range take_unrenewed(struct dm_pagecache *cache)
{
	struct dm_range range;

	DM_LOCK(dm_pagecache_lock(cache));
	range = cache->unrenewed;
	cache->unrenewed = dm_span(0, 0);
	return range;
}

/* Each range is swept twice, since its pages may have been in use the first time. */
static struct dm_range take_unswept(struct dm_pagecache *cache)
{
	struct dm_range range;

	DM_LOCK(dm_pagecache_lock(cache));
	range = hull(cache->swept_once, cache->unswept);
	cache->swept_once = cache->unswept;
	cache->unswept = dm_span(0, 0);
	if (cache->swept_once.length)
		enlist(cache->file);
	return range;
}

void dm_sweep_for_close(struct dm_handle *handle)
{
	struct dm_pagecache *cache = handle->pagecache;

	DM_LEASE(&cache->sweeping, DM_LOCK_SWEEP);
	dm_pagecache_trim(cache, take_unswept(cache));
	cache->closed_ms = dm_clock_ms();
}

/* Puts off the second sweep of what a close has swept, unless there is new work. */
static bool put_off(struct dm_pagecache *cache)
{
	DM_LOCK(dm_pagecache_lock(cache));
	if (cache->unswept.length || !cache->swept_once.length ||
	    dm_clock_ms() >= cache->closed_ms + RELEASE_MS)
		return false;
	enlist(cache->file);
	return true;
}

static void sweep(struct dm_file *file)
{
	DM_AUTO_PAGECACHE struct dm_pagecache *cache = dm_pagecache_get(file);

	dm_file_drop_strays(file);
	if (!cache)
		return;
	DM_LEASE(&cache->sweeping, DM_LOCK_SWEEP);
	dm_pagecache_renew(cache, take_unrenewed(cache));
	if (!put_off(cache))
		dm_pagecache_trim(cache, take_unswept(cache));
}

/* Takes `file` off a list that the sweeper no longer has, and returns the next. */
static struct dm_file *delist(struct dm_sweeper *sweeper, struct dm_file *file)
{
	DM_LOCK(&sweeper->lock);
	file->being_swept = false;
	return file->next_swept;
}

static bool tick(struct dm_ticker *ticker)
{
	struct dm_sweeper *sweeper = DM_CONTAINER(ticker, struct dm_sweeper, ticker);
	struct dm_file *next = DM_LOCKED(&sweeper->lock, DM_TAKE(sweeper->due));

	for (struct dm_file *file; (file = next);) {
		DM_AUTO_NODE struct dm_node *node = file->node;

		next = delist(sweeper, file);
		if (!ticker->stopping)
			sweep(file);
	}
	return false;
}

void dm_sweeper_init(struct dm_sweeper *sweeper)
{
	pthread_mutex_init(&sweeper->lock, NULL);
	dm_ticker_init(&sweeper->ticker, PERIOD_MS, tick);
}

void dm_sweeper_stop(struct dm_sweeper *sweeper)
{
	dm_ticker_stop(&sweeper->ticker);
	sweeper->ticker.stopping = true;
	tick(&sweeper->ticker);
}
