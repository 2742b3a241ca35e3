/* What the commands do, once their text has been read. They may wait for the store and for
 * the kernel, so they run on tasks. */
#pragma once

#include <dm/file.h>
#include <dm/placement.h>
#include <dm/tensor.h>
#include <dm/verbs.h>

/* A command on a file or a tree. */
struct dm_command_args {
	struct dm_node *target;
	bool whole_device; /* no path was given, or the device's own: the target is its buffers/ */
	bool has_range;
	struct dm_range range; /* DM_WHOLE without one; DM_SIZE_MAX long to mean "to the end" */
	bool discard;
	bool dry_run; /* only with `discard`: refuse what would be refused, and change nothing */
	const struct dm_caller *caller;
	struct dm_job *job;    /* or NULL */
	struct dm_error *note; /* for a remark to the caller that is no failure; or NULL */
};

typedef int dm_action(const struct dm_command_args *args, struct dm_error *error);

/* What can be refused without any work: a range that does not suit the target. */
dm_action dm_check_target;

/* dm_pin(), dm_evict() and the rest. */
#define DM_DECLARE_ACTION(function, ...) dm_action function;
DM_VERBS(DM_DECLARE_ACTION, DM_SKIP, DM_SKIP, DM_SKIP)

/* Runs `action` on the same bytes of the file behind a view, or on any other target as it is. */
int dm_run_through_view(const struct dm_command_args *args, dm_action *action,
			struct dm_error *error);

/* The figures of a file, or the sums of a tree. */
int dm_measure(struct dm_node *top, const struct dm_caller *caller, struct dm_residency *sum,
	       struct dm_job *job, struct dm_error *error);

/* Prints the XXH3-128 of the contents, in hexadecimal. */
int dm_hash_contents(struct dm_file *file, FILE *out, struct dm_job *job, struct dm_error *error);

/* Creates a buffer and takes its memory, or its space in the store. `size` may be 0 if `tensor` has
 * a dtype and a shape. */
int dm_alloc(struct dm_name name, uint64_t size, const struct dm_placement *placement,
	     const struct dm_tensor *tensor, const struct dm_caller *caller,
	     struct dm_error *error);

/* Removes a name that a command has made, unless it has gone to another file since. */
void dm_take_back(struct dm_name name, struct dm_node *made);
