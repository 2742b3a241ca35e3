/* Checksums as a filter: a source over a store file's, which checks each block that it reads and
 * seals the sums in the file's record. They also tell an append from outside from a rewrite. */
#pragma once

#include <dm/store.h>
#include <dm/sums.h>

struct dm_checksums {
	struct dm_source source;
	struct dm_store_file *file;
	atomic_bool loaded; /* from the record, under the file's inode lease */
	/* The file was not merely appended to, or the sums could no longer show that. */
	atomic_bool diverged;
	_Atomic uint64_t mismatch_ms; /* when a block first failed, in a store that lags */

	pthread_mutex_t lock;
	struct dm_sums sums;
	bool verified;
	uint64_t sealed_generation; /* the file's, in the record; or 0 */

	/* For a file that may have been appended to: see appends.c. The lease guards the rest. */
	struct dm_lease pass_lease;
	uint64_t passed_size; /* these two at the last pass, or 0 */
	struct timespec passed_mtime;
	bool growth_awaited;
};

/* Puts the filter over `file`, which outlives it and whose data has not been changed yet. */
void dm_checksums_init(struct dm_checksums *checksums, struct dm_store_file *file);
void dm_checksums_free(struct dm_checksums *checksums);

/* Loads the record; if that fails, the file is unchecked. Call it before the file gets a new
 * version, which the record would not match. */
void dm_checksums_prepare(struct dm_checksums *checksums);

/* Verifying. Sets `*unchecked` if some of the file has no sum but one learnt by reading it. */
int dm_checksums_begin_verify(struct dm_checksums *checksums, bool *unchecked,
			      struct dm_error *error);
/* Checks the next piece at or after `*offset` against the medium itself, and moves past it. Nothing
 * changes the file meanwhile. */
int dm_checksums_verify_next(struct dm_checksums *checksums, uint64_t *offset,
			     struct dm_error *error);
/* Every piece of an unchecked file has been verified: the sums are complete, and to be sealed. */
void dm_checksums_verified(struct dm_checksums *checksums);

/* Appends from outside. The file stays stale, and is only read. */

/* What a file has gained, while that is not yet part of it. All zeros is empty. */
struct dm_growth {
	uint64_t old_size, size;
	struct stat status;
	struct dm_radix sums;
};

void dm_growth_free(struct dm_growth *growth);
#define DM_AUTO_GROWTH DM_CLEANUP(dm_growth_free)

/* Whether the file was last seen longer, and may have been appended to. Never waits. */
bool dm_checksums_may_have_grown(const struct dm_checksums *checksums);
/* Reads all that has a sum, and fails unless that is unchanged and the file has grown. */
int dm_checksums_examine_growth(struct dm_checksums *checksums, struct dm_growth *growth);
/* Makes the growth part of a file that still has its old size. Never waits. */
void dm_checksums_grow(struct dm_checksums *checksums, const struct dm_growth *growth);
