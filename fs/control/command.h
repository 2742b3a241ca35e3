/* Parsing and running the commands of dm/verbs.h, for `ctl`, the attributes and the library. */
#pragma once

#include <dm/commands.h>
#include <dm/path.h>

/* Who sent a command, and through which file. */
struct dm_command_context {
	struct dm_engine *engine;
	struct dm_device *device; /* NULL for the top of the mount */
	struct dm_node *node;     /* NULL for that, or for the device's directory */
	bool names_target;        /* the command has no path, and means this place */
	struct dm_caller caller;
	struct dm_interrupt *interrupt;
	uint64_t tag;          /* by which a client of the library asks for progress; or 0 */
	struct dm_error error; /* the sentence of its last failure */
	struct dm_error *note; /* as in dm_command_args */
	char failed[256];      /* how the command began whose failure was last recorded */
};

/* What a batch has done so far, newest first. */
struct dm_undo {
	struct dm_undo *next;
	/* Takes the step back if asked to, and frees this. */
	void (*end)(struct dm_undo *undo, bool take_back);
};

/* The arguments that only the verbs of regions take. Text is NULL unless given. */
struct dm_region_words {
	const char *from, *policy, *fd;
	const char *channels, *extent, *layers, *levels, *level, *layer, *origin;
	uint64_t pool_offset;
	bool single_miptail, miptail;
};

/* A line that has been read. */
struct dm_command {
	const struct dm_verb *verb; /* NULL for a blank line or a comment */
	char *text;                 /* as typed; the words follow it in the same allocation */
	char *path;
	bool has_range, async, discard;
	bool dry_run; /* as in dm_command_args; no word sets it */
	struct dm_range range;
	uint64_t size;
	struct dm_placement placement;
	struct dm_tensor tensor;
	struct dm_region_words region;
};

void dm_command_free(struct dm_command *command);
#define DM_AUTO_COMMAND DM_CLEANUP(dm_command_free)

/* Follows `path` from the context's place; with NULL, stays there. */
int dm_command_resolve(const struct dm_command_context *context, const char *path,
		       struct dm_resolved_path *resolved, struct dm_error *error);

/* Parses a line, and records no failure. */
int dm_command_read(struct dm_command *command, const char *line, size_t length, bool has_path,
		    struct dm_error *error);

/* Each of these records a failure in `errors`, and in the context. */

int dm_command_parse(struct dm_command *command, struct dm_command_context *context,
		     const char *line, size_t length);
/* `undo` is NULL outside a batch. */
int dm_command_run(struct dm_command *command, struct dm_command_context *context,
		   struct dm_undo **undo);
/* Parses and runs one line that is no part of a batch. */
int dm_command_execute(struct dm_command_context *context, const char *line, size_t length);
/* Records the context's sentence as the failure of `command`, and returns `result`. */
int dm_command_report(struct dm_command_context *context, const char *command, int result);
