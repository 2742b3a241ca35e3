/* The inside of a cached file. Members are under its lock, unless they say otherwise. */
#pragma once

#include <dm/cached_file.h>
#include <dm/reclaim.h>
#include <dm/tasks.h>

#include <sys/queue.h>

/* The state of a block. Any of these keeps its page resident. */
enum {
	DM_BLOCK_DIRTY = 1,
	DM_BLOCK_WRITING = 2, /* sent to the source, but clean only once that is synced */
	DM_BLOCK_PARKED = 4,  /* saved in a conflict file, from which it cannot be loaded again */
	DM_BLOCK_UNSAVED = DM_BLOCK_DIRTY | DM_BLOCK_WRITING,
};

/* A page is resident, or claimed by the one thread that may load it, go round it to the source, or
 * give its memory back. */
struct dm_page {
	struct dm_cached_file *cached;
	uint64_t index;
	bool resident;
	bool leaving; /* claimed to give its memory back, which needs no I/O lock */
	bool parked;
	unsigned users;
	unsigned unsaved;   /* blocks */
	uint32_t overdrawn; /* bytes of overdraft, if it was evicted under a soft hold */

	/* The eviction policy's. */
	_Atomic uint8_t credit; /* uses after the first, less the times that it was spared */
	bool favoured;          /* belongs in the main queue */
	uint8_t queue;
	uint32_t weight;
	uint32_t last_end;
	uint32_t last_use; /* the device's count of hits, then */
	uint64_t slices_seen;
	TAILQ_ENTRY(dm_page) link;

	uint8_t blocks[];
};

/* All of the page, also past the end of the file. */
static inline struct dm_range dm_page_range(const struct dm_page *page)
{
	return (struct dm_range){ page->index * page->cached->cache->page_size,
				  page->cached->cache->page_size };
}

/* The memory that it takes, at least one small page. */
static inline uint64_t dm_page_weight(const struct dm_page *page)
{
	return dm_round_up(dm_clip(dm_page_range(page), page->cached->size).length ?: 1,
			   4 * DM_KIB);
}

/* The state of the block at `offset` in the file. */
static inline uint8_t dm_block_flags(const struct dm_page *page, uint64_t offset)
{
	return page->blocks[(offset - dm_page_range(page).offset) / DM_BLOCK];
}

/* The page that has the byte at `offset`, or NULL. Holds the file's lock. */
static inline struct dm_page *dm_page_at(const struct dm_cached_file *cached, uint64_t offset)
{
	return dm_radix_pointer(dm_radix_get(&cached->pages, offset / cached->cache->page_size));
}

/* Visits the pages that overlap `range`. The body may drop the page, or release the lock. */
#define DM_FOR_PAGES(page, cached, range)                                                          \
	for (uint64_t cursor_ = (range).offset / (cached)->cache->page_size;                       \
	     ((page) = dm_page_next(cached, &cursor_, range)); cursor_++)

/* The same for the resident ones, where none can be loading. Waits for those that are leaving. */
#define DM_FOR_RESIDENT(page, cached, range)                                                       \
	DM_FOR_PAGES(page, cached, range)                                                          \
		if (((page) = dm_page_await(cached, cursor_)))

/* pages.c. These hold the file's lock. */

/* The page or NULL, once it is not leaving. Releases the lock while it waits. */
struct dm_page *dm_page_await(struct dm_cached_file *cached, uint64_t index);
struct dm_page *dm_page_next(const struct dm_cached_file *cached, uint64_t *index,
			     struct dm_range range);
/* Whether the page may go, once it is clean and nobody is using it. */
bool dm_page_is_evictable(const struct dm_page *page);
void dm_page_reconsider(struct dm_page *page);
void dm_page_set_resident(struct dm_page *page);
/* Clears and sets flags on the blocks that overlap `range`. */
void dm_page_mark(struct dm_page *page, struct dm_range range, unsigned clear, unsigned set);
/* Marks the blocks of `range` dirty, and clears `clear`. */
void dm_cached_set_dirty(struct dm_cached_file *cached, struct dm_range range, unsigned clear);
/* Each frees a page that nobody uses, dirty or not. Dropping also gives its memory back, and
 * releases the lock meanwhile. */
void dm_page_forget(struct dm_page *page);
int dm_page_drop(struct dm_page *page, struct dm_error *error);
/* Drops a page; or under a soft hold, makes it overdrawn. */
int dm_page_evict(struct dm_page *page, struct dm_error *error);
/* The overdraft has grown by this page's memory. */
void dm_page_set_overdrawn(struct dm_page *page);
/* Has the page count again, if it is overdrawn. dm_reclaim_settle() then makes the room. */
void dm_page_repay(struct dm_page *page);
/* Brings the counts and the owner up to date, after any change to pages, flags or size. */
void dm_cached_account(struct dm_cached_file *cached);
/* Makes sure that there is a space, and that it is exactly, or at least, `size` long. */
int dm_cached_size_space(struct dm_cached_file *cached, uint64_t size, bool exactly,
			 struct dm_error *error);

/* These take it. */

bool dm_cached_is_resident(struct dm_cached_file *cached, uint64_t offset);
/* Returns the page in use: resident, or newly claimed by the caller. Shares the I/O lock. */
int dm_page_take(struct dm_cached_file *cached, uint64_t offset, struct dm_page **taken,
		 struct dm_error *error);
void dm_page_put(struct dm_page **taken);
#define DM_AUTO_PAGE DM_CLEANUP(dm_page_put)

/* admission.c */

/* Whether a read of `piece` should load its page, which the caller has claimed. Takes the file's
 * lock. */
bool dm_page_admit(const struct dm_page *page, struct dm_range piece);

/* load.c */

/* Makes a claimed page resident, with `data` written over `write`, which may be empty. Reads the
 * store only if some of its bytes would survive that. */
int dm_page_fill(struct dm_page *page, struct dm_reclaim reclaim, struct dm_range write,
		 const void *data, struct dm_error *error);

/* resize.c */

/* Before a held file grows to `size`, takes the memory; after it has grown, or failed to, makes
 * resident what was added to `old_size`. */
int dm_cached_begin_growth(struct dm_cached_file *cached, uint64_t size, struct dm_error *error);
void dm_cached_end_growth(struct dm_cached_file *cached, uint64_t old_size);

/* scan.c */

/* Holds the file's lock. */
void dm_cached_set_needs_scan(struct dm_cached_file *cached, bool needs_scan);
/* Marks dirty what a writable hold has changed. Holds the write-back lock. */
int dm_cached_scan(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
		   struct dm_error *error);

/* writeback.c */

/* Writes the dirty blocks and syncs. What does not reach the disk stays dirty. Holds the write-back
 * lock. */
int dm_cached_write_back(struct dm_cached_file *cached, struct dm_range range, struct dm_job *job,
			 struct dm_error *error);
/* Scans one range and writes back another. Holds the write-back lock. */
int dm_cached_flush(struct dm_cached_file *cached, struct dm_range scanned, struct dm_range written,
		    struct dm_job *job, struct dm_error *error);
