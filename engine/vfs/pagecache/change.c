/* Changes that bypass a page cache, and the write-back that would undo them.
 *
 * Every change is listed in its base file, newest first. One that finds no cached page to patch
 * runs as it is, and a fill of its pages waits for it. Any other goes in four steps:
 *
 *   1. collect the mappings' older changes, in case this one fails;
 *   2. mask its bytes from write-back, and write the device;
 *   3. patch each cache: drop the pages that it replaced whole, and store into the others;
 *   4. collect again, so that no page from before the patch is still on its way, and unmask. */
#include "pagecache.h"

#define POLL_US 100

/* The bytes of a change, as offsets in the cached file. */
static struct dm_range range_in(const struct dm_pagecache *cache, const struct dm_change *change)
{
	return dm_pagecache_part(cache, change->base_range);
}

static bool bypasses(const struct dm_change *change, const struct dm_file *file)
{
	return change->file != file ||
	       (change->route != DM_THROUGH_CACHE && change->route != DM_FROM_CACHE);
}

static bool touches(const struct dm_change *change, const struct dm_pagecache *cache,
		    struct dm_range range)
{
	return dm_overlap(range_in(cache, change), range).length;
}

bool dm_changes_touch(struct dm_pagecache *cache, struct dm_range range,
		      const struct dm_change *except)
{
	const struct dm_change *change;

	DM_LOCK(dm_pagecache_lock(cache));
	LIST_FOREACH(change, &cache->base->changes, link)
		if (change != except && change->masks && touches(change, cache, range))
			return true;
	return false;
}

static bool has_unpatched_change(struct dm_pagecache *cache, struct dm_range range)
{
	const struct dm_change *change;

	DM_LOCK(dm_pagecache_lock(cache));
	LIST_FOREACH(change, &cache->base->changes, link)
		if (!change->masks && change->route != DM_FROM_CACHE &&
		    bypasses(change, cache->file) && touches(change, cache, range))
			return true;
	return false;
}

void dm_changes_await(struct dm_pagecache *cache, struct dm_range range)
{
	while (has_unpatched_change(cache, range))
		usleep(POLL_US);
}

static void locate(struct dm_change *change)
{
	uint64_t start;

	change->base = dm_file_base(change->file, &start);
	change->base_range = change->range;
	if (change->base != change->file)
		change->base_range = dm_clip(change->range, change->file->size);
	change->base_range.offset += start;
}

/* Holds the lock of the base's node. */
static bool concerns(const struct dm_change *change, const struct dm_pagecache *cache)
{
	if (!bypasses(change, cache->file))
		return cache->hashed;
	return dm_pagecache_may_hold(cache, range_in(cache, change));
}

/* Moves `*cache` to the next that has pages to patch or to hash. */
static bool next_cache(const struct dm_change *change, struct dm_pagecache **cache)
{
	while (dm_pagecache_step(change->base, cache)) {
		DM_LOCK(dm_pagecache_lock(*cache));
		if (concerns(change, *cache))
			return true;
	}
	return false;
}

/* Holds the lock of the base's node. */
static void enlist(struct dm_change *change)
{
	if (change->route == DM_THROUGH_CACHE && change->handle->pagecache) {
		dm_pagecache_mark(change->handle->pagecache, change->range);
		dm_sweep_soon(change->handle, change->range);
	}
	LIST_INSERT_HEAD(&change->base->changes, change, link);
}

bool dm_change_try_begin(struct dm_change *change)
{
	const struct dm_pagecache *cache;

	locate(change);
	DM_LOCK(&change->base->node->lock);
	LIST_FOREACH(cache, &change->base->pagecaches, link)
		if (concerns(change, cache))
			return false;
	enlist(change);
	return true;
}

/* Whether `holder` may have a page locked that `waiter` must patch. A write to part of a page that
 * the kernel has not read keeps that page locked until it is answered. */
static bool may_block(const struct dm_change *holder, const struct dm_change *waiter)
{
	struct dm_range pages = dm_widen(holder->range, dm_host_page_size());

	if (holder->file == waiter->file || holder->route != DM_THROUGH_CACHE ||
	    pages.length == holder->range.length)
		return false;
	pages.offset += holder->base_range.offset - holder->range.offset;
	return dm_overlap(pages, waiter->base_range).length;
}

