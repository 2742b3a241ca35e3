/* The paths in commands, and the files that they mean. */
#pragma once

#include <dm/device.h>

/* A node; or with no node, a device's directory; or with neither, the top of the mount. */
struct dm_resolved_path {
	struct dm_device *device;
	struct dm_node *node; /* a reference */
	struct dm_node *via;  /* a reference: where the path's last name was, if that was a link */
};

void dm_resolved_path_cleanup(struct dm_resolved_path *resolved);
#define DM_AUTO_RESOLVED DM_CLEANUP(dm_resolved_path_cleanup)

/* Moves `resolved`, which has a device, along `path`: through symbolic
 * links and with the caller's right to search. Never leaves the mount. */
int dm_path_resolve_from(struct dm_resolved_path *resolved, const char *path,
			 const struct dm_caller *caller, struct dm_error *error);

/* Adds `top` and all below it to `nodes`, each once: files and directories. Follows links that stay
 * in its tree. The caller must be allowed to list each directory. */
int dm_path_select(struct dm_node *top, const struct dm_caller *caller, struct dm_nodes *nodes,
		   struct dm_job *job, struct dm_error *error);

/* The same, where files that are not in memory may be left out. That spares a walk of the whole
 * store. */
int dm_path_select_cached(struct dm_node *top, const struct dm_caller *caller,
			  struct dm_nodes *nodes, struct dm_job *job, struct dm_error *error);

/* Whether a store's file has lost its name, other than to a successor from outside. */
bool dm_path_has_left(struct dm_file *file);

/* Looks up the names of a store's pinned files again, since nobody else may ever ask for one that
 * was removed from outside. Returns whether that freed any of the budget. */
bool dm_path_revisit_pinned(struct dm_tree *tree);
