/* Admission: whether a read that misses loads its page, or only reads its own blocks through.
 *
 * A page is loaded once half of it has been read through, which bounds the waste of either choice,
 * as in the ski-rental problem. The counts start again once as much has gone through as the device
 * holds: a page that is missed more rarely than that would not stay. */
#include "page.h"

/* The first misses load much of a smaller file anyway, and none of it is then fetched twice. */
#define SMALLEST_READ_AT_RANDOM (32 * DM_MIB)
/* A few jumps, as to an index at the end, do not make a random reader. */
#define MISSES_THAT_LOAD 4

/* An entry of `missed`: the bytes read through, and where in the page the last read ended. */
static uint64_t entry_of(uint64_t bytes, uint64_t end)
{
	return bytes << 32 | end;
}

bool dm_page_admit(const struct dm_page *page, struct dm_range piece)
{
	struct dm_cached_file *cached = page->cached;
	struct dm_range whole = dm_page_range(page);
	uint64_t length = dm_widen(piece, DM_BLOCK).length;
	uint64_t entry, bytes;

	DM_LOCK(cached->lock);
	if (!page->index || cached->size < SMALLEST_READ_AT_RANDOM)
		return true;
	if (cached->first_misses < MISSES_THAT_LOAD) {
		cached->first_misses++;
		return true;
	}
	if (cached->missed_bytes > cached->cache->memory->capacity) {
		dm_radix_clear(&cached->missed);
		cached->missed_bytes = 0;
	}
	entry = dm_radix_get(&cached->missed, page->index);
	bytes = (entry >> 32) + length;
	if (2 * bytes >= dm_page_weight(page) ||
	    (entry && (uint32_t)entry == piece.offset - whole.offset)) {
		dm_radix_set(&cached->missed, page->index, 0);
		return true;
	}
	cached->missed_bytes += length;
	return dm_radix_set(&cached->missed, page->index,
			    entry_of(bytes, dm_end(piece) - whole.offset)) != 0;
}
