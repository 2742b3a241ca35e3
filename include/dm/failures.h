/* The last failures of a device, for its `errors` file and the log. */
#pragma once

#include <dm/node.h>

#define DM_FAILURES_KEPT 64

struct dm_job;

struct dm_failure_slot {
	int result;
	struct dm_failure *details; /* NULL without memory */
};

struct dm_failures {
	pthread_mutex_t lock;
	uint64_t count;
	struct dm_failure_slot ring[DM_FAILURES_KEPT];
};

/* Each of these records a failure with `result`, and returns that. None holds a lock of a tree.
 * The sentence is for `uid`, and has no name in it that this user may not be told. */

/* A command as it was typed may have any name in it, so it is shown only to root and to `uid`. */
int dm_report(struct dm_device *device, uid_t uid, const char *command, int result,
	      const struct dm_error *error);

/* Something done to a node, such as a "read"; and a job on its target. The device's owner is shown
 * these too, if the owner may list the node and the sentence names no other. */
int dm_report_node(struct dm_node *node, uid_t uid, const char *action, int result,
		   const struct dm_error *error);
int dm_report_job(const struct dm_job *job, int result, const struct dm_error *error);

/* Holds no lock. */
void dm_failures_print(struct dm_device *device, const struct dm_caller *reader, FILE *out);
/* Once the trees have been freed. */
void dm_failures_free(struct dm_failures *failures);
