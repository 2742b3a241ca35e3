/* Which bank a node lies in. */
#pragma once

#include <dm/bank.h>
#include <dm/node.h>

/* The bank that `placement` asks for, or else the one that `directory` passes on. It lives as long
 * as the device. */
int dm_bank_choose(struct dm_node *directory, const struct dm_placement *placement,
		   struct dm_bank **bank, struct dm_error *error);

/* The bank that a file lies in, or that a directory passes on. Takes the node's lock. */
struct dm_bank *dm_bank_of(struct dm_node *node);
/* Changes that, for a directory or an empty buffer. Holds no lock. */
int dm_bank_set(struct dm_node *node, struct dm_bank *bank, struct dm_error *error);

/* For dm_bank_set(): gives an empty buffer with no store, which is in use, a space in `bank`. */
int dm_plain_set_bank(struct dm_file *file, struct dm_bank *bank, struct dm_error *error);
