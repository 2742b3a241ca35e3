/* The nodes of a tree over a store: matching them to what is there, and reaching their inodes. */
#pragma once

#include <dm/cached_buffer.h>

/* A node's inode in the store, for one operation. */
struct dm_inode {
	struct dm_node *node;
	struct dm_file *file; /* in use */
	int fd;               /* O_PATH, or -errno */
	int own_fd;
	bool changing;
};

/* Holds no lock of the store, and neither does the end of the block. A change to a regular file is
 * stamped as ours; the descriptor is -ESTALE if that file has been changed from outside. */
struct dm_inode dm_inode_open(struct dm_node *node, bool for_change);
void dm_inode_close(struct dm_inode *inode);
#define DM_AUTO_INODE DM_CLEANUP(dm_inode_close)

/* Shows `status` in a node that is not a regular file. */
void dm_store_node_show(struct dm_node *node, const struct stat *status);

/* Whether `name` in `directory`, which has `status`, is still `node`. */
bool dm_store_node_is_at(struct dm_node *node, int directory, const char *name,
			 const struct stat *status);

/* The node for that name: one that the inode already has, unless `is_new`, or else a fresh one. */
int dm_store_node_for(struct dm_tree *tree, int directory, const char *name,
		      const struct stat *status, bool is_new, struct dm_node **found);

/* `old` has lost a name to a change from outside, and `heir`, if not NULL, has it now. Holds no
 * lock. */
void dm_store_node_retire(struct dm_node *old, struct dm_node *heir);

/* Notes a change that dm_store_node_sync() must make durable. */
void dm_store_node_changed(struct dm_node *node);

/* Commits the data of what is in memory at or under `top`. May wait for the kernel. */
int dm_store_node_commit(struct dm_node *top, struct dm_error *error);

/* dm_tree_ops, for one node. */
void dm_store_node_refresh(struct dm_node *node);
int dm_store_node_set_attributes(struct dm_node *node, const struct dm_attributes *attributes);
int dm_store_node_read_link(struct dm_node *node, char **target);
int dm_store_node_get_xattr(struct dm_node *node, const char *name, void *value, size_t size);
int dm_store_node_list_xattrs(struct dm_node *node, char *names, size_t size);
int dm_store_node_set_xattr(struct dm_node *node, const char *name, const void *value, size_t size,
			    int flags);
int dm_store_node_sync(struct dm_node *node, struct dm_error *error);
