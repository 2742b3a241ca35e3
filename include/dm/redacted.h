/* Tables whose lines end in a path, such as `jobs` and `clients`. Their owners list them under a
 * lock, but what the reader may be told can only be asked outside it. */
#pragma once

#include <dm/node.h>

struct dm_redacted_list {
	struct dm_device *device;
	FILE *out; /* for the start of each line */

	const struct dm_caller *reader; /* NULL if no path is to be shown */
	struct dm_nodes nodes;
};

/* Ends a line about what `uid` does to `node`. Its path goes to that user and to those who control
 * the device, if they may list it. */
void dm_redacted_end_line(struct dm_redacted_list *list, struct dm_node *node, uid_t uid);

/* Prints the lines that `fill` gives. It may be called twice. Holds no lock. */
void dm_redacted_print(struct dm_device *device, const struct dm_caller *reader,
		       void (*fill)(struct dm_redacted_list *list), FILE *out);
