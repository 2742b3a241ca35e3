/* The life of a file's page cache, and which opens use it. */
#include "pagecache.h"

#include <dm/regions.h>

bool dm_file_is_volatile(const struct dm_file *file)
{
	const struct dm_device *device = dm_file_device(file);
	bool on_a_board = !device->store && device->memory->backend->read_at;

	return on_a_board || dm_in_regions(file->node) || file->region_uses ||
	       file->writing_holders;
}

static bool is_filled(const struct dm_pagecache *cache)
{
	return cache->chunks.root || cache->all_chunks;
}

static bool can_write_mappings(const struct dm_handle *handle)
{
	return handle->readable && handle->writable;
}

/* Holds the lock of the base's node. */
static bool should_bypass(const struct dm_pagecache *cache, const struct dm_handle *handle)
{
	if (dm_file_device(cache->file)->access == DM_ACCESS_CACHED)
		return false;
	if (dm_file_is_volatile(cache->file))
		return !cache->mappers || !is_filled(cache);
	return !handle->readable && !cache->mappers && !is_filled(cache);
}

/* Holds the lock of the base's node, as do the next two. */
static uint64_t version_of(const struct dm_file *file)
{
	return 1 + file->node->modifications + file->direct_writers;
}

static bool may_keep_pages(const struct dm_file *file)
{
	return !dm_file_is_volatile(file) && file->cached_version == version_of(file);
}

/* Makes strays of the kept pages. Returns whether there were any. */
static bool disown_kept(struct dm_file *file)
{
	if (!file->kept_chunks.root)
		return false;
	dm_radix_clear(&file->kept_chunks);
	file->stray_pages = true;
	return true;
}

static void swap_chunks(struct dm_pagecache *cache)
{
	struct dm_radix kept = cache->file->kept_chunks;

	cache->file->kept_chunks = cache->chunks;
	cache->chunks = kept;
}

/* Takes `*spare` if the file has no cache yet. Fails until older pages have been dropped. */
static bool join(struct dm_handle *handle, struct dm_pagecache **spare)
{
	struct dm_file *file = handle->file;
	struct dm_file *base = (*spare)->base;
	struct dm_pagecache *cache;

	DM_LOCK(&base->node->lock);
	/* Pages would keep a write-only open from bypassing the cache. */
	if (!handle->readable || !may_keep_pages(file))
		disown_kept(file);
	if (file->dropping_pages || file->stray_pages)
		return false;
	if (!file->pagecache) {
		cache = file->pagecache = DM_TAKE(*spare);
		cache->hashed = cache->caught_up = dm_file_is_volatile(file);
		if (!cache->hashed) {
			swap_chunks(cache);
			file->cached_version = version_of(file);
		}
		LIST_INSERT_HEAD(&base->pagecaches, cache, link);
	}
	cache = handle->pagecache = file->pagecache;
	handle->direct_io = should_bypass(cache, handle);
	if (handle->direct_io && handle->readable)
		cache->may_be_dropped = true;
	cache->users++;
	cache->mappers += can_write_mappings(handle);
	return true;
}

static void invalidate_all(struct dm_file *file, struct dm_file *base)
{
	struct dm_kernel_ops *kernel = dm_file_device(file)->engine->kernel;

	kernel->invalidate(kernel, file->node, DM_WHOLE);
	DM_LOCK(&base->node->lock);
	file->dropping_pages--;
}

static bool take_strays(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	if (!file->stray_pages)
		return false;
	file->stray_pages = file->backing_id;
	file->dropping_pages++;
	return true;
}

bool dm_file_drop_strays(struct dm_file *file)
{
	if (!take_strays(file))
		return false;
	invalidate_all(file, file);
	return true;
}

void dm_file_drop_kept(struct dm_file *file)
{
	if (DM_LOCKED(&file->node->lock, disown_kept(file)))
		dm_file_drop_strays(file);
}

int dm_pagecache_open(struct dm_handle *handle)
{
	DM_AUTO_FREE struct dm_pagecache *spare = malloc(sizeof(*spare));
	struct dm_file *file = handle->file;

	if (!spare)
		return -ENOMEM;
	*spare = (struct dm_pagecache){ .file = file };
	spare->base = dm_file_base(file, &spare->start);
	while (!join(handle, &spare))
		if (!dm_file_drop_strays(file))
			dm_sleep_ms(1);
	if (!spare)
		dm_node_get(dm_file_use(file)->node);
	return 0;
}

/* Returns the cache if that was its last user. */
static struct dm_pagecache *leave(struct dm_pagecache *cache, bool is_mapper)
{
	DM_LOCK(dm_pagecache_lock(cache));
	cache->mappers -= is_mapper;
	if (--cache->users)
		return NULL;
	LIST_REMOVE(cache, link);
	cache->file->pagecache = NULL;
	if (!cache->hashed && !cache->all_chunks && may_keep_pages(cache->file))
		swap_chunks(cache);
	cache->file->dropping_pages += is_filled(cache);
	return cache;
}

struct dm_pagecache *dm_pagecache_close(struct dm_handle *handle)
{
	return handle->pagecache ? leave(handle->pagecache, can_write_mappings(handle)) : NULL;
}

