/* The checksums of a file's blocks, and the record that seals them. The caller locks. */
#pragma once

#include <dm/radix.h>
#include <dm/store.h>

/* Two values that no hash takes. */
#define DM_SUM_UNKNOWN 1
#define DM_SUM_ZEROS 2

struct dm_sums {
	struct dm_radix table;
	/* From this block on, no entry means zeros; before it, that nothing is known. */
	uint64_t known_from;
	bool recorded; /* they came from a record */
};

/* Zeros at the end do not count, so a block keeps its sum when the file grows. */
uint64_t dm_sum_of(const void *block, size_t length);

uint64_t dm_sums_get(const struct dm_sums *sums, uint64_t block);
void dm_sums_set(struct dm_sums *sums, uint64_t block, uint64_t sum);
/* Blocks from `first` up to `end` are now zeros. */
void dm_sums_zero(struct dm_sums *sums, uint64_t first, uint64_t end);
/* Whether every block has a sum. */
bool dm_sums_complete(struct dm_sums *sums);

/* No record of `version` is longer. */
size_t dm_sums_record_limit(const struct dm_version *version);
/* The sums in a record, if it is whole and of `version`; otherwise nothing is known. */
struct dm_sums dm_sums_decode(const void *bytes, size_t size, const struct dm_version *version);
/* Returns the record, which the caller frees, or NULL. */
void *dm_sums_encode(const struct dm_sums *sums, const struct dm_version *version, size_t *size);
