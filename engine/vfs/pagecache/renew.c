/* What commands ask of the kernel's pages: to send their changes, to go, or to be up to date. */
#include "pagecache.h"

#include <fcntl.h>
#include <sys/syscall.h>

/* From Linux 6.5, with one number on every architecture. mincore(2) would need a mapping, and the
 * daemon must never map its own files: unmapping waits for write-back with the address space
 * locked. */
#ifndef SYS_cachestat
#define SYS_cachestat 451
#endif

static bool may_lag(struct dm_pagecache *cache, struct dm_range range)
{
	DM_LOCK(dm_pagecache_lock(cache));
	return cache->mappers && dm_pagecache_may_hold(cache, range);
}

static bool may_hold(struct dm_pagecache *cache, struct dm_range range)
{
	DM_LOCK(dm_pagecache_lock(cache));
	return dm_pagecache_may_hold(cache, range);
}

bool dm_file_may_lag(struct dm_file *file)
{
	DM_AUTO_PAGECACHE struct dm_pagecache *cache = dm_pagecache_get(file);

	return cache && may_lag(cache, DM_WHOLE);
}

void dm_file_outdate_pages(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	file->cached_version = 0;
	if (file->pagecache)
		file->pagecache->changes_from_above++;
}

static bool is_outdated(const struct dm_pagecache *cache)
{
	return cache && cache->changes_from_above != cache->changes_shown;
}

bool dm_file_has_outdated_pages(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	return is_outdated(file->pagecache);
}

/* No page is dirty or pinned: a writer's open waits for this. */
static void drop_if_outdated(struct dm_pagecache *cache, struct dm_range range)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);
	uint64_t changes;

	DM_LEASE(&cache->catching_up, DM_LOCK_SWEEP);
	changes = cache->changes_from_above;
	if (changes == cache->changes_shown)
		return;
	kernel->invalidate(kernel, cache->file->node, DM_WHOLE);
	cache->changes_shown = changes;
}

bool dm_file_may_be_stale(struct dm_file *file)
{
	DM_AUTO_PAGECACHE struct dm_pagecache *cache = dm_pagecache_get(file);

	return is_outdated(cache) || (cache && cache->hashed && may_hold(cache, DM_WHOLE));
}

static struct dm_range pages_of(struct dm_pagecache *cache, struct dm_range range)
{
	return dm_widen(dm_clip(range, dm_file_size(cache->file)), dm_host_page_size());
}

/* Returns a descriptor of the file on the mount; or a negative number, if the kernel has no page of
 * `pages` or there is no way to ask it. */
static int open_and_trim(struct dm_pagecache *cache, struct dm_range pages)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);
	int fd = may_hold(cache, pages) ? kernel->open(kernel, cache->file->node) : -ENOENT;

	if (fd >= 0)
		posix_fadvise(fd, (off_t)pages.offset, (off_t)pages.length, POSIX_FADV_DONTNEED);
	else if (fd != -ENOENT && !may_lag(cache, pages))
		kernel->invalidate(kernel, cache->file->node, pages);
	return fd;
}

void dm_pagecache_trim(struct dm_pagecache *cache, struct dm_range range)
{
	DM_AUTO_CLOSE int fd = open_and_trim(cache, pages_of(cache, range));
}

typedef void page_action(struct dm_pagecache *cache, struct dm_range pages);

/* Returns how many bytes of `pages` the kernel has; in doubt, all. If none, forgets their hashes.
 */
static uint64_t count_cached(struct dm_pagecache *cache, int fd, struct dm_range pages)
{
	struct {
		uint64_t cached, others[4];
	} counts;

	DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
	if (syscall(SYS_cachestat, fd, &pages, &counts, 0))
		return pages.length;
	if (!counts.cached)
		dm_hashes_forget(cache, pages);
	return counts.cached * dm_host_page_size();
}

/* Finds the runs of cached pages by bisection. */
static void for_cached(struct dm_pagecache *cache, int fd, struct dm_range pages,
		       page_action *action)
{
	uint64_t cached = count_cached(cache, fd, pages);
	uint64_t middle = dm_round_down(pages.offset + pages.length / 2, dm_host_page_size());

	if (cached >= pages.length) {
		action(cache, pages);
	} else if (cached) {
		for_cached(cache, fd, dm_clip(pages, middle), action);
		for_cached(cache, fd, dm_span(middle, dm_end(pages)), action);
	}
}

/* Trims `range`, and runs `action` on the pages that are left. */
static void for_mapped(struct dm_pagecache *cache, struct dm_range range, page_action *action)
{
	struct dm_range rest = pages_of(cache, range);
	DM_AUTO_CLOSE int fd = open_and_trim(cache, rest);

	for (struct dm_range pages; (pages = dm_pagecache_next(cache, rest)).length;
	     rest = dm_span(dm_end(pages), dm_end(rest)))
		for_cached(cache, fd, pages, action);
}

static void drop_stale(struct dm_pagecache *cache, struct dm_range pages)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);

	for (struct dm_range stale; (stale = dm_hashes_first_stale(cache, pages)).length;
	     pages = dm_span(dm_end(stale), dm_end(pages))) {
		kernel->invalidate(kernel, cache->file->node, stale);
		dm_hashes_forget_stale(cache, stale);
	}
}

static void check_and_drop_stale(struct dm_pagecache *cache, struct dm_range pages)
{
	dm_hashes_check(cache, pages, NULL);
	drop_stale(cache, pages);
}

