/* The nodes of a tree, and the names that join them. docs/internals.md has the lock order. */
#pragma once

#include <dm/error.h>
#include <dm/inode.h>
#include <dm/table.h>

#include <limits.h>
#include <sys/queue.h>

struct dm_bank;
struct dm_device;
struct dm_file;
struct dm_store;
struct dm_tree_ops;
struct dm_xattr;

/* Who is asking. The groups are the supplementary ones, and are filled in for commands only. */
struct dm_caller {
	uid_t uid;
	gid_t gid;
	pid_t pid;
	gid_t *groups;
	size_t group_count;
};

/* One name in a directory. It keeps the directory alive, and without a store, the node too. */
struct dm_entry {
	UT_hash_handle hh;
	struct dm_node *directory;
	struct dm_node *node;
	struct dm_entry *next, *previous; /* the node's other names */
	char name[];
};

/* What the kernel may remember of a node for `metadata_ttl`: see fs/fuse/metadata.h. */
struct dm_remembered {
	atomic_bool attributes, name;
	atomic_bool lost_name;             /* in the store, from outside */
	_Atomic uint32_t listed_changes;   /* a directory's, when its listing's term began */
	_Atomic uint64_t listing_until_ms; /* 0 if it was never listed */
};

struct dm_node {
	struct dm_tree *tree;
	_Atomic uint64_t references;
	_Atomic uint64_t lookups; /* those of them that are the kernel's */
	uint64_t id;              /* st_ino, and the `id` attribute */
	struct dm_file *file;     /* of a regular file */
	struct dm_node *below;    /* a reference to the same inode in the device's tier; or NULL */
	struct dm_remembered remembered;
	mode_t type; /* the S_IFMT bits */

	/* Under `lock`. */
	mode_t mode; /* the other bits */
	uid_t uid;
	gid_t gid;
	uint32_t nlink;
	uint32_t rdev;
	uint32_t changes, synced; /* with a store: to names and attributes; and of those, synced */
	pthread_mutex_t lock;
	struct timespec atime, mtime, ctime;
	uint64_t modifications; /* rises whenever the contents may have changed */
	uint64_t size;          /* of anything but a regular file */

	/* Under the tree's lock. */
	struct dm_entry *_Atomic names;
	struct dm_entry *former;   /* the last name of a regular file that has none */
	struct dm_entry *children; /* with a store, only those looked up */
	LIST_ENTRY(dm_node) link;

	union {
		struct { /* with a store; under the tree's lock */
			struct dm_inode_key key;
			UT_hash_handle hh; /* has no table unless it is indexed */
		};
		struct {                      /* without one; under the node's */
			struct dm_bank *bank; /* a file's, or what a directory passes on; or NULL */
			char *target;         /* of a symbolic link */
			struct dm_xattr *xattrs;
		};
	};
};

/* `buffers/` or `regions/` of one device. */
struct dm_tree {
	struct dm_device *device;
	const char *name;
	const struct dm_tree_ops *ops;
	struct dm_store *store; /* or NULL */
	struct dm_node *root;
	void (*destroy_file)(struct dm_file *file); /* when its node goes */
	/* Nodes that went away before their changes were synced; and that count at the last syncfs.
	 */
	_Atomic uint64_t forgotten, forgotten_synced;

	pthread_mutex_t lock;
	LIST_HEAD(, dm_node) nodes;
	struct dm_node *by_key;
};

/* A growing array of references. All zeros is empty. */
struct dm_nodes {
	struct dm_node **items;
	size_t count, room;
};

/* Returns a node with one reference and no name, or NULL. */
struct dm_node *dm_node_new(struct dm_tree *tree, mode_t mode);

/* A node lives while it has references. The last dm_node_put() may not hold its lock, or its
 * tree's. */
struct dm_node *dm_node_get(struct dm_node *node);
void dm_node_put(struct dm_node *node);
void dm_node_put_many(struct dm_node *node, uint64_t count);
void dm_node_cleanup(struct dm_node **node);
#define DM_AUTO_NODE DM_CLEANUP(dm_node_cleanup)

