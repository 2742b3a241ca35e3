/* The hashes of a volatile file's cached pages. Comparing the cache itself with the device would
 * not tell which of the two has changed. */
#include "pagecache.h"

#include <dm/sums.h>

/* In place of a hash: the device has changed, and the kernel's page is yet to be dropped. */
#define STALE UINT64_MAX

static uint64_t index_of(struct dm_range page)
{
	return page.offset / dm_host_page_size();
}

static uint64_t get(const struct dm_pagecache *cache, struct dm_range page)
{
	return dm_radix_get(&cache->hashes, index_of(page));
}

static void set(struct dm_pagecache *cache, struct dm_range page, uint64_t hash)
{
	cache->lacks_hashes |= dm_radix_set(&cache->hashes, index_of(page), hash) != 0;
}

void dm_hashes_forget(struct dm_pagecache *cache, struct dm_range range)
{
	dm_radix_erase(&cache->hashes, index_of(range), dm_end(range) / dm_host_page_size());
}

void dm_hashes_record(struct dm_pagecache *cache, struct dm_range range, const void *data)
{
	DM_FOR_PIECES(page, range, dm_host_page_size())
		set(cache, page,
		    dm_sum_of((const char *)data + (page.offset - range.offset), page.length));
}

/* Returns the device's bytes, with zeros past the end, for the caller to free; or NULL. */
static char *read_device(struct dm_pagecache *cache, struct dm_range range)
{
	DM_AUTO_FREE char *data = calloc(1, range.length);

	return data && !dm_file_peek(cache->file, range, data) ? DM_TAKE(data) : NULL;
}

static uint64_t hash_of(const char *data, struct dm_range range, struct dm_range page)
{
	return data ? dm_sum_of(data + (page.offset - range.offset), page.length) : STALE;
}

static bool has_any(const struct dm_pagecache *cache, struct dm_range range)
{
	uint64_t index = index_of(range);

	return dm_radix_next(&cache->hashes, &index) && index * dm_host_page_size() < dm_end(range);
}

bool dm_hashes_exist(struct dm_pagecache *cache, struct dm_range range)
{
	DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
	return cache->lacks_hashes || has_any(cache, range);
}

void dm_hashes_check(struct dm_pagecache *cache, struct dm_range range,
		     const struct dm_change *except)
{
	DM_FOR_PIECES(piece, range, DM_CHUNK) {
		DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
		DM_AUTO_FREE char *data = has_any(cache, piece) ? read_device(cache, piece) : NULL;

		DM_FOR_PIECES(page, piece, dm_host_page_size())
			if (get(cache, page) && get(cache, page) != hash_of(data, piece, page) &&
			    !dm_changes_touch(cache, page, except))
				set(cache, page, STALE);
	}
}

void dm_hashes_take(struct dm_pagecache *cache, struct dm_range range, bool all)
{
	DM_FOR_PIECES(piece, range, DM_CHUNK) {
		DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
		DM_AUTO_FREE char *data =
			all || has_any(cache, piece) ? read_device(cache, piece) : NULL;

		DM_FOR_PIECES(page, piece, dm_host_page_size())
			if (all || (get(cache, page) && get(cache, page) != STALE))
				set(cache, page, hash_of(data, piece, page));
	}
}

void dm_hashes_note_lost(struct dm_pagecache *cache, struct dm_range range)
{
	DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
	cache->hashed = cache->lost_writes = true;
	DM_FOR_PIECES(page, range, dm_host_page_size())
		set(cache, page, STALE);
}

static bool is_stale(const struct dm_pagecache *cache, struct dm_range page)
{
	return get(cache, page) ? get(cache, page) == STALE : cache->lacks_hashes;
}

struct dm_range dm_hashes_first_stale(struct dm_pagecache *cache, struct dm_range range)
{
	struct dm_range run = { 0 };

	DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
	DM_FOR_PIECES(page, range, dm_host_page_size()) {
		if (is_stale(cache, page))
			run = dm_span(run.length ? run.offset : page.offset, dm_end(page));
		else if (run.length)
			break;
	}
	return run;
}

void dm_hashes_forget_stale(struct dm_pagecache *cache, struct dm_range range)
{
	DM_LEASE(&cache->hashes_lock, DM_LOCK_HASHES);
	DM_FOR_PIECES(page, range, dm_host_page_size())
		if (get(cache, page) == STALE)
			set(cache, page, 0);
}
