/* Who made a request, and serving one away from the workers. */
#pragma once

#include "../control/command.h"
#include "../fs.h"

/* Without the supplementary groups. */
struct dm_caller dm_caller_of(fuse_req_t request);

/* Adds them. The caller frees `groups`. */
int dm_caller_add_groups(struct dm_caller *caller, fuse_req_t request);

/* A request that may be slow, or may need the workers to serve others meanwhile. The kernel keeps
 * the nodes and the handle of a request alive until it has the reply. */
struct dm_deferred {
	/* Set by the handler. */
	int (*run)(struct dm_deferred *deferred);
	void (*reply)(struct dm_deferred *deferred); /* on success; by default an empty one */
	fuse_ino_t id, other_id;
	void *handle;
	struct dm_range range;
	uint64_t number;
	unsigned flags;

	/* Set by dm_defer(). */
	struct dm_fs *fs;
	fuse_req_t request;
	struct dm_caller caller;
	struct dm_interrupt interrupt;
	atomic_bool signalled;
	struct dm_error error;
	char *output; /* for `run` to fill; freed afterwards */
	size_t output_size;
	size_t size;
	char data[]; /* a copy, with a NUL after it */
};

/* Runs `how->run` on a task, and replies. Takes `size` bytes of `data` along. */
void dm_defer(fuse_req_t request, const struct dm_deferred *how, const void *data, size_t size);
/* The same with no data, and with the members of `how` as its arguments. */
#define DM_DEFER(request, ...) dm_defer(request, &(struct dm_deferred){ __VA_ARGS__ }, NULL, 0)

/* The context of a command that has no path, and means the place that `id` names. */
int dm_deferred_context(struct dm_deferred *deferred, struct dm_command_context *context);

/* For a `run` that has more to do afterwards. Its own result is then ignored. */
void dm_deferred_answer(struct dm_deferred *deferred, int result);

/* Refuses further requests of this kind; and waits for those under way. */
void dm_deferred_refuse(struct dm_fs *fs);
void dm_deferred_wait(struct dm_fs *fs);

/* Adds a failure of ordinary I/O to `errors`, if the errno alone would not explain it. Returns
 * `result`. */
int dm_note_failure(struct dm_node *node, uid_t uid, const char *action, int result,
		    const struct dm_error *error);

/* An empty sentence, without the cost of clearing all of it. */
#define DM_ERROR(name)                                                                             \
	struct dm_error name;                                                                      \
	(name).text[0] = '\0'
