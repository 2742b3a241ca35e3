#include "request.h"

#include "top.h"

#include <dm/process.h>

#include <signal.h>

struct dm_caller dm_caller_of(fuse_req_t request)
{
	const struct fuse_ctx *context = fuse_req_ctx(request);

	return (struct dm_caller){ .uid = context->uid, .gid = context->gid, .pid = context->pid };
}

int dm_caller_add_groups(struct dm_caller *caller, fuse_req_t request)
{
	/* Root needs none, and a caller that /proc does not show gets none. */
	int count = caller->uid ? fuse_req_getgroups(request, 0, NULL) : 0;
	int found;

	if (count <= 0)
		return 0;
	caller->groups = calloc((size_t)count, sizeof(gid_t));
	if (!caller->groups)
		return -ENOMEM;
	found = fuse_req_getgroups(request, count, caller->groups);
	caller->group_count = found < 0 ? 0 : dm_min((uint64_t)found, (uint64_t)count);
	return 0;
}

/* The kernel passes on the first signal that has a handler, and never restarts the call. A shell
 * catches SIGCHLD, so a background job that ends would fail the command in front of it. */
static bool caller_gave_up(struct dm_interrupt *interrupt)
{
	const uint64_t harmless = DM_SIGNAL_BIT(SIGCHLD) | DM_SIGNAL_BIT(SIGWINCH) |
				  DM_SIGNAL_BIT(SIGURG) | DM_SIGNAL_BIT(SIGPROF);
	struct dm_deferred *deferred = DM_CONTAINER(interrupt, struct dm_deferred, interrupt);
	struct dm_process process;

	if (!deferred->signalled)
		return false;
	return dm_process_read(deferred->caller.pid, &process) || !process.pending ||
	       process.pending & ~harmless;
}

static void note_signal(fuse_req_t request, void *argument)
{
	struct dm_deferred *deferred = argument;

	deferred->signalled = true;
}

static bool admit(struct dm_fs *fs)
{
	DM_LOCK(&fs->lock);
	fs->deferred += !fs->closing;
	return !fs->closing;
}

void dm_deferred_answer(struct dm_deferred *deferred, int result)
{
	if (!deferred->request)
		return;
	fuse_req_interrupt_func(deferred->request, NULL, NULL);
	if (result || !deferred->reply)
		fuse_reply_err(deferred->request, -result);
	else
		deferred->reply(deferred);
	deferred->request = NULL;
}

static void finish(struct dm_deferred *deferred, int result)
{
	struct dm_fs *fs = deferred->fs;

	dm_deferred_answer(deferred, result);
	dm_node_put(dm_node_of(deferred->id));
	free(deferred->caller.groups);
	free(deferred->output);
	free(deferred);
	DM_LOCK(&fs->lock);
	if (!--fs->deferred)
		pthread_cond_broadcast(&fs->calm);
}

static void serve(void *argument)
{
	struct dm_deferred *deferred = argument;

	fuse_req_interrupt_func(deferred->request, note_signal, deferred);
	finish(deferred, deferred->run(deferred));
}

void dm_defer(fuse_req_t request, const struct dm_deferred *how, const void *data, size_t size)
{
	struct dm_deferred *deferred = malloc(sizeof(*deferred) + size + 1);
	int result;

	if (!deferred || !admit(dm_fs_of(request))) {
		fuse_reply_err(request, deferred ? ENOTCONN : ENOMEM);
		free(deferred);
		return;
	}
	*deferred = *how;
	dm_node_get(dm_node_of(deferred->id));
	deferred->fs = dm_fs_of(request);
	deferred->request = request;
	deferred->caller = dm_caller_of(request);
	deferred->interrupt.wanted = caller_gave_up;
	deferred->size = size;
	if (size)
		memcpy(deferred->data, data, size);
	deferred->data[size] = '\0';
	result = dm_task_start(serve, deferred);
	if (result)
		finish(deferred, result);
}

int dm_deferred_context(struct dm_deferred *deferred, struct dm_command_context *context)
{
	int result = dm_caller_add_groups(&deferred->caller, deferred->request);

	*context = (struct dm_command_context){ .engine = &deferred->fs->engine,
						.device = dm_device_of(deferred->fs, deferred->id),
						.node = dm_node_of(deferred->id),
						.names_target = true,
						.caller = deferred->caller,
						.interrupt = &deferred->interrupt };
	return result;
}

void dm_deferred_refuse(struct dm_fs *fs)
{
	DM_LOCK(&fs->lock);
	fs->closing = true;
}

void dm_deferred_wait(struct dm_fs *fs)
{
	DM_LOCK(&fs->lock);
	while (fs->deferred)
		pthread_cond_wait(&fs->calm, &fs->lock);
}

int dm_note_failure(struct dm_node *node, uid_t uid, const char *action, int result,
		    const struct dm_error *error)
{
	if (result < 0 && error->text[0] && result != -EINTR)
		dm_report_node(node, uid, action, result, error);
	return result;
}
