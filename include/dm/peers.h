/* A node's *peers* are the same inode on the other devices that share its last tier. They see most
 * changes at their next lookup. These are the calls of tree.h whose effect cannot wait for one, as
 * made for a user. The caller holds no lock, since they go sideways and up. */
#pragma once

#include <dm/tree.h>

/* If a file loses its last name, so do its peers, or they would keep memory, pins, dirty data and
 * the store's blocks. */
int dm_peers_remove(struct dm_name name, struct dm_error *error);
int dm_peers_rename(struct dm_name from, struct dm_name to, unsigned flags, struct dm_error *error);
int dm_peers_set_attributes(struct dm_node *node, const struct dm_attributes *attributes);
