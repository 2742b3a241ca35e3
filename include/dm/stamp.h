/* Stamps: telling whether some ranges of a file still have the bytes that they once had.
 *
 * A fingerprint is of one node, and asks whether anything may have written it. A stamp is of the
 * bytes alone, so it outlasts eviction, the node and the daemon. */
#pragma once

#include <dm/file.h>

struct dm_stamp {
	uint64_t digest;  /* of the checksums of the blocks that the ranges touch */
	uint64_t version; /* if this is not 0 and has not changed, neither has the digest */
};

/* Both need the file in use and the ranges resident, and hold no lock. They read what has no known
 * checksum: all of a file that has no store, or that is held for writing. */

int dm_stamp_take(struct dm_file *file, const struct dm_ranges *ranges, struct dm_stamp *stamp,
		  struct dm_job *job, struct dm_error *error);
/* Gives -ESTALE if the bytes differ. */
int dm_stamp_check(struct dm_file *file, const struct dm_ranges *ranges,
		   const struct dm_stamp *stamp, struct dm_job *job, struct dm_error *error);
