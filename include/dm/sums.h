/* The checksums of one store file, one for each block, and their sealed copy in the store. The
 * caller locks. */
#pragma once

#include <dm/radix.h>
#include <dm/store.h>

/* Two values that no hash takes. */
#define DM_SUM_UNKNOWN 1
#define DM_SUM_ZEROS 2

/* What a store file was when we last saw or changed it. */
struct dm_stamp {
	uint64_t size;
	struct timespec mtime, ctime;
	uint64_t name; /* a hash, where the rest may be the same for two files; otherwise 0 */
};

/* Whether the store seems to keep whole seconds. */
static inline bool dm_stamp_is_coarse(const struct dm_stamp *stamp)
{
	return !stamp->mtime.tv_nsec && !stamp->ctime.tv_nsec;
}

struct dm_sums {
	struct dm_radix table;
	/* From this block on, no entry means zeros; before it, that nothing is known. */
	uint64_t known_from;
	bool loaded;
	bool on_disk;  /* the store has a record for this inode, good or bad */
	bool recorded; /* these came from that record */
	bool lasting;  /* worth sealing: made by writing or verifying, not just by reading */
	bool changed;  /* since they were sealed */
};

/* Zeros at the end do not count, so a block keeps its sum when the file grows. */
uint64_t dm_sum_of(const void *block, size_t length);

uint64_t dm_sums_get(const struct dm_sums *sums, uint64_t block);
void dm_sums_set(struct dm_sums *sums, uint64_t block, uint64_t sum);
/* Blocks from `first` up to `end` are now zeros. */
void dm_sums_zero(struct dm_sums *sums, uint64_t first, uint64_t end);
/* Whether every block has a sum. */
bool dm_sums_complete(struct dm_sums *sums);

/* Takes the sealed sums if they are whole and carry `stamp`; otherwise nothing is known. Fails, and
 * is not `loaded`, if a record that may be there cannot be read. */
int dm_sums_load(struct dm_sums *sums, struct dm_store *store, uint64_t inode,
		 const struct dm_stamp *stamp);
/* Returns the record to seal, which the caller frees, or NULL. */
void *dm_sums_encode(const struct dm_sums *sums, uint64_t inode, const struct dm_stamp *stamp,
		     size_t *size);

/* These need no lock. A record checks itself, so sealing syncs nothing; unsealing must. */
int dm_sums_seal(struct dm_store *store, uint64_t inode, const void *record, size_t size);
int dm_sums_unseal(struct dm_store *store, uint64_t inode, bool durably);
