/* The store's side of one regular file: its descriptors, its checksums, and whether it is still the
 * file that we know.
 *
 * The members are under the node's lock, which the functions take unless they say otherwise. The
 * file is in use during every call that does I/O, and calls that change its data or seal it run
 * one at a time. */
#pragma once

#include <dm/sums.h>

enum dm_stored_fd {
	DM_FD_PATH_ONLY,
	DM_FD_READ,
	DM_FD_DIRECT,
	DM_FD_WRITE,
	DM_FD_CONFLICT,
	DM_FDS
};

struct dm_stored {
	struct dm_source source;
	struct dm_node *node;
	/* Held from a look at the inode until the stamp agrees with it, and while its times are
	 * set. It comes before the node's lock, and only those who wait for the store anyway take
	 * it. */
	pthread_mutex_t inode_lock;
	struct dm_stamp stamp;
	struct dm_sums sums;
	int fds[DM_FDS];
	unsigned changing; /* our own changes under way: the stamp is out of date */
	unsigned removing; /* those of them that may take its last name */
	bool unsynced;
	int flush_failure; /* the kernel reports one once, and the next sync must still fail */
	bool rewritten;    /* stale, and its bytes are no longer those that we cached */
	/* Someone else has changed its ctime, so perhaps its bytes: our sums are never sealed. */
	bool doubted;
	bool suspect;   /* nothing else explains that: it is reloaded once that loses nothing */
	bool unstamped; /* our last change could not be stamped */
	bool no_direct;
	/* Times are whole seconds, and a change from outside until then may leave them as they are.
	 */
	uint64_t unsure_until_ms;

	/* For a file that may only have been appended to: see stored_growth.c. */
	uint64_t outside_size; /* in the store, when we last looked */
	uint64_t passed_size;  /* these two at the last pass, or else the stamp's */
	struct timespec passed_mtime;
	bool diverged; /* it was not, or our sums could no longer show it */
	bool in_pass, growth_awaited;

	/* Only on a remote store. */
	bool unflushed; /* data of ours is on its way, and may set the times when it arrives */
	bool removed;   /* by us, though the store may keep it under a hidden name */
	bool kept;      /* its place has a claim on the daemon's descriptors */
	uint64_t mismatch_ms; /* when a checksum first failed */
};

extern const struct dm_source_ops dm_stored_source_ops;

static inline struct dm_store *dm_stored_store(const struct dm_stored *stored)
{
	return stored->node->tree->store;
}

/* These hold the node's lock, or have the node to themselves. */
void dm_stored_init(struct dm_stored *stored, struct dm_node *node, const struct stat *status);
/* Closes the descriptors. On a remote store, a file that `has_pages` keeps its place, and with that
 * its inode number. */
void dm_stored_idle(struct dm_stored *stored, bool has_pages);
void dm_stored_free(struct dm_stored *stored);
/* Whether there is anything for dm_stored_seal() to do. */
bool dm_stored_needs_seal(const struct dm_stored *stored);

/* Whether `name` in `directory`, which had `status` a moment ago, is still this file. */
bool dm_stored_is_at(struct dm_stored *stored, int directory, const char *name,
		     const struct stat *status);

/* Finds the file and keeps hold of it until dm_stored_idle(), whatever becomes of its names.
 * Returns an O_PATH descriptor that stays ours, or -ESTALE. */
int dm_stored_find(struct dm_stored *stored);
/* Looks for changes from outside, and gives -ESTALE if there are any. */
int dm_stored_check(struct dm_stored *stored);
/* The same for an open, which must get the file that has the name now, and keep it. */
int dm_stored_open(struct dm_stored *stored);
/* Whether we have it open, and not only its place. */
bool dm_stored_is_open(struct dm_stored *stored);
/* Returns one of our descriptors, opening it as needed. */
int dm_stored_fd(struct dm_stored *stored, enum dm_stored_fd which);

/* Brackets a change of our own, so that it is not taken for someone else's. Beginning returns the
 * O_PATH descriptor, or -ESTALE; only a change that began is ended. */
