/* Who may use a node, who may control a device, and who may be told a name.
 *
 * A name is for those who may list every directory above it. Asking that may reach the store, so
 * whoever asks must not hold `dm_store.paths` or any later lock. */
#pragma once

#include <dm/node.h>

/* Root, who may be told every name. */
#define DM_ROOT (&(const struct dm_caller){ .uid = 0 })

/* Whether the mode, or an ACL in the store, gives `caller` all of `wanted`: R_OK, W_OK, X_OK. Holds
 * no lock. */
bool dm_node_allows(struct dm_node *node, const struct dm_caller *caller, int wanted);

/* Whether `caller` may search every directory above the node; and whether anyone at all may list
 * them and read it. */
bool dm_node_is_reachable(struct dm_node *node, const struct dm_caller *caller);
bool dm_node_is_public(struct dm_node *node);

/* Whether `uid` is root or the device's owner: those who may write its `ctl`. */
bool dm_may_control(const struct dm_device *device, uid_t uid);

/* Whether `caller`, or with NULL everyone, may list `directory` and all above it. */
bool dm_may_list(struct dm_node *directory, const struct dm_caller *caller);

/* dm_node_path(), or NULL unless `caller` may be told it. */
char *dm_node_path_for(struct dm_node *node, const struct dm_caller *caller);

/* If `result` is a failure, puts the node's path before the sentence and its id in `error->node`;
 * or only words that stand for a path that `caller` may not be told. Returns `result`. */
int dm_node_error_for(struct dm_node *node, const struct dm_caller *caller, int result,
		      struct dm_error *error);

/* The same for a sentence that anyone may come to read. */
int dm_node_error(struct dm_node *node, int result, struct dm_error *error);

/* Whether the caller, who is not root, could change the node's mode or owner as it is now. */
bool dm_may_act_as_owner(struct dm_node *node, const struct dm_caller *caller);

/* Clears the set-id bits, as a write by `caller` would. */
int dm_node_note_writer(struct dm_node *node, const struct dm_caller *caller);
