/* The contents of a regular file. Each kind is one table of operations, called through the
 * functions below, which do the locking, the clipping and the book-keeping that all share. */
#pragma once

#include <dm/cached_file.h>
#include <dm/descriptors.h>
#include <dm/device.h>
#include <dm/radix.h>
#include <dm/ranges.h>
#include <dm/reservation.h>

struct dm_file_ops;
struct dm_pagecache;

struct dm_file {
	const struct dm_file_ops *ops;
	struct dm_node *node;
	pthread_rwlock_t io_lock;
	_Atomic uint64_t size; /* changed under the node's lock */

	/* Under the node's lock. Every file of a store that was looked up has all this, so the
	 * members lie where they leave no holes. */
	unsigned uses; /* opens, holds, commands at work: while not 0, descriptors stay open */
	/* Of those, the uses that regions have. If `close_when_idle`, they keep no descriptor open,
	 * and the file needs another use for each access. */
	unsigned region_uses;
	/* Likewise, those of the files above a tier's; and of these, those that keep no descriptor.
	 */
	unsigned uses_from_above, resting_uses;
	unsigned opens;          /* by the kernel */
	unsigned writers;        /* opens that may write */
	uint64_t direct_writers; /* those so far that were direct, whose writes we never saw */
	LIST_HEAD(, dm_handle) handles;
	const char *not_direct; /* why the opens are not direct */
	int backing_id;         /* from dm_kernel_ops.expose, while they are */
	int lost_write;         /* -errno of a write that had no caller to tell */
	struct dm_soft_hold *soft_hold;
	unsigned holders, writing_holders; /* of all of it; a soft hold counts only in the second */
	unsigned partial_holders;          /* attachments that hold some ranges */
	/* Either one keeps the file from shrinking. Each rises with the I/O lock shared. */
	unsigned attachments;
	unsigned referrers; /* regions: nor can it be removed or replaced */
	unsigned removals;  /* under way: no region may come to refer to it */
	LIST_HEAD(, dm_reservation) reservations;
	struct dm_ranges pins;
	uint64_t stamp_salt; /* random, or 0 until the file is first stamped */
	enum __attribute__((packed)) {
		DM_FILE_LIVE,
		DM_FILE_GONE, /* no name leads here and nobody uses it: the contents are freed */
	} state;
	bool close_when_idle;
	bool opens_hold; /* its direct opens each take a hold, and do not share the soft one */
	atomic_bool warned_of_msync;
	atomic_bool fixed_size; /* like a block device */
	bool never_direct;
	atomic_bool times_drift; /* a direct mapping may be changing it, so its times cannot be
				    cached */
	bool read_only;   /* whatever its mode: a region whose maker could not write the source */
	bool pins_follow; /* pinned whole, and so is any growth */
	bool has_mlocks;  /* it may have: see swap.h */
	bool anchored;    /* holds a reference to its own node, for the sake of its pages or pins */
	bool watched;
	bool outlives_name; /* has a use for the sake of opens that are on their way */

	bool being_pinned; /* under the pin budget's lock */
	bool being_swept;  /* under the sweeper's lock, as is `next_swept` */

	/* The kernel's pages: see pagecache.h. Under the lock of the node of the file's base. */
	bool stray_pages;        /* it may have some that no cache tracks, as after splice(2) */
	unsigned dropping_pages; /* invalidations under way, which a new cache must wait for */
	struct dm_pagecache *pagecache;
	struct dm_radix kept_chunks; /* of the last cache, whose pages outlived it */
	uint64_t cached_version;     /* of the bytes when that cache began; 0 after a change */
	uint64_t withheld;           /* bytes at the end that the kernel must not know of yet */
	LIST_HEAD(, dm_pagecache) pagecaches; /* its own, and its views' */
	LIST_HEAD(, dm_change) changes;

	struct dm_file *next_swept, *next_watched; /* the sweeper's and the flusher's */
};

/* One open of a file. It keeps the node alive. */
struct dm_handle {
	struct dm_file *file;
	atomic_uint extra_references;
	bool readable, writable;
	int backing_id;                 /* positive if the kernel reaches the memory by itself */
	struct dm_pagecache *pagecache; /* otherwise */
	bool direct_io;                 /* read(2) and write(2) come straight to us */
	struct dm_holder *holder;
	struct dm_file *token;   /* see write_token.h */
	struct dm_ticket ticket; /* if it was the first open */
	/* Under the node's lock. */
	struct dm_readahead readahead;
	LIST_ENTRY(dm_handle) link;
};

