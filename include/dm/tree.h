/* The POSIX operations on a tree. The kernel has checked permissions and types; commands check
 * their own. Every node that comes back is a reference. */
#pragma once

#include <dm/node.h>

#include <sys/statvfs.h>

/* Where a tree keeps its names and attributes: in memory, or in a store. The functions below have
 * made the checks that both share. */
struct dm_tree_ops {
	int (*lookup)(struct dm_name name, struct dm_node **node);
	int (*list)(struct dm_node *directory, dm_entry_visitor *visit, void *context);
	int (*create)(struct dm_name name, const struct dm_create_args *args,
		      struct dm_node **node);
	/* The caller puts `*node` even after a failure. */
	int (*create_unnamed)(struct dm_node *directory, const struct dm_create_args *args,
			      struct dm_node **node);
	int (*link)(struct dm_name name, struct dm_node *node);
	/* These two may give -ERESTART, if a name no longer leads to the node that is given. */
	int (*remove)(struct dm_name name, struct dm_node *node, struct dm_error *error);
	int (*rename)(struct dm_name from, struct dm_name to, unsigned flags, struct dm_node *moved,
		      struct dm_node *target, struct dm_error *error);
	int (*set_attributes)(struct dm_node *node, const struct dm_attributes *attributes);
	int (*read_link)(struct dm_node *node, char **target);
	int (*get_xattr)(struct dm_node *node, const char *name, void *value, size_t size);
	int (*set_xattr)(struct dm_node *node, const char *name, const void *value, size_t size,
			 int flags);
	/* Optional. */
	void (*refresh)(struct dm_node *node);
	int (*sync)(struct dm_node *node, struct dm_error *error);
	/* The data at or under `top`, which is about to be renamed. */
	int (*commit)(struct dm_node *top, struct dm_error *error);
};

/* What the store under a tree must be opened with. */
extern const struct dm_store_upcalls dm_tree_upcalls;

/* Makes a tree in memory, or over `store`. The root takes the attributes given; a store's root
 * shows its own where none are. */
int dm_tree_open(struct dm_tree *tree, struct dm_device *device, const char *name,
		 struct dm_store *store, const struct dm_attributes *root);

int dm_tree_lookup(struct dm_name name, struct dm_node **node);
int dm_tree_list(struct dm_node *directory, dm_entry_visitor *visit, void *context);
int dm_tree_create(struct dm_name name, const struct dm_create_args *args, struct dm_node **node,
		   struct dm_error *error);
/* For O_TMPFILE: a regular file that is as one removed from `directory`, until it is linked. */
int dm_tree_create_unnamed(struct dm_node *directory, const struct dm_create_args *args,
			   struct dm_node **node, struct dm_error *error);
int dm_tree_link(struct dm_name name, struct dm_node *node, struct dm_error *error);
/* Removes a name of any type. Like replacing it, that gives -EBUSY if a region refers to it. */
int dm_tree_remove(struct dm_name name, struct dm_error *error);
/* With a store, first commits what it moves, so it may wait for the kernel. */
int dm_tree_rename(struct dm_name from, struct dm_name to, unsigned flags, struct dm_error *error);
/* A flag for that in a tier, when a device above has done the committing. */
#define DM_RENAME_COMMITTED (1U << 31)

/* Reads attributes from memory. dm_node_refresh() first renews them from the store. */
void dm_node_stat(struct dm_node *node, struct stat *status);
void dm_node_refresh(struct dm_node *node);
int dm_node_set_attributes(struct dm_node *node, const struct dm_attributes *attributes);
/* Clears the bits that writing to a file, or giving it away, must clear. */
int dm_node_drop_set_id(struct dm_node *node);
/* The caller frees `*target`. */
int dm_node_read_link(struct dm_node *node, char **target);

#define DM_ACL_XATTR "system.posix_acl_access"

/* Stored extended attributes, with the system calls' results. Getting a NULL name lists them, and
 * setting a NULL value removes one. */
int dm_node_get_xattr(struct dm_node *node, const char *name, void *value, size_t size);
int dm_node_set_xattr(struct dm_node *node, const char *name, const void *value, size_t size,
		      int flags);

/* Makes the node's attributes, and the names that lead to it, durable in the store. */
int dm_node_sync(struct dm_node *node, struct dm_error *error);

/* The same for every node, also those that are no longer in memory. */
int dm_tree_sync_all(struct dm_tree *tree, struct dm_error *error);

/* For files that are set up before they get a name in a tree with no store. The first gives
 * -EEXIST or -ENAMETOOLONG; the second returns NULL without memory. */
int dm_tree_check_free(struct dm_name name);
struct dm_node *dm_memory_node_new(struct dm_node *directory, const struct dm_create_args *args);
int dm_memory_node_enter(struct dm_name name, struct dm_node *node);

/* For the two kinds of tree. Holds the node's lock. */
void dm_node_apply(struct dm_node *node, const struct dm_attributes *attributes);
