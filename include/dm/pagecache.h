/* Keeping the kernel's page cache of a file coherent with device memory.
 *
 * The kernel can lose data in two ways. It drops a page that is pinned for a read into a mapping,
 * and the bytes land in an orphan. Or it writes a mapped page back whole, over bytes that were
 * changed on the device meanwhile. Hence four rules:
 *
 *   1. An open that can be mapped goes through the page cache, since mapping a direct_io open drops
 *      all of the file's pages. Only a volatile file is excepted, while nobody writes its mappings.
 *   2. A page is dropped only if its bytes changed behind the kernel, or nobody has the file open.
 *   3. A write that bypasses a cached page patches it, and masks its bytes from write-back until
 *      then.
 *   4. Where rule 1 is excepted, a page can be dropped and read again while a write through it is
 *      on its way here. So such a write is masked too, and repairs the page.
 *
 * A file is *volatile* if its bytes may change where we cannot patch: a region, a region's source,
 * a file with a writable attachment, or a board's memory. We keep a hash of each of its cached
 * pages, by which dm_file_renew() finds the stale ones.
 *
 * The pages of a file that is not volatile are *kept* after its last close, unless it has changed
 * since its first open. Nothing patches them then: the next open compares the file's version, and
 * adopts them or drops them all.
 *
 * A view has a page cache of its own, over the bytes of its *base* file. Any other file is its own
 * base. Functions that "may wait" need other requests to be served, so they run on a task with no
 * lock held. */
#pragma once

#include <dm/file.h>
#include <dm/radix.h>

static inline uint64_t dm_host_page_size(void)
{
	return (uint64_t)getpagesize();
}

/* For an open that is not passthrough: joins the file's page cache, and sets `direct_io`. */
int dm_pagecache_open(struct dm_handle *handle);
/* Leaves it. Returns the cache if this was its last user, for dm_pagecache_drop(). */
struct dm_pagecache *dm_pagecache_close(struct dm_handle *handle);
/* Drops the kernel's pages unless they are kept, and frees the cache. Accepts NULL, and waits for
 * no request. */
void dm_pagecache_drop(struct dm_pagecache *cache);
/* Frees it alone, at unmount. */
void dm_pagecache_free(struct dm_pagecache *cache);

/* dm_handle_read(), for a READ that fills the page cache. */
int dm_pagecache_fill(struct dm_handle *handle, struct dm_range range, void *scratch, dm_sink *sink,
		      void *context, struct dm_error *error);
/* Takes the pages that a mapping has changed, but for the bytes that a change masks. */
int dm_pagecache_write_back(struct dm_file *file, struct dm_range range, const void *data,
			    struct dm_error *error);

/* How a change meets the page cache of the file that it is made to. */
enum dm_change_route {
	DM_THROUGH_CACHE, /* the kernel has put the bytes there already */
	DM_AROUND_CACHE,  /* direct I/O: the kernel drops the pages that it touches */
	DM_BEHIND_CACHE,  /* the kernel knows nothing of it */
	DM_FROM_CACHE,    /* write-back, for dm_pagecache_write_back() alone */
};

/* A write, a punched hole or a copy, while it is under way. The file stays in use meanwhile. */
struct dm_change {
	struct dm_file *file;
	struct dm_range range;
	enum dm_change_route route;
	struct dm_handle *handle; /* that it came by, with DM_THROUGH_CACHE */
	const char *written;      /* likewise: its bytes, once the device has taken them all */
	/* Set by dm_change_begin(). The writer must be answered if the end is blocked: it may hold
	 * a page lock that the end of another change is waiting for. */
	bool contended;

	/* Private, under the lock of the base's node. */
	struct dm_file *base;
	struct dm_range base_range;
	uint64_t old_size;
	bool masks, repaired;
	struct dm_radix lone_reads; /* taken from its cache, until the repair */
	LIST_ENTRY(dm_change) link;
};

/* Begins a change that has no page to patch, and so never waits; or returns false. */
bool dm_change_try_begin(struct dm_change *change);
/* Begins any change. It may wait, and so may its end. */
void dm_change_begin(struct dm_change *change);
/* The part of a write in its last page, if the kernel may have that page without it where
 * dm_change_repair() cannot see. The caller stores it, and must repair the change next. */
struct dm_range dm_change_unseen_tail(struct dm_change *change);
/* For a write, before its answer and its end: see rule 4. It may wait, but for no writer. */
void dm_change_repair(struct dm_change *change);
/* Ends it, also after a failure. */
void dm_change_end(struct dm_change *change);
#define DM_AUTO_CHANGE DM_CLEANUP(dm_change_end)

/* `range` has been written by someone who holds locks, and so could not make it a change. The
 * sweeper will renew it. */
void dm_file_renew_soon(struct dm_file *base, struct dm_range range);

/* A device above has changed a tier's file, which so has no writer of its own. The next open drops
 * the kernel's pages, through dm_file_renew(). */
void dm_file_outdate_pages(struct dm_file *file);
bool dm_file_has_outdated_pages(struct dm_file *file);

/* Whether the kernel may hold changes, made through a mapping, that it has not sent. */
bool dm_file_may_lag(struct dm_file *file);
/* Whether the pages that were kept after the last close may serve every read of the file. */
bool dm_file_is_kept_whole(struct dm_file *file);
/* Whether the kernel may hold pages that are older than the device's. */
bool dm_file_may_be_stale(struct dm_file *file);

/* These may wait. On a view, the first two act on its base as well. */

/* Collects what mappings have changed. */
void dm_file_collect(struct dm_file *file, struct dm_range range);
/* That, and then makes mappings show what the device holds. */
void dm_file_renew(struct dm_file *file, struct dm_range range);
/* Drops the pages that are clean and that nobody maps. */
void dm_file_trim(struct dm_file *file, struct dm_range range);
/* Drops the pages of a write that came through the cache and was refused. */
void dm_file_drop_refused(struct dm_file *file, struct dm_range range);
/* Leaves that to the next open or command, and so needs no memory and no other thread. */
void dm_file_note_refused(struct dm_file *file, struct dm_range range);
/* Drops the pages that were kept after the file's last close. */
void dm_file_drop_kept(struct dm_file *file);
/* Drops the pages that splice(2) cached while the file was direct; false if there are none. */
bool dm_file_drop_strays(struct dm_file *file);
/* The file has become volatile, and its bytes have not changed yet. Accepts NULL. */
void dm_file_note_volatile(struct dm_file *file);
/* The file has gained `range` behind the kernel, and counts it as `withheld`. Drops the page that
 * has zeros in its place, and then lets the new size be seen. */
void dm_file_show_growth(struct dm_file *file, struct dm_range range);

/* A truncation has changed the size from `old_size`, and the kernel is yet to be answered. */
void dm_file_note_resize(struct dm_file *file, uint64_t old_size);

/* Whether the sweeper drops what this open reads. To do so it opens the file, which would make an
 * unmount just after the close fail. */
bool dm_handle_is_swept(const struct dm_handle *handle);
/* So a close of such an open sweeps by itself. It may wait. */
void dm_sweep_for_close(struct dm_handle *handle);

void dm_sweeper_init(struct dm_sweeper *sweeper);
/* While requests are still being served. */
void dm_sweeper_stop(struct dm_sweeper *sweeper);
