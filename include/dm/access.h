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
/* Whether the direct opens of a stored file would take holds, rather than share a soft one. */
bool dm_access_takes_holds(const struct dm_file *file);

/* Whether a file that nobody has open would be direct once it is loaded, and fits the device. May
 * read its header from the store. Holds no lock, and has the file in use. */
bool dm_access_lacks_only_pages(struct dm_file *file);

/* Prints the file's access, and the reason unless it is direct: that of its opens, or else what a
 * reader would get. Holds no lock. */
void dm_access_print(struct dm_file *file, FILE *out);

/* For load=open: whether an open with `flags` should first wait for a load. Never waits. */
bool dm_access_wants_load(struct dm_file *file, int flags);

/* Starts that load, which first waits for a pin that is under way. May return NULL. */
struct dm_open_load *dm_open_load_begin(struct dm_file *file);
/* Waits a few milliseconds at most, and returns whether it is over. */
bool dm_open_load_wait(struct dm_open_load *load);
/* After the open. Stops the load, and does not wait for that. */
void dm_open_load_end(struct dm_open_load **load);
#define DM_AUTO_OPEN_LOAD DM_CLEANUP(dm_open_load_end)
