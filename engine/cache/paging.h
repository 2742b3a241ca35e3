/* The inside of a paged file. Members are under the node's lock, unless they say otherwise. */
#pragma once

#include <dm/paged.h>

/* The state of a block. Any of these keeps its page resident. */
enum {
	DM_BLOCK_DIRTY = 1,
	DM_BLOCK_WRITING = 2, /* sent to the store, but clean only once that is synced */
	DM_BLOCK_PARKED = 4,  /* saved in a conflict file, from which it cannot be loaded again */
	DM_BLOCK_UNSAVED = DM_BLOCK_DIRTY | DM_BLOCK_WRITING,
};

/* A page is resident, or claimed by the one thread that may load it or go round it to the store. */
struct dm_page {
	struct dm_paged *paged;
	uint64_t index;
	bool resident;
	bool parked;
	unsigned users;
	unsigned unsaved; /* blocks */

	/* The cache's. */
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

struct dm_paged {
	struct dm_file file;
	struct dm_stored stored;
	struct dm_space *space; /* made on demand */
	uint64_t space_size;
	struct dm_radix pages;
	pthread_cond_t changed; /* a claim or the turn has ended */
	uint64_t resident_pages, unsaved_blocks;
	uint64_t dirty_bytes; /* its share of the device's count */
	uint64_t dirty_since_ms, changed_ms, retry_ms;
	_Atomic unsigned evictions; /* by command: read-ahead that began earlier stops */
	bool turn_taken;
	bool wrote_through; /* under the turn: the store has unsynced data that we have no copy of
			     */
	/* New or truncated, so a crash would leave no whole version: as with ext4's auto_da_alloc,
	 * a writer's close starts write-back. That makes it `urgent`, until write-back begins. */
	bool fresh, urgent;
	bool was_held;
	/* A writable hold may have changed any block, and nobody has looked yet; is looking. */
	bool needs_scan, scanning;
	uint64_t found_by_scans; /* blocks that no write(2) explains; under the turn, as is the next
				  */
	bool warned_of_msync;
	struct timespec space_mtime; /* when the hold or the last scan began */
	bool mtime_was_set;          /* by a user, later than the changes that a scan will find */
	bool scan_failed;  /* the last one did, so the reclaimer does not wait for the next */
	bool scan_awaited; /* only that keeps its pages from eviction */
};

static inline struct dm_paged *dm_paged_from(struct dm_file *file)
{
	return DM_CONTAINER(file, struct dm_paged, file);
}

static inline struct dm_device *dm_paged_device(const struct dm_paged *paged)
{
	return dm_file_device(&paged->file);
}

static inline pthread_mutex_t *dm_paged_lock(const struct dm_paged *paged)
{
	return &paged->file.node->lock;
}

static inline uint64_t dm_page_size(const struct dm_paged *paged)
{
	return dm_paged_device(paged)->config.page_size;
}

static inline struct dm_reclaim dm_paged_reclaim(const struct dm_paged *paged, unsigned flags)
{
	return DM_RECLAIM(dm_paged_device(paged), flags, NULL);
}

/* All of the page, also past the end of the file. */
static inline struct dm_range dm_page_range(const struct dm_page *page)
{
	return (struct dm_range){ page->index * dm_page_size(page->paged),
				  dm_page_size(page->paged) };
}

/* Visits the pages that overlap `range`. The body may drop the page, or release the lock. */
#define DM_FOR_PAGES(page, paged, range)                                                           \
	for (uint64_t cursor_ = (range).offset / dm_page_size(paged);                              \
	     ((page) = dm_page_next(paged, &cursor_, range)); cursor_++)

/* pages.c. These hold the node's lock. */

struct dm_page *dm_page_find(const struct dm_paged *paged, uint64_t index);
struct dm_page *dm_page_next(const struct dm_paged *paged, uint64_t *index, struct dm_range range);
/* Whether the page may go, once it is clean and nobody is using it. */
bool dm_page_is_evictable(const struct dm_page *page);
void dm_page_reconsider(struct dm_page *page);
/* Clears and sets flags on the blocks that overlap `range`. */
void dm_page_mark(struct dm_page *page, struct dm_range range, unsigned clear, unsigned set);
/* Each frees a page that nobody uses, dirty or not. Dropping also gives its memory back. */
void dm_page_forget(struct dm_page *page);
int dm_page_drop(struct dm_page *page, struct dm_error *error);
/* Brings the counts and the anchor up to date, after any change to pages, flags or size. */
void dm_paged_account(struct dm_paged *paged);
uint64_t dm_paged_resident_bytes(const struct dm_paged *paged);
/* Makes sure that there is a space, and that it is exactly, or at least, `size` long. */
int dm_paged_size_space(struct dm_paged *paged, uint64_t size, bool exactly,
			struct dm_error *error);

/* These take it. */

bool dm_paged_is_resident(struct dm_paged *paged, uint64_t offset);
/* Returns the page in use: resident, or newly claimed by the caller. Shares the I/O lock. */
int dm_page_take(struct dm_paged *paged, uint64_t index, struct dm_page **taken,
		 struct dm_error *error);
void dm_page_put(struct dm_page **taken);
#define DM_AUTO_PAGE DM_CLEANUP(dm_page_put)

/* The turn is the right to change the store file. Its holder never makes room. */
struct dm_paged *dm_paged_take_turn(struct dm_paged *paged, bool wait);
void dm_paged_end_turn(struct dm_paged **turn);
#define DM_AUTO_TURN DM_CLEANUP(dm_paged_end_turn)
#define DM_TAKE_TURN(paged) DM_AUTO_TURN struct dm_paged *turn = dm_paged_take_turn(paged, true)

/* load.c */

/* Makes a claimed page resident, with `data` written over `write`, which may be empty. Reads the
 * store only if some of its bytes would survive that. */
int dm_page_fill(struct dm_page *page, struct dm_reclaim reclaim, struct dm_range write,
		 const void *data, struct dm_error *error);
int dm_paged_load(struct dm_file *file, struct dm_range range, struct dm_job *job,
		  struct dm_error *error);
void dm_paged_advise(struct dm_handle *handle, struct dm_range range);

/* growth.c */

/* Whether it has grown in the store before anything of it was read. */
bool dm_paged_grew_unread(struct dm_paged *paged);

/* transfer.c */

int dm_paged_read(struct dm_file *file, struct dm_range range, void *data, struct dm_error *error);
bool dm_paged_lend(struct dm_file *file, struct dm_range range, dm_sink *sink, void *context);
int dm_paged_write(struct dm_file *file, struct dm_range range, const void *data,
		   struct dm_error *error);

/* reshape.c */

/* Before a held file grows to `size`, takes the memory; after it has grown, or failed to, makes
 * resident what was added to `old_size`. */
int dm_paged_begin_growth(struct dm_paged *paged, uint64_t size, struct dm_error *error);
void dm_paged_end_growth(struct dm_paged *paged, uint64_t old_size);
int dm_paged_resize(struct dm_file *file, uint64_t size, struct dm_error *error);
int dm_paged_allocate(struct dm_file *file, struct dm_range range, bool keep_size,
		      struct dm_error *error);
int dm_paged_punch(struct dm_file *file, struct dm_range range, struct dm_error *error);
uint64_t dm_paged_seek(struct dm_file *file, uint64_t offset, bool hole);

/* writeback.c */

/* Holds the node's lock. */
void dm_paged_set_needs_scan(struct dm_paged *paged, bool needs_scan);

/* These hold the turn. */

/* Marks dirty what a writable hold has changed. */
int dm_paged_scan(struct dm_paged *paged, struct dm_range range, struct dm_job *job,
		  struct dm_error *error);
/* Writes the dirty blocks and syncs. What does not reach the disk stays dirty. */
int dm_paged_write_back(struct dm_paged *paged, struct dm_range range, struct dm_job *job,
			struct dm_error *error);
