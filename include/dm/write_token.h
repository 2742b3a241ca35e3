/* The write token of a file that several devices show through a tier: the right to change it.
 *
 * One device's file has the token for as long as it has takers, a writable hold or unsynced
 * changes. So only one cache is ever newer than the tier, and nothing needs merging. What that file
 * writes to the tiers below it needs no token. Files that no tier shares have none, and take it in
 * vain. */
#pragma once

#include <dm/file.h>

/* Sets `*taken` to `file`, which stays in use, if it has a token. Gives -EBUSY while another device
 * has that, and -ESTALE if another has changed the file since it was looked up. Holds no lock. */
int dm_write_token_take(struct dm_file *file, struct dm_file **taken, struct dm_error *error);
void dm_write_token_put(struct dm_file **taken);
#define DM_AUTO_TOKEN DM_CLEANUP(dm_write_token_put)

/* Gives the token up if the file has no more need of it. Holds the node's lock and a reference. */
void dm_write_token_review(struct dm_file *file);

/* Where the token of a cached buffer is. */
enum dm_token_place {
	DM_TOKEN_FREE,
	DM_TOKEN_HERE,
	DM_TOKEN_ABOVE, /* with a file whose changes come through this one */
	DM_TOKEN_ELSEWHERE,
};

enum dm_token_place dm_write_token_place(struct dm_file *file);
/* A reference to the node of the file that has it, or NULL. */
struct dm_node *dm_write_token_get_owner(struct dm_file *file);
