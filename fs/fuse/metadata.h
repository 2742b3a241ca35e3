/* How long the kernel may remember names, misses, attributes and listings, and what makes it forget
 * them sooner. `metadata_ttl` holds for `buffers/` alone. */
#pragma once

#include "../fs.h"

/* In seconds, or 0. Accepts NULL. */
static inline uint64_t dm_metadata_ttl(const struct dm_node *node)
{
	return node && node->tree == &node->tree->device->buffers
		       ? node->tree->device->config.metadata_ttl
		       : 0;
}

/* The kernel remembers no name in a tier, since it does not see what the devices above do to them.
 */
static inline bool dm_in_tier(const struct dm_node *node)
{
	return node->tree->store && node->tree->device->is_tier;
}

/* Fills in the attributes, and returns their timeout. */
double dm_attributes_for(struct dm_node *node, struct stat *status);
/* What the kernel is told of a node. It owes us a FORGET for each reply that carries this. */
struct fuse_entry_param dm_entry_for(struct dm_node *node);

/* For an OPEN: gives -ESTALE if the kernel may have come by a name that has changed in the store.
 * It then looks up the whole path again, and that second OPEN is let through. */
int dm_check_remembered_name(fuse_req_t request, struct dm_node *node);
/* No second OPEN follows a LOOKUP that has failed. */
void dm_note_failed_lookup(fuse_req_t request);

/* dm_kernel_ops.forget_name. */
void dm_forget_name(struct dm_kernel_ops *kernel, struct dm_name name);

/* Has the kernel drop its listing of the directory if that has expired or changed, and starts a
 * new term. */
void dm_expire_listing(struct dm_fs *fs, struct dm_node *directory);
/* Makes it expire now. */
void dm_outdate_listing(struct dm_node *directory);
/* Changes with each change through the mount, and with each term. */
uint64_t dm_listing_version(struct dm_node *directory);
