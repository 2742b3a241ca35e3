#pragma once

#include <dm/checksums.h>

/* Has the sums in memory, so that nothing is read unchecked just because they could not be. */
int dm_checksums_require(struct dm_checksums *checksums, struct dm_error *error);
/* A reader takes the sums that the writer has sealed since it last looked. */
void dm_checksums_renew(struct dm_checksums *checksums);
/* Whether the sums are worth sealing: not just learnt by reading. Holds the lock. */
bool dm_checksums_are_lasting(const struct dm_checksums *checksums);
bool dm_checksums_is_unsealed(struct dm_source *source);
void dm_checksums_seal(struct dm_source *source);

/* As dm_checksums_examine_growth(), but lets `range` be read, which had no sums. */
int dm_checksums_vouch(struct dm_checksums *checksums, struct dm_range range);

static inline struct dm_checksums *checksums_of(struct dm_source *source)
{
	return DM_CONTAINER(source, struct dm_checksums, source);
}

static inline uint64_t known_sum(struct dm_checksums *checksums, uint64_t block)
{
	DM_LOCK(&checksums->lock);
	return dm_sums_get(&checksums->sums, block);
}
