/* What the commands on files and trees share. */
#pragma once

#include <dm/commands.h>
#include <dm/path.h>

/* The files and directories that a command acts on. */
struct dm_selection {
	const struct dm_command_args *args;
	struct dm_device *device;
	struct dm_nodes nodes;
	bool listed; /* from the store, whose files may go meanwhile: those are skipped */
	const struct dm_ranges *only; /* or NULL: the pages of one file, for dm_load() */
	void *context;
	_Atomic uint64_t failed; /* steps */
};

void dm_selection_free(struct dm_selection *selection);
#define DM_AUTO_SELECTION DM_CLEANUP(dm_selection_free)

enum {
	DM_SELECT_CACHED = 8, /* beside R_OK and W_OK: files that are not in memory do not matter */
	DM_SELECT_ANY_REGION = 16, /* not only mirrors, the one kind with memory of its own */
};

/* Checks the range, and selects. The caller needs the R_OK or W_OK in `flags` on every file. */
int dm_selection_begin(struct dm_selection *selection, const struct dm_command_args *args,
		       int flags, struct dm_error *error);

/* The command's range in `file`: exact, or widened to pages. Both stop at the end of the file. */
struct dm_range dm_selection_range(const struct dm_selection *selection, struct dm_file *file);
struct dm_range dm_selection_pages(const struct dm_selection *selection, struct dm_file *file);

typedef int dm_selection_step(struct dm_selection *selection, struct dm_file *file,
			      struct dm_error *error);

/* Runs `step` on each file, in use: one after another up to the first failure; several at once;
 * or several at once whatever fails. In a tree, the sentence gains the file's name. */
enum dm_pace {
	DM_IN_TURN,
	DM_AT_ONCE,
	DM_AT_ONCE_REGARDLESS
};
int dm_selection_run(struct dm_selection *selection, enum dm_pace pace, dm_selection_step *step,
		     struct dm_error *error);

/* What dm_evict() and dm_unmap() do under regions/. */
dm_action dm_evict_regions, dm_unmap_regions;

/* A command's reservations of its selection: one for each file. All zeros is none. */
struct dm_load {
	struct dm_reservation *reservations;
	size_t count;
	uint64_t bytes;
	uint64_t memory; /* with each file rounded up as the device will */
	uint64_t pinned; /* of `bytes`, already */
	uint64_t held;   /* and not pinned */
};

/* Makes the selected pages resident together. They stay so until dm_load_end(), which follows even
 * a failure. */
int dm_load(struct dm_load *load, struct dm_selection *selection, enum dm_reservation_kind kind,
	    struct dm_error *error);
void dm_load_end(struct dm_load *load);
#define DM_AUTO_LOAD DM_CLEANUP(dm_load_end)