/* Moves `*node`, a reference or at first NULL, to the next node of the tree that has or had a name.
 * Returns false after the last. It takes no memory, for work that must not fail. */
bool dm_tree_step(struct dm_tree *tree, struct dm_node **node);

/* Frees every node, whatever refers to it. */
void dm_tree_free_nodes(struct dm_tree *tree);

static inline bool dm_node_is_named(const struct dm_node *node)
{
	return node->names || node == node->tree->root;
}

/* A reference to the directory of the node's first or former name, or NULL. */
struct dm_node *dm_node_parent(struct dm_node *node);
/* The node's name number `which`: returns a reference to its directory, or NULL. */
struct dm_node *dm_node_name_at(struct dm_node *node, unsigned which, char text[NAME_MAX + 1]);

/* Whether `node` is `top`, or has a name somewhere below it. */
bool dm_node_is_under(struct dm_node *node, struct dm_node *top);

/* "buffers/a/b", for people: a removed file keeps its last name. The caller frees it. */
char *dm_node_path(struct dm_node *node);

/* "./a/b", from the tree's root, through the node's name number `which`. Gives -ENOENT if it has
 * no such name, and -ESTALE if that name is in a removed directory. */
int dm_node_route(struct dm_node *node, unsigned which, char **route);

/* Notes a change to the contents, or only to the attributes. Each holds the node's lock. */
void dm_node_modified(struct dm_node *node);
void dm_node_changed(struct dm_node *node);
/* Moves the times alone, for a change that the end of a hold counts in `modifications`. */
void dm_node_touch(struct dm_node *node);

/* Enters `node` under its key, unless another is there: then returns a reference to that one. */
int dm_node_index(struct dm_node *node, struct dm_node **other);
/* A reference to the node that is entered under `key`, or NULL. */
struct dm_node *dm_node_find(struct dm_tree *tree, struct dm_inode_key key);
void dm_node_unindex(struct dm_node *node);

/* Names. Each call is atomic, and every node that comes back is a reference. */

struct dm_name {
	struct dm_node *directory;
	const char *text;
};

struct dm_node *dm_entry_find(struct dm_name name);
/* The same in the form of dm_tree_lookup(). */
int dm_entry_lookup(struct dm_name name, struct dm_node **node);
/* What `route` leads to from `top` by either of those, through no link; or NULL. Not atomic. */
struct dm_node *dm_tree_walk(struct dm_node *top, const char *route,
			     int (*lookup)(struct dm_name name, struct dm_node **node));

/* -EEXIST if the name is taken, -ENOENT if the directory has been removed. */
int dm_entry_add(struct dm_name name, struct dm_node *node);

/* Gives a new regular file a former name, which it never had, for messages to call it by. */
int dm_entry_add_former(struct dm_name name, struct dm_node *node);

/* -ENOENT; or without a store, -ENOTEMPTY. */
int dm_entry_remove(struct dm_name name, struct dm_node **removed);

/* Removes one of a directory's names and returns its node, or NULL if none is left. */
struct dm_node *dm_entry_remove_any(struct dm_node *directory);

/* With renameat2()'s flags. Sets `*replaced` to the node that had the new name, if any. */
int dm_entry_move(struct dm_name from, struct dm_name to, unsigned flags,
		  struct dm_node **replaced);

/* Visits the names that are in memory, under the tree's lock, until one gives a failure. */
int dm_entries_visit(struct dm_node *directory, dm_entry_visitor *visit, void *context);

/* Adds references to the nodes that are in memory: `top` and all below it, or all of a tree. */
int dm_nodes_add_below(struct dm_nodes *nodes, struct dm_node *top);
int dm_nodes_add_tree(struct dm_nodes *nodes, struct dm_tree *tree);
int dm_nodes_add(struct dm_nodes *nodes, struct dm_node *node);
/* Sorts by falling id. The comparison is for bsearch(). */
void dm_nodes_sort(struct dm_nodes *nodes);
int dm_nodes_compare(const void *a, const void *b);
void dm_nodes_free(struct dm_nodes *nodes);
#define DM_AUTO_NODES DM_CLEANUP(dm_nodes_free)