/* In bytes, never more than the file's size. */
struct dm_residency {
	uint64_t resident, dirty, pinned;
};

enum dm_file_kind {
	DM_KIND_PLAIN,  /* a buffer with no store */
	DM_KIND_CACHED, /* a buffer with one */
	DM_KIND_VIEW,
	DM_KIND_MIRROR,
	DM_KIND_FOREIGN,
	DM_KIND_ARRAY
};

/* The file is in use during every call but those marked "at any time". */
struct dm_file_ops {
	enum dm_file_kind kind;
	void (*destroy)(struct dm_file *file); /* without it, free() */

	/* With the I/O lock shared. Ranges to read lie below the size. */
	int (*read)(struct dm_file *file, struct dm_range range, void *data,
		    struct dm_error *error);
	int (*write)(struct dm_file *file, struct dm_range range, const void *data,
		     struct dm_error *error);
	/* Optional: `write` for whole pages of a mapping, of which only some bytes have changed. */
	int (*write_mapped)(struct dm_file *file, struct dm_range range, const void *data,
			    struct dm_error *error);
	/* Optional: as dm_backend.seek. Without it, there are no holes. */
	uint64_t (*seek)(struct dm_file *file, uint64_t offset, bool hole);
	/* Optional: hands the memory itself to `sink`, or returns false. That of a buffer with no
	 * `load`, on a back end with `map`, may be written. */
	bool (*lend)(struct dm_file *file, struct dm_range range, dm_sink *sink, void *context);
	/* Optional: `read`, where that would make the file resident and this does not. */
	int (*peek)(struct dm_file *file, struct dm_range range, void *data);
	/* Optional: dm_sum_of() a resident block, if that is known without reading it; else 0. */
	uint64_t (*known_sum)(struct dm_file *file, uint64_t block);
	/* Optional: the file is being opened. */
	int (*open)(struct dm_file *file, bool writable, struct dm_error *error);

	/* With the I/O lock exclusive. */
	/* Optional: as dm_backend.map_to_overwrite. If it gives memory, the file counts as changed.
	 */
	void *(*map_to_overwrite)(struct dm_file *file, struct dm_range range);
	int (*resize)(struct dm_file *file, uint64_t size, struct dm_error *error);
	/* Both optional. Without them, all is allocated already, and a punch gives -EOPNOTSUPP. */
	int (*allocate)(struct dm_file *file, struct dm_range range, bool keep_size,
			struct dm_error *error);
	int (*punch)(struct dm_file *file, struct dm_range range, struct dm_error *error);

	/* With the node's lock, at any time. */
	/* Optional. Without it, the size: archivers take a file with no blocks for one hole. */
	uint64_t (*allocated)(struct dm_file *file);
	/* Optional: learns the size and times from memory that is written behind our back. */
	void (*refresh)(struct dm_file *file);
	/* Optional: adds to `resident` and `dirty`. Without it, all is resident. */
	void (*residency)(struct dm_file *file, struct dm_residency *residency);
	/* With `residency`: the flags at `offset`, and how far they hold at least. */
	unsigned (*state_at)(struct dm_file *file, uint64_t offset, uint64_t *until);
	/* Optional: the pins or reservations on `range` have changed. Keeps the file anchored. */
	void (*reconsider)(struct dm_file *file, struct dm_range range);
	/* Optional: a command is reserving the file to pin or hold it. May refuse. */
	int (*may_keep)(struct dm_file *file, struct dm_error *error);
	/* For a file that calls dm_flusher_watch(). */
	enum dm_due (*background_due)(struct dm_file *file, uint64_t now_ms, bool hurry);

	/* With the node's lock. */
	/* Optional: the last use is ending; with `close_when_idle`, the last but regions'. */
	void (*idle)(struct dm_file *file);
	/* Optional, and with no lock, after any use has ended: what `idle` left to do that may
	 * wait. */
	void (*close_idle)(struct dm_file *file);
	/* Optional: an open for writing has ended. */
	void (*writer_closed)(struct dm_file *file);
	/* Optional: the space that holds all of the file, for others to reach; or NULL. */
	struct dm_space *(*space)(struct dm_file *file);