void dm_pagecache_collect(struct dm_pagecache *cache, struct dm_range range)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);

	if (!may_lag(cache, range))
		return;
	if (kernel->write_back(kernel, cache->file->node, range))
		kernel->invalidate(kernel, cache->file->node, range);
	kernel->forget_attributes(kernel, cache->file->node);
	if (cache->lost_writes)
		for_mapped(cache, range, drop_stale);
}

void dm_pagecache_renew(struct dm_pagecache *cache, struct dm_range range)
{
	dm_pagecache_collect(cache, range);
	if (cache->hashed)
		for_mapped(cache, range, check_and_drop_stale);
	else
		dm_pagecache_trim(cache, range);
}

static void act_on(struct dm_file *file, struct dm_range range, page_action *action)
{
	DM_AUTO_PAGECACHE struct dm_pagecache *cache = dm_pagecache_get(file);

	if (cache)
		action(cache, range);
}

/* A view and its base each send their changes before the other is renewed for the last time. */
static void act_on_both(struct dm_file *file, struct dm_range range, page_action *action)
{
	DM_AUTO_USE struct dm_file *view =
		dm_file_is(file, DM_KIND_VIEW) ? dm_file_use(file) : NULL;

	if (view) {
		struct dm_range part = dm_clip(range, file->size);
		uint64_t start;
		struct dm_file *base = dm_file_base(file, &start);

		act_on(file, range, dm_pagecache_collect);
		act_on(base, (struct dm_range){ start + part.offset, part.length }, action);
	}
	act_on(file, range, action);
}

void dm_file_collect(struct dm_file *file, struct dm_range range)
{
	act_on_both(file, range, dm_pagecache_collect);
}

void dm_file_renew(struct dm_file *file, struct dm_range range)
{
	struct dm_kernel_ops *kernel = dm_file_device(file)->engine->kernel;

	act_on(file, DM_WHOLE, drop_if_outdated);
	act_on_both(file, range, dm_pagecache_renew);
	dm_file_drop_kept(file);
	kernel->forget_attributes(kernel, file->node);
}

void dm_file_trim(struct dm_file *file, struct dm_range range)
{
	act_on(file, range, dm_pagecache_trim);
	dm_file_drop_kept(file);
}

void dm_file_drop_refused(struct dm_file *file, struct dm_range range)
{
	struct dm_kernel_ops *kernel = dm_file_device(file)->engine->kernel;

	kernel->invalidate(kernel, file->node, range);
}

static void note_refused(struct dm_pagecache *cache, struct dm_range range)
{
	pthread_mutex_lock(dm_pagecache_lock(cache));
	dm_pagecache_mark(cache, range);
	pthread_mutex_unlock(dm_pagecache_lock(cache));
	dm_hashes_note_lost(cache, range);
}

void dm_file_note_refused(struct dm_file *file, struct dm_range range)
{
	act_on(file, range, note_refused);
}

static void hash_all(struct dm_pagecache *cache, struct dm_range pages)
{
	dm_hashes_take(cache, pages, true);
}

void dm_file_note_volatile(struct dm_file *file)
{
	DM_AUTO_PAGECACHE struct dm_pagecache *cache = file ? dm_pagecache_get(file) : NULL;

	if (file)
		dm_file_drop_kept(file);
	if (!cache)
		return;
	DM_LEASE(&cache->catching_up, DM_LOCK_SWEEP);
	if (cache->caught_up)
		return;
	cache->hashed = true;
	dm_changes_drain(cache->base);
	for_mapped(cache, DM_WHOLE, hash_all);
	cache->caught_up = true;
}

void dm_file_show_growth(struct dm_file *file, struct dm_range range)
{
	struct dm_kernel_ops *kernel = dm_file_device(file)->engine->kernel;

	kernel->invalidate(kernel, file->node,
			   dm_clip(range, dm_round_up(range.offset, dm_host_page_size())));
	DM_LOCK(&file->node->lock);
	file->withheld -= range.length;
}

/* The kernel drops every page of a file whose size it learns from the answer, so this tells it
 * first. Not so within the old last page: write-back may hold the lock that a store needs, and
 * would wait for that answer. */
static void announce_growth(struct dm_pagecache *cache, uint64_t old_size, uint64_t size)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);
	const struct dm_range last_byte = { size - 1, 1 };

	if (size <= dm_round_up(old_size, dm_host_page_size()) || !may_hold(cache, DM_WHOLE))
		return;
	pthread_mutex_lock(dm_pagecache_lock(cache));
	dm_pagecache_mark(cache, last_byte);
	pthread_mutex_unlock(dm_pagecache_lock(cache));
	if (cache->hashed)
		hash_all(cache, dm_widen(last_byte, dm_host_page_size()));
	kernel->store(kernel, cache->file->node, last_byte, "");
}

void dm_file_note_resize(struct dm_file *file, uint64_t old_size)
{
	DM_AUTO_PAGECACHE struct dm_pagecache *cache = dm_pagecache_get(file);
	uint64_t size = dm_file_size(file);

	if (cache && size > old_size)
		announce_growth(cache, old_size, size);
	/* Once the file grew again, these would condemn a page that is just being filled. */
	if (cache && size < old_size) {
		DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
		dm_hashes_forget(cache, dm_widen(dm_span(size, old_size), dm_host_page_size()));
	}
}