void dm_pagecache_free(struct dm_pagecache *cache)
{
	if (!cache)
		return;
	dm_radix_clear(&cache->chunks);
	dm_radix_clear(&cache->hashes);
	dm_radix_clear(&cache->lone_reads);
	free(cache);
}

/* With no open left, no page is dirty, pinned or being read. */
void dm_pagecache_drop(struct dm_pagecache *cache)
{
	DM_AUTO_NODE struct dm_node *node = cache ? cache->file->node : NULL;
	DM_AUTO_USE struct dm_file *file = cache ? cache->file : NULL;

	if (cache && is_filled(cache))
		invalidate_all(file, cache->base);
	dm_pagecache_free(cache);
}

struct dm_pagecache *dm_pagecache_get(struct dm_file *file)
{
	/* A view has its base only while it is in use. */
	DM_AUTO_USE struct dm_file *window =
		dm_file_is(file, DM_KIND_VIEW) ? dm_file_use(file) : NULL;
	uint64_t start;

	if (dm_file_is(file, DM_KIND_VIEW) && !window)
		return NULL;
	DM_LOCK(&dm_file_base(file, &start)->node->lock);
	if (file->pagecache)
		file->pagecache->users++;
	return file->pagecache;
}

void dm_pagecache_put(struct dm_pagecache **cache)
{
	if (*cache)
		dm_pagecache_drop(leave(DM_TAKE(*cache), false));
}

bool dm_pagecache_step(struct dm_file *base, struct dm_pagecache **cache)
{
	DM_AUTO_PAGECACHE struct dm_pagecache *last = *cache;

	DM_LOCK(&base->node->lock);
	*cache = last ? LIST_NEXT(last, link) : LIST_FIRST(&base->pagecaches);
	if (*cache)
		(*cache)->users++;
	return *cache;
}

struct dm_range dm_pagecache_part(const struct dm_pagecache *cache, struct dm_range range)
{
	if (cache->file == cache->base)
		return range;
	range = dm_overlap(range, (struct dm_range){ cache->start, cache->file->size });
	return (struct dm_range){ range.length ? range.offset - cache->start : 0, range.length };
}

static struct dm_range chunks_of(struct dm_range range)
{
	range = dm_widen(range, DM_CHUNK);
	return (struct dm_range){ range.offset / DM_CHUNK, range.length / DM_CHUNK };
}

bool dm_file_is_kept_whole(struct dm_file *file)
{
	struct dm_range all = chunks_of(dm_span(0, file->size));

	DM_LOCK(&file->node->lock);
	return file->kept_chunks.root && dm_bits_count(&file->kept_chunks, all) == all.length;
}

void dm_pagecache_mark(struct dm_pagecache *cache, struct dm_range range)
{
	cache->all_chunks |= dm_bits_set(&cache->chunks, chunks_of(range)) != 0;
}

bool dm_pagecache_may_hold(const struct dm_pagecache *cache, struct dm_range range)
{
	return range.length &&
	       (cache->all_chunks || dm_bits_count(&cache->chunks, chunks_of(range)));
}

struct dm_range dm_pagecache_next(struct dm_pagecache *cache, struct dm_range range)
{
	uint64_t chunk = range.offset / DM_CHUNK;

	DM_LOCK(dm_pagecache_lock(cache));
	if (!cache->all_chunks && !dm_bits_next(&cache->chunks, &chunk))
		return dm_span(0, 0);
	return dm_overlap(range, (struct dm_range){ chunk * DM_CHUNK, DM_CHUNK });
}

struct fill {
	struct dm_pagecache *cache;
	uint64_t offset;
	dm_sink *sink;
	void *context;
};

static void hash_and_pass_on(void *context, const void *data, size_t size)
{
	const struct fill *fill = context;

	dm_hashes_record(fill->cache, (struct dm_range){ fill->offset, size }, data);
	fill->sink(fill->context, data, size);
}

static void note_fill(struct dm_handle *handle, struct dm_range range)
{
	struct dm_pagecache *cache = handle->pagecache;

	DM_LOCK(cache ? dm_pagecache_lock(cache) : &handle->file->node->lock);
	if (cache)
		dm_pagecache_mark(cache, range);
	else
		handle->file->stray_pages = true;
	dm_sweep_soon(handle, range);
}

int dm_pagecache_fill(struct dm_handle *handle, struct dm_range range, void *scratch, dm_sink *sink,
		      void *context, struct dm_error *error)
{
	struct dm_pagecache *cache = handle->pagecache;
	struct fill fill = { cache, range.offset, sink, context };

	note_fill(handle, range);
	if (cache)
		dm_changes_await(cache, range);
	if (!cache || !cache->hashed)
		return dm_handle_read(handle, range, scratch, sink, context, error);
	DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
	if (cache->may_be_dropped && range.length <= dm_host_page_size())
		dm_bits_set(&cache->lone_reads,
			    (struct dm_range){ range.offset / dm_host_page_size(), 1 });
	return dm_handle_read(handle, range, scratch, hash_and_pass_on, &fill, error);
}
