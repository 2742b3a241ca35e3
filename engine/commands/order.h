/* What the commands on files and trees share. */
#pragma once

#include <dm/commands.h>
#include <dm/path.h>

/* An order, with the files and directories that it means. */
struct dm_work {
	const struct dm_order *order;
	struct dm_device *device;
	struct dm_nodes nodes;
	bool listed; /* from the store, whose files may go meanwhile: those are skipped */
	void *context;
	_Atomic uint64_t failed; /* steps */
};

void dm_work_free(struct dm_work *work);
#define DM_AUTO_WORK DM_CLEANUP(dm_work_free)

enum {
	DM_SELECT_CACHED = 8, /* beside R_OK and W_OK: files that are not in memory do not matter */
	DM_SELECT_ANY_REGION = 16, /* not only mirrors, the one kind with memory of its own */
};

/* Checks the range, and selects. The caller needs the R_OK or W_OK in `flags` on every file. */
int dm_work_begin(struct dm_work *work, const struct dm_order *order, int flags,
		  struct dm_error *error);

/* The order's range in `file`: exact, or widened to pages. Both stop at the end of the file. */
struct dm_range dm_work_range(const struct dm_work *work, struct dm_file *file);
struct dm_range dm_work_pages(const struct dm_work *work, struct dm_file *file);

typedef int dm_work_step(struct dm_work *work, struct dm_file *file, struct dm_error *error);

/* Runs `step` on each file, in use: one after another up to the first failure; several at once;
 * or several at once whatever fails. In a tree, the sentence gains the file's name. */
enum dm_pace {
	DM_IN_TURN,
	DM_AT_ONCE,
	DM_AT_ONCE_REGARDLESS
};
int dm_work_run(struct dm_work *work, enum dm_pace pace, dm_work_step *step,
		struct dm_error *error);

/* What dm_evict(), dm_unmap() and dm_invalidate() do under regions/. */
dm_action dm_evict_regions, dm_unmap_regions, dm_invalidate_regions;

/* Makes the pages of the work resident together, and keeps them so until dm_work_unkeep(), which
 * follows even a failure. */
int dm_work_load(struct dm_work *work, struct dm_error *error);
void dm_work_unkeep(struct dm_work *work);