	/* With no lock. */
	/* Nothing can reach the file any more. Saves what must be saved, and frees the contents. */
	int (*abandon)(struct dm_file *file, struct dm_error *error);
	/* Optional: dm_space_mlock(), on the memory that is its own. */
	void (*mlock)(struct dm_file *file, const struct dm_ranges *ranges);
	/* Does what `background_due` asked for. */
	int (*run_background)(struct dm_file *file, bool hurry, struct dm_job *job,
			      struct dm_error *error);
	/* Optional, at any time: its device address, if it has one. */
	bool (*address)(struct dm_file *file, uint64_t *address);
	/* For a view: the file that really has its bytes, and where they start there. */
	struct dm_file *(*window)(struct dm_file *file, uint64_t *offset);
	/* Optional: someone has set these times. */
	void (*set_times)(struct dm_file *file, const struct timespec times[2]);
	/* Optional: `handle` is about to read `range`. */
	void (*advise)(struct dm_handle *handle, struct dm_range range);

	/* With no lock, and only for files that are a cache of something. */
	/* Makes `range` resident. It stays so only if it is reserved. */
	int (*load)(struct dm_file *file, struct dm_range range, struct dm_job *job,
		    struct dm_error *error);
	int (*commit)(struct dm_file *file, struct dm_range range, struct dm_job *job,
		      struct dm_error *error);
	/* Commits, and gives back what is neither pinned nor reserved. */
	int (*evict)(struct dm_file *file, struct dm_range range, struct dm_job *job,
		     struct dm_error *error);
	/* Sets `*unchecked` if some checksums were missing. */
	int (*verify)(struct dm_file *file, bool *unchecked, struct dm_job *job,
		      struct dm_error *error);
	/* The last call before the daemon exits. */
	int (*save)(struct dm_file *file, struct dm_error *error);

	/* With no lock, and only for regions, which have one name each. */
	/* Optional: the name is about to go, or to move to `directory`. Either may refuse. */
	int (*unlinking)(struct dm_file *file, struct dm_error *error);
	int (*move)(struct dm_file *file, struct dm_node *directory, struct dm_error *error);
	/* At any time, and perhaps twice: the name has gone. */
	void (*unlinked)(struct dm_file *file);
	/* Prints the attribute `what`, or gives -ENODATA. */
	int (*describe)(struct dm_file *file, const char *what, FILE *out, struct dm_error *error);
};

static inline bool dm_file_is(const struct dm_file *file, enum dm_file_kind kind)
{
	return file->ops->kind == kind;
}

/* In whole or in part. Holds the node's lock. */
static inline bool dm_file_is_held(const struct dm_file *file)
{
	return file->holders || file->partial_holders;
}

/* As the attribute `kind` has it. */
const char *dm_file_kind_name(const struct dm_file *file);

static inline struct dm_device *dm_file_device(const struct dm_file *file)
{
	return file->node->tree->device;
}

/* The file that has the bytes of `file`, which is in use: a view's source, or else itself. Sets
 * `*start` to where they begin there. */
static inline struct dm_file *dm_file_base(struct dm_file *file, uint64_t *start)
{
	*start = 0;
	return dm_file_is(file, DM_KIND_VIEW) ? file->ops->window(file, start) : file;
}

/* Brings the size and the node's times up to date. Holds the node's lock. */
static inline void dm_file_refresh(struct dm_file *file)
{
	if (file->ops->refresh)
		file->ops->refresh(file);
}

/* Makes `node` an empty file that lives in device memory alone. */
int dm_plain_create(struct dm_node *node);

/* For the kinds of file. */
void dm_file_init(struct dm_file *file, const struct dm_file_ops *ops, struct dm_node *node);
void dm_file_destroy(struct dm_file *file);
/* Keeps the node in memory while it has pins or `has_contents`. Holds the node's lock and another
 * reference. */
void dm_file_anchor(struct dm_file *file, bool has_contents);

/* Returns the file, now in use, or NULL if it is gone or was NULL. The caller has a reference. */
struct dm_file *dm_file_use(struct dm_file *file);
/* Ending the last use of a file that has no name abandons it, so do not hold `dm_store.paths` or
 * any later lock. */
