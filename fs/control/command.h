/* The command language: one table of verbs, behind every door. */
#pragma once

#include <dm/commands.h>

#define DM_LONGEST_LINE (16 * DM_KIB)

/* The way by which a command came, and who sent it. */
struct dm_door {
	struct dm_engine *engine;
	struct dm_device *device; /* NULL for the top of the mount */
	struct dm_node *node;     /* NULL for that, or for the device's directory */
	bool names_target;        /* the command has no path, and means this place */
	struct dm_caller caller;
	struct dm_interrupt *interrupt;
	struct dm_error error; /* the sentence of its last failure */
};

enum {
	DM_TAKES_PATH = 1 << 0,
	DM_PATH_IS_OPTIONAL = 1 << 1,
	DM_TAKES_RANGE = 1 << 2,
	DM_TAKES_ASYNC = 1 << 3,
	DM_TAKES_DISCARD = 1 << 4,
	DM_TAKES_SIZE = 1 << 5,
	DM_TAKES_PLACE = 1 << 6,
	DM_TAKES_TENSOR = 1 << 7,
	DM_TAKES_SOURCE = 1 << 8,
	DM_TAKES_POLICY = 1 << 9,
	DM_TAKES_FD = 1 << 10,
	DM_TAKES_FORMAT = 1 << 11,
	DM_TAKES_TILES = 1 << 12,
	DM_TAKES_POOL = 1 << 13,
	DM_FOR_OWNER = 1 << 16, /* only for those who may write `ctl` */
	DM_UNLISTED = 1 << 17,  /* it does no work to show in `jobs` */
	DM_BEGINS_BATCH = 1 << 18,
	DM_ENDS_BATCH = 1 << 19,
	DM_SEES_THROUGH = 1 << 24,    /* on a view, it acts on the file behind */
	DM_REMOVES_REGIONS = 1 << 25, /* so that there it needs a path */
};

struct dm_command;

/* What a batch has done so far, newest first. */
struct dm_undo {
	struct dm_undo *next;
	/* Takes the step back if asked to, and frees this. */
	void (*end)(struct dm_undo *undo, bool take_back);
};

struct dm_verb {
	const char *name;
	const char *syntax;
	const char *summary;
	unsigned flags;
	/* One of these two, except for `begin` and `end`. */
	dm_action *run;
	/* Makes a name, and may be part of a batch. Sets `*undo` on success. */
	int (*make)(struct dm_command *command, struct dm_door *door, struct dm_undo **undo,
		    struct dm_error *error);
};

/* Ends with an entry that has no name. */
extern const struct dm_verb dm_verbs[];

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
	struct dm_range range;
	uint64_t size;
	struct dm_placement placement;
	struct dm_tensor tensor;
	struct dm_region_words region;
};

void dm_command_free(struct dm_command *command);
#define DM_AUTO_COMMAND DM_CLEANUP(dm_command_free)

/* Each of these records a failure in `errors`, and in the door. */

int dm_command_parse(struct dm_command *command, struct dm_door *door, const char *line,
		     size_t length);
/* `undo` is NULL outside a batch. */
int dm_command_run(struct dm_command *command, struct dm_door *door, struct dm_undo **undo);
/* Parses and runs one line that is no part of a batch. */
int dm_command_execute(struct dm_door *door, const char *line, size_t length);
/* Records the door's sentence as the failure of `command`, and returns `result`. */
int dm_door_report(struct dm_door *door, const char *command, int result);

/* Whether the caller may write the device's `ctl`. */
bool dm_door_is_owner(const struct dm_door *door, const struct dm_device *device);

void dm_verbs_print(FILE *out);