/* Only a change that both waits and is waited for can close a cycle. */
static void mask(struct dm_change *change)
{
	const struct dm_change *other;
	bool waits = false;
	bool is_awaited = false;

	DM_LOCK(&change->base->node->lock);
	LIST_FOREACH(other, &change->base->changes, link) {
		waits |= other->masks && may_block(other, change);
		is_awaited |= other->masks && may_block(change, other);
	}
	change->contended = waits && is_awaited;
	change->masks = true;
	enlist(change);
}

/* Whether write-back that knows nothing of the mask is still writing. */
static bool follows_write_back(const struct dm_change *change)
{
	DM_LOCK(&change->base->node->lock);
	for (const struct dm_change *older = change; (older = LIST_NEXT(older, link));)
		if (older->route == DM_FROM_CACHE &&
		    dm_overlap(older->base_range, change->base_range).length)
			return true;
	return false;
}

/* A range of a cached file, as the pages that it replaces and the parts of two others. */
struct cut {
	struct dm_range pages, edges[2];
};

static struct cut cut_of(const struct dm_pagecache *cache, const struct dm_change *change)
{
	uint64_t page_size = dm_host_page_size();
	uint64_t size = dm_file_size(cache->file);
	struct dm_range range = dm_clip(range_in(cache, change), size);
	uint64_t first = dm_round_up(range.offset, page_size);
	uint64_t last = dm_end(range) < size ? dm_round_down(dm_end(range), page_size)
					     : dm_round_up(size, page_size);

	if (!range.length)
		return (struct cut){ 0 };
	return (struct cut){ dm_span(first, last),
			     { dm_clip(range, first),
			       dm_span(dm_max(first, last), dm_end(range)) } };
}

void dm_change_begin(struct dm_change *change)
{
	locate(change);
	for (struct dm_pagecache *cache = NULL; next_cache(change, &cache);)
		if (bypasses(change, cache->file))
			dm_pagecache_collect(cache, range_in(cache, change));
	change->old_size = dm_file_size(change->file);
	mask(change);
	while (follows_write_back(change))
		usleep(POLL_US);
	/* The edges will be hashed anew, which must not hide that the rest of them is stale. */
	for (struct dm_pagecache *cache = NULL; next_cache(change, &cache);) {
		struct cut cut = cut_of(cache, change);

		for (size_t i = 0; i < DM_COUNT(cut.edges); i++)
			dm_hashes_check(cache, dm_widen(cut.edges[i], dm_host_page_size()), change);
	}
}

static int store_edge(struct dm_pagecache *cache, struct dm_range edge)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);
	DM_AUTO_FREE void *data = calloc(1, edge.length);
	int result = data ? dm_file_peek(cache->file, edge, data) : -ENOMEM;

	return result ?: kernel->store(kernel, cache->file->node, edge, data);
}

/* Sets `*page` to the last of a write through `cache` that may block `change`, or to an empty
 * range. Returns false until that write has been repaired. */
static bool find_held_page(struct dm_pagecache *cache, const struct dm_change *change,
			   struct dm_range *page)
{
	const struct dm_change *other;

	DM_LOCK(dm_pagecache_lock(cache));
	LIST_FOREACH(other, &cache->base->changes, link)
		if (other->masks && other->file == cache->file && may_block(other, change))
			break;
	*page = other ? dm_last_host_page(other->range) : dm_span(0, 0);
	return !other || other->repaired;
}

/* The page that a contended change must not wait for. It needs no patch, since it is yet to be
 * read. Kernels from before mid-2026 retrieve such a page too, so there this finds none. */
static struct dm_range unread_page(struct dm_pagecache *cache, const struct dm_change *change)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);
	struct dm_range page = { 0 };
	char byte;

	while (change->contended && !find_held_page(cache, change, &page))
		usleep(POLL_US);
	if (!page.length ||
	    kernel->retrieve(kernel, cache->file->node, (struct dm_range){ page.offset, 1 }, &byte))
		return dm_span(0, 0);
	DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
	return dm_has_host_page(&cache->lone_reads, page) ? dm_span(0, 0) : page;
}

