/* The last failures of a device, for its `errors` file and the log. */
#pragma once

#include <dm/node.h>

#define DM_FAILURES_KEPT 64

struct dm_failure {
	uint64_t serial;
	int result;
	uid_t uid;
	char *text; /* "COMMAND: SENTENCE", or NULL without memory */
};

struct dm_failures {
	pthread_mutex_t lock;
	uint64_t count;
	struct dm_failure ring[DM_FAILURES_KEPT];
};

/* Records that `command`, given by `uid`, failed with `result`. Returns `result`. */
int dm_report(struct dm_device *device, uid_t uid, const char *command, int result,
	      const struct dm_error *error);

/* The same for something done to a node, such as a "read". Holds no lock of the tree. */
int dm_report_node(struct dm_node *node, uid_t uid, const char *action, int result,
		   const struct dm_error *error);

/* Whether `reader` may see the names in what `uid` did on this device. */
bool dm_may_see(const struct dm_device *device, uid_t reader, uid_t uid);

void dm_failures_print(struct dm_device *device, uid_t reader, FILE *out);
void dm_failures_free(struct dm_failures *failures);
