/* Telling whether a file has been written between two moments, by whatever way. */
#pragma once

#include <dm/file.h>

/* All zeros is the fingerprint of no file. */
struct dm_fingerprint {
	struct dm_node *node; /* a reference */
	uint64_t size, modifications;
	bool held; /* for writing: its bytes may change at any time */
	/* Only where the kernel changes the data without telling us. */
	struct timespec mtime;
	uint64_t hash;
};

/* `node` may be of any type. Collects what mappings have changed, so it runs on a task. */
int dm_fingerprint_take(struct dm_fingerprint *fingerprint, struct dm_node *node,
			struct dm_job *job, struct dm_error *error);

/* Whether both are of one file, and nothing can have written it in between. */
bool dm_fingerprints_match(const struct dm_fingerprint *a, const struct dm_fingerprint *b);

void dm_fingerprint_free(struct dm_fingerprint *fingerprint);
#define DM_AUTO_FINGERPRINT DM_CLEANUP(dm_fingerprint_free)
