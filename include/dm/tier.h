/* Tiers. A device with `backing=` has the buffers of another device, its *tier*, for a store. Each
 * of its nodes refers to the tier's node `below` it.
 *
 * Calls go down only, and the tier's locks come after those of the devices above it. So to a
 * device, what is done through any other is a change from outside, which it sees at a lookup or an
 * open. */
#pragma once

#include <dm/file.h>

/* A store of `tier`, which has a store itself and is closed later. */
int dm_tier_store_open(const struct dm_store_config *config, struct dm_device *tier,
		       struct dm_store **opened);
/* dm_store_ops.new_file, for the regular file `below`, which outlives it. */
struct dm_store_file *dm_tier_file_new(struct dm_store *store, struct dm_node *below);

/* The file of the next tier, or NULL. */
static inline struct dm_file *dm_file_below(const struct dm_file *file)
{
	return file->node->below ? file->node->below->file : NULL;
}

/* The node of the last tier, which has the real store; or with no tier, `node`. */
static inline struct dm_node *dm_node_bottom(struct dm_node *node)
{
	while (node->below)
		node = node->below;
	return node;
}
