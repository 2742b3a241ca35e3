/* The nodes of a tree over a store: matching them to what is there, and reaching their inodes. */
#pragma once

#include <dm/cached_buffer.h>

/* A node's inode in the store, for one operation. */
struct dm_inode {
	struct dm_store_handle handle;
	struct dm_file *file; /* in use */
};

/* What the store has shown under a name. */
struct dm_store_entry {
	const struct dm_store_handle *directory; /* NULL if we have just made the inode */
	const char *name;
	struct stat status;
	struct dm_store_file *file; /* if the store has made one already; it is taken over */
	struct dm_node *below;      /* a reference to the tier's node, or NULL */
};

void dm_store_entry_free(struct dm_store_entry *seen);
#define DM_AUTO_STORE_ENTRY DM_CLEANUP(dm_store_entry_free)

/* At both calls, hold no lock of the store except what `purpose` requires. */
struct dm_inode dm_inode_open(struct dm_node *node, enum dm_store_purpose purpose);
void dm_inode_close(struct dm_inode *inode);
#define DM_AUTO_INODE DM_CLEANUP(dm_inode_close)

/* Calls the store's `operation` on an inode, or gives the error from opening it. */
#define DM_INODE_CALL(inode, operation, ...)                                                       \
	((inode).handle.id < 0                                                                     \
		 ? (inode).handle.id                                                               \
		 : (inode).handle.store->ops->operation(&(inode).handle, ##__VA_ARGS__))

static inline struct dm_store_file *dm_node_store_file(struct dm_node *node)
{
	return node && node->file ? dm_file_stored(node->file) : NULL;
}

/* Shows the mode, owner and link count in `status`. Holds the node's lock. */
void dm_store_node_show_identity(struct dm_node *node, const struct stat *status);

/* The store has found the node's inode with `status`. Returns whether the node can stand for it. */
bool dm_store_node_confirm(struct dm_node *node, const struct stat *status);

/* The node for a name: one that the inode already has, or else a fresh one. */
int dm_store_node_for(struct dm_tree *tree, const struct dm_store_entry *seen,
		      struct dm_node **found);

/* `old` has lost a name to a change from outside, and `successor`, if not NULL, has it now. Holds
 * no lock. */
void dm_store_node_retire(struct dm_node *old, struct dm_node *successor);

/* Notes a change that dm_store_node_sync() must make durable. */
void dm_store_node_changed(struct dm_node *node);

/* Commits the data of what is in memory at or under `top`, on whichever device has changed it. May
 * wait for the kernel. */
int dm_store_node_commit(struct dm_node *top, struct dm_error *error);

/* dm_tree_ops, for one node. */
void dm_store_node_refresh(struct dm_node *node);
int dm_store_node_set_attributes(struct dm_node *node, const struct dm_attributes *attributes);
int dm_store_node_read_link(struct dm_node *node, char **target);
int dm_store_node_get_xattr(struct dm_node *node, const char *name, void *value, size_t size);
int dm_store_node_set_xattr(struct dm_node *node, const char *name, const void *value, size_t size,
			    int flags);
int dm_store_node_sync(struct dm_node *node, struct dm_error *error);