void dm_file_unuse(struct dm_file **used);
#define DM_AUTO_USE DM_CLEANUP(dm_file_unuse)
/* If nobody uses the file, has it idle, or abandons it if it has no name. */
void dm_file_review(struct dm_file *file);

/* A rename has replaced the file, which is in use. Whoever has looked it up already must still be
 * able to open it, so it stays in use until dm_file_forgotten(), when `lookups` is back at 0. */
void dm_file_outlive_name(struct dm_file *file);
void dm_file_forgotten(struct dm_file *file);

/* Gives `caller` the right to open one more file of `device`, or -EMFILE. `handle` is NULL for a
 * file that is yet to be made. */
int dm_file_admit(const struct dm_device *device, const struct dm_handle *handle,
		  const struct dm_caller *caller, struct dm_ticket *ticket, struct dm_error *error);
/* `flags` are open(2)'s. Gives -ESTALE if the name should be looked up again. `ticket` is none yet,
 * or one for the new file; the caller dismisses what is left of it. */
int dm_file_open(struct dm_file *file, int flags, const struct dm_caller *caller,
		 struct dm_ticket *ticket, struct dm_handle **opened, struct dm_error *error);
/* Keeps the handle open until one more dm_file_close(). */
struct dm_handle *dm_handle_get(struct dm_handle *handle);
void dm_file_close(struct dm_handle *handle);
/* The kernel tells of a close only after close(2) has returned. So this asks `is_busy` again for up
 * to `grace_ms`, and returns whether the answer stayed true. */
bool dm_file_stays_busy(struct dm_file *file, bool (*is_busy)(struct dm_file *file),
			unsigned grace_ms);

/* At any time. */
uint64_t dm_file_size(struct dm_file *file);
/* Changes whenever the file may have been written, and is 0 while that could go unnoticed. */
uint64_t dm_file_version(struct dm_file *file);
void dm_file_set_times(struct dm_file *file, const struct timespec times[2]);
/* Adds the file's figures to `sum`. */
void dm_file_residency(struct dm_file *file, struct dm_residency *sum);
/* The flags at `offset`, and where they next change. */
unsigned dm_file_state_at(struct dm_file *file, uint64_t offset, uint64_t *until);

/* The rest needs the file in use. */

/* Reads up to the end of the file, and sets `*count`. */
int dm_file_read(struct dm_file *file, struct dm_range range, void *data, size_t *count,
		 struct dm_error *error);
/* Reads what dm_file_read() would, and leaves a mirror that was evicted as it is. */
int dm_file_peek(struct dm_file *file, struct dm_range range, void *data);
/* dm_file_read(), but on success calls `sink` once: with the memory itself where that can be had,
 * else with a copy in `scratch`. */
int dm_handle_read(struct dm_handle *handle, struct dm_range range, void *scratch, dm_sink *sink,
		   void *context, struct dm_error *error);
int dm_file_write(struct dm_file *file, struct dm_range range, const void *data,
		  struct dm_error *error);
/* Where a write cannot fail, calls `accepted` first and copies afterwards, so that the writer can
 * go on meanwhile. Nobody sees the file in between. Otherwise does nothing, and returns false. */
bool dm_file_write_with_early_reply(struct dm_file *file, struct dm_range range, const void *data,
				    dm_sink *accepted, void *context);
/* Takes pages that a mapping changed. They never grow the file, and a failure is kept for the
 * next commit, since the kernel may have nobody to tell. */
int dm_file_write_mapped(struct dm_file *file, struct dm_range range, const void *data,
			 struct dm_error *error);
int dm_file_resize(struct dm_file *file, uint64_t size, struct dm_error *error);
int dm_file_allocate(struct dm_file *file, struct dm_range range, bool keep_size,
		     struct dm_error *error);
int dm_file_punch(struct dm_file *file, struct dm_range range, struct dm_error *error);
/* lseek(2)'s SEEK_HOLE and SEEK_DATA. */
int dm_file_seek(struct dm_file *file, uint64_t offset, bool hole, uint64_t *found);
/* Makes `range` and the file's name durable. */
int dm_file_sync(struct dm_file *file, struct dm_range range, struct dm_job *job,
		 struct dm_error *error);
/* Gives, once, the failure that dm_file_write_mapped() kept. */
int dm_file_check_lost_write(struct dm_file *file, struct dm_error *error);
