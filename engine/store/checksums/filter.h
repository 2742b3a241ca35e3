#pragma once

#include <dm/checksums.h>

/* Loads the sums, or fails: a record that cannot be read must not lead to unchecked reads. */
int dm_checksums_require(struct dm_checksums *checksums, struct dm_error *error);
/* On a readonly store, loads the sums that the writer has sealed since the last look. */
void dm_checksums_renew(struct dm_checksums *checksums);
/* Whether the sums are worth sealing: not just learnt by reading. Holds the lock. */
bool dm_checksums_are_lasting(const struct dm_checksums *checksums);
bool dm_checksums_is_unsealed(struct dm_source *source);
void dm_checksums_seal(struct dm_source *source);

/* Learns the sums of `range` in a stale file, so that it can be read. Fails unless the file was
 * only appended to. */
int dm_checksums_learn_range(struct dm_checksums *checksums, struct dm_range range);

static inline struct dm_checksums *checksums_of(struct dm_source *source)
{
	return DM_CONTAINER(source, struct dm_checksums, source);
}

static inline uint64_t known_sum(struct dm_checksums *checksums, uint64_t block)
{
	DM_LOCK(&checksums->lock);
	return dm_sums_get(&checksums->sums, block);
}
