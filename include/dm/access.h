/* Which files are direct. The kernel cannot mix direct and other opens of one file, so its first
 * open chooses for all. */
#pragma once

#include <dm/file.h>

/* Whether the file starts like one that nobody writes through a mapping. It looks only where that
 * could make the file direct. Holds no lock, and has the file in use. */
bool dm_access_sees_model(struct dm_file *file);

/* These two hold the node's lock. */

/* Why a first open with `flags` would not be direct; or NULL. */
const char *dm_access_obstacle(struct dm_file *file, int flags, bool is_model);
/* Whether a direct open of a file that has a source takes a hold, rather than a soft one. */
bool dm_access_takes_hold(const struct dm_file *file);

/* Prints the file's access, and the reason unless it is direct: that of its opens, or else what a
 * reader would get. Holds no lock. */
void dm_access_print(struct dm_file *file, FILE *out);

/* For load=open: whether an open with `flags` should first call the next. Never waits. */
bool dm_access_wants_load(struct dm_file *file, int flags);
/* Loads the file if that makes it direct, and keeps it resident until the caller ends
 * `reservation`, which starts as zeros. Fails only as dm_job_check() does. */
int dm_access_load(struct dm_file *file, struct dm_reservation *reservation, struct dm_job *job);
