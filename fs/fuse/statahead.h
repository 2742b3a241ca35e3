/* Stat-ahead: which entries of a READDIRPLUS get their attributes.
 *
 * The kernel asks for them at the start of every listing, where a plain `ls` or `find` would pay a
 * lookup in the store for each name. So a thread earns them, by looking up files in the directory
 * that it listed last. That also bounds the waste if it stops doing so. */
#pragma once

#include "../fs.h"

/* Whether the kernel would keep such entries of any device for long enough to use them. */
bool dm_statahead_is_useful(const struct dm_engine *engine);

void dm_statahead_note_listing(fuse_req_t request, struct dm_node *directory);
void dm_statahead_note_lookup(fuse_req_t request, struct dm_node *directory, struct dm_node *found);

/* Returns a reference to the node, if the caller has earned it and it is still there. */
struct dm_node *dm_statahead_lookup(fuse_req_t request, struct dm_name name);
