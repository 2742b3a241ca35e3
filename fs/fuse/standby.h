/* Work on the pages of a write that has not been answered. Both may answer it. */
#pragma once

#include "request.h"

#include <dm/pagecache.h>

/* The kernel may keep the bytes of a refused write in its pages, so those go before the answer.
 * Returns `cause`. */
int dm_write_refuse(struct dm_deferred *write, int cause);
/* Stores the dm_change_unseen_tail() of a write, repairs it and ends it. `result` is its answer.
 */
void dm_write_end(struct dm_deferred *write, struct dm_change *change, int result);
