/* Repairing the pages that were dropped and read again while a write through them was on its way.
 */
#include "pagecache.h"

static void restore(struct dm_pagecache *cache, struct dm_range part, const char *written)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);

	kernel->store(kernel, cache->file->node, part, written);
	dm_pagecache_collect(cache, part);
}

/* Stores the written bytes into each page of `piece` that has others. The writer's own page, which
 * may be locked until it is answered, never has. */
static void repair_piece(struct dm_pagecache *cache, struct dm_range piece, const char *written,
			 char *cached)
{
	struct dm_kernel_ops *kernel = dm_pagecache_kernel(cache);
	struct dm_node *node = cache->file->node;
	uint64_t page_size = dm_host_page_size();

	for (struct dm_range rest = piece;
	     rest.length && dm_hashes_exist(cache, dm_widen(rest, page_size));) {
		struct dm_range found = { rest.offset,
					  kernel->retrieve(kernel, node, rest, cached) };

		DM_FOR_PIECES(part, found, page_size) {
			const char *right = written + (part.offset - piece.offset);

			if (memcmp(cached + (part.offset - found.offset), right, part.length) != 0)
				restore(cache, part, right);
		}
		rest = dm_span(dm_round_down(dm_end(found), page_size) + page_size, dm_end(piece));
	}
}

/* The cache whose pages a write must repair, or NULL. */
static struct dm_pagecache *cache_to_repair(const struct dm_change *change)
{
	struct dm_pagecache *cache = change->handle->pagecache;
	bool went_through = change->written && change->route == DM_THROUGH_CACHE;

	return went_through && cache && cache->may_be_dropped ? cache : NULL;
}

/* Whether the kernel may have other bytes in `part` of a page, and not retrieve them. It retrieves
 * nothing past the size that it knows, nor from a lone read whose reader has yet to wake. */
static bool is_unseen(struct dm_pagecache *cache, const struct dm_change *change,
		      struct dm_range part)
{
	struct dm_range page = dm_widen(part, dm_host_page_size());
	bool extends = page.offset < change->old_size && change->old_size < dm_end(part);

	return dm_has_host_page(&change->lone_reads, page) ||
	       (extends && dm_hashes_exist(cache, page));
}

static struct dm_range last_part(struct dm_range range)
{
	return dm_overlap(range, dm_last_host_page(range));
}

struct dm_range dm_change_unseen_tail(struct dm_change *change)
{
	struct dm_pagecache *cache = cache_to_repair(change);
	struct dm_range tail = last_part(change->range);

	if (!cache || !tail.length)
		return dm_span(0, 0);
	dm_lease_take(&cache->hashes_lock, DM_LOCK_HASHES);
	change->lone_reads = cache->lone_reads;
	cache->lone_reads = (struct dm_radix){ 0 };
	dm_lease_release(&cache->hashes_lock);
	return is_unseen(cache, change, tail) ? tail : dm_span(0, 0);
}

static void repair(struct dm_pagecache *cache, const struct dm_change *change)
{
	struct dm_range range = change->range;
	DM_AUTO_FREE char *cached = malloc(dm_min(range.length, DM_CHUNK));

	DM_FOR_PIECES(part, dm_clip(range, dm_last_host_page(range).offset), dm_host_page_size())
		if (is_unseen(cache, change, part))
			restore(cache, part, change->written + (part.offset - range.offset));
	if (!cached)
		return;
	DM_FOR_PIECES(piece, range, DM_CHUNK)
		repair_piece(cache, piece, change->written + (piece.offset - range.offset), cached);
}

void dm_change_repair(struct dm_change *change)
{
	struct dm_kernel_ops *kernel = dm_file_device(change->file)->engine->kernel;
	struct dm_pagecache *cache = cache_to_repair(change);

	if (cache)
		repair(cache, change);
	/* Before Linux 6.16, write-back sends a copy, which may outlive a stale page. Collecting
	 * could wait for the writer's own page. */
	if (cache && dm_file_may_lag(change->file))
		kernel->write_back(kernel, change->file->node, change->range);
	dm_radix_clear(&change->lone_reads);
	DM_LOCK(&change->base->node->lock);
	change->repaired = true;
}