static void patch(struct dm_pagecache *cache, const struct dm_change *change, const struct cut *cut)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);
	bool kernel_drops = change->route == DM_AROUND_CACHE && change->file == cache->file;
	struct dm_range unread = unread_page(cache, change);

	dm_lease_take(&cache->hashes_lock, DM_LOCK_HASHES);
	dm_hashes_forget(cache, cut->pages);
	dm_lease_release(&cache->hashes_lock);
	kernel->invalidate(kernel, cache->file->node, dm_clip(cut->pages, unread.offset));
	kernel->invalidate(kernel, cache->file->node,
			   dm_overlap(cut->pages, dm_span(dm_end(unread), DM_SIZE_MAX)));
	for (size_t i = 0; i < DM_COUNT(cut->edges); i++)
		if (dm_pagecache_next(cache, cut->edges[i]).length &&
		    !dm_overlap(cut->edges[i], unread).length &&
		    (kernel_drops || store_edge(cache, cut->edges[i])))
			kernel->invalidate(kernel, cache->file->node, cut->edges[i]);
	dm_pagecache_collect(cache, range_in(cache, change));
}

static void settle(struct dm_pagecache *cache, const struct dm_change *change)
{
	struct cut cut = cut_of(cache, change);
	bool bypassed = bypasses(change, cache->file);

	if (bypassed)
		patch(cache, change, &cut);
	if (!cache->hashed)
		return;
	for (size_t i = 0; i < DM_COUNT(cut.edges); i++)
		dm_hashes_take(cache, dm_widen(cut.edges[i], dm_host_page_size()), false);
	if (!bypassed)
		dm_hashes_take(cache, cut.pages, true);
}

void dm_change_end(struct dm_change *change)
{
	struct dm_kernel_ops *kernel = dm_file_device(change->file)->engine->kernel;

	for (struct dm_pagecache *cache = NULL; change->masks && next_cache(change, &cache);)
		settle(cache, change);
	if (change->route == DM_BEHIND_CACHE)
		kernel->forget_attributes(kernel, change->file->node);
	DM_LOCK(&change->base->node->lock);
	/* Its cache may have closed before the patch, or hold the bytes of a refused write. */
	change->base->cached_version = 0;
	LIST_REMOVE(change, link);
}

/* The first run of `rest`, a range of the base, that no older change masks from `write_back`. */
static struct dm_range first_unmasked(const struct dm_change *write_back, struct dm_range rest)
{
	uint64_t end = dm_end(rest);

	DM_LOCK(&write_back->base->node->lock);
	for (const struct dm_change *older = write_back; (older = LIST_NEXT(older, link));) {
		struct dm_range masked = dm_overlap(older->base_range, rest);

		/* A contended write may have its answer, so a mapping may have written after it. */
		if (!masked.length || !older->masks ||
		    (older->contended && older->repaired && !bypasses(older, write_back->file)))
			continue;
		if (masked.offset > rest.offset) {
			rest = dm_clip(rest, masked.offset);
		} else {
			rest = dm_span(dm_end(masked), end);
			older = write_back;
		}
	}
	return rest;
}

static int write_unmasked(const struct dm_change *change, const char *data, struct dm_error *error)
{
	uint64_t start = change->base_range.offset - change->range.offset;
	uint64_t end = dm_end(change->base_range);
	int result = 0;

	for (struct dm_range run = first_unmasked(change, change->base_range);
	     run.length && !result; run = first_unmasked(change, dm_span(dm_end(run), end)))
		result = dm_file_write_mapped(
			change->file, (struct dm_range){ run.offset - start, run.length },
			data + (run.offset - change->base_range.offset), error);
	return result;
}

static void begin_unmasked(struct dm_change *change)
{
	locate(change);
	DM_LOCK(&change->base->node->lock);
	enlist(change);
}

int dm_pagecache_write_back(struct dm_file *file, struct dm_range range, const void *data,
			    struct dm_error *error)
{
	DM_AUTO_PAGECACHE struct dm_pagecache *cache = dm_pagecache_get(file);
	DM_AUTO_CHANGE struct dm_change change = { .file = file,
						   .range = range,
						   .route = DM_FROM_CACHE };
	int result;

	begin_unmasked(&change);
	if (cache && cache->hashed) {
		DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
		result = write_unmasked(&change, data, error);
		dm_hashes_record(cache, range, data);
	} else {
		result = write_unmasked(&change, data, error);
	}
	if (result && cache)
		dm_hashes_note_lost(cache, range);
	return result;
}

void dm_changes_drain(struct dm_file *base)
{
	DM_AUTO_CHANGE struct dm_change marker = { .file = base, .route = DM_BEHIND_CACHE };

	begin_unmasked(&marker);
	while (DM_LOCKED(&marker.base->node->lock, LIST_NEXT(&marker, link)))
		usleep(POLL_US);
}