int dm_stored_begin(struct dm_stored *stored);
void dm_stored_end(struct dm_stored *stored, bool data_changed);
/* Within a change, these bracket an attempt to take its last name. */
void dm_stored_begin_removal(struct dm_stored *stored);
void dm_stored_end_removal(struct dm_stored *stored, bool removed);
/* Whether we took its last name on a remote store. Waits for an attempt that is under way. */
bool dm_stored_was_removed(struct dm_stored *stored);
/* All that we wrote has reached the store. */
void dm_stored_flushed(struct dm_stored *stored);

/* Data. A range starts on a block, and ends on one or at the end of the file. */

/* Gives -EIO rather than bytes that fail their checksum, and learns the sums that it lacks. */
int dm_stored_read(struct dm_stored *stored, struct dm_range range, void *data,
		   struct dm_error *error);
/* Gives -ESTALE for a stale file, whose changes go to dm_stored_write_conflict() instead. */
int dm_stored_write(struct dm_stored *stored, struct dm_range range, const void *data,
		    struct dm_error *error);
int dm_stored_write_conflict(struct dm_stored *stored, struct dm_range range, const void *data,
			     uint64_t size, struct dm_error *error);
/* Waits until `written` has gone to the disk, and drops it from the host's page cache. */
void dm_stored_let_go(struct dm_stored *stored, struct dm_range written);
/* Makes all that was written durable, and drops `written` from the host's page cache. */
int dm_stored_sync(struct dm_stored *stored, struct dm_range written, struct dm_error *error);
int dm_stored_resize(struct dm_stored *stored, uint64_t size, struct dm_error *error);
int dm_stored_punch(struct dm_stored *stored, struct dm_range range, struct dm_error *error);
/* Takes disk space for any range, without changing the size. */
int dm_stored_reserve(struct dm_stored *stored, struct dm_range range, struct dm_error *error);
/* -EFBIG if the store cannot hold a file of `size`. */
int dm_stored_check_size(struct dm_stored *stored, uint64_t size, struct dm_error *error);
/* As dm_backend.seek. */
uint64_t dm_stored_seek(struct dm_stored *stored, uint64_t offset, bool hole);
/* Whether a block's bytes differ from the store's, or may. */
bool dm_stored_differs(struct dm_stored *stored, uint64_t block, const void *data, size_t length);

/* Checks the next piece at or after `*offset` against the disk itself, and moves past it. */
int dm_stored_verify_next(struct dm_stored *stored, uint64_t *offset, struct dm_error *error);
/* Whether there were checksums of all of the file, other than those learnt by reading it. */
bool dm_stored_is_checked(struct dm_stored *stored);
/* Every piece has been verified: the sums are complete, and are to be sealed. */
void dm_stored_verified(struct dm_stored *stored);

/* Appends from outside. The file stays stale, and is only read. */

/* What a file has gained, while that is not yet part of it. All zeros is empty. */
struct dm_growth {
	uint64_t old_size, size;
	struct stat status;
	struct dm_radix sums;
};

void dm_growth_free(struct dm_growth *growth);
#define DM_AUTO_GROWTH DM_CLEANUP(dm_growth_free)

/* Whether it was last seen longer, and may have been appended to. Holds the node's lock. */
bool dm_stored_has_grown(const struct dm_stored *stored);
/* These two read all that has a sum, and fail unless that is unchanged and the file has grown. The
 * first lets `range` be read, which was not before. The second fills in `growth`. */
int dm_stored_vouch(struct dm_stored *stored, struct dm_range range);
int dm_stored_examine_growth(struct dm_stored *stored, struct dm_growth *growth);
/* Makes the growth part of a file that still has its old size. Holds the node's lock. */
void dm_stored_grow(struct dm_stored *stored, const struct dm_growth *growth);

/* Records the checksums of a file whose data is synced. A failure only leaves it unchecked. */
void dm_stored_seal(struct dm_stored *stored);
/* Has the sums in memory, so that nothing is read unchecked just because they could not be. */
int dm_stored_require_sums(struct dm_stored *stored, struct dm_error *error);
/* A reader takes the sums that the writer has sealed since it last looked. */
void dm_stored_renew_sums(struct dm_stored *stored);
/* As dm_stored_require_sums(), but does without them if need be. */
void dm_stored_prepare_sums(struct dm_stored *stored);
