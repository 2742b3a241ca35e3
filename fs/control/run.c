/* Running one command: finding its target, checking rights, and making it a job. */
#include "make.h"

#include <dm/regions.h>
#include <dm/rights.h>

#define ACT(function, ...) { .act = function },
#define MAKE(function, ...) { .make = function },
#define EDIT(function, ...) { .edit = function },

/* In the order of dm_verbs. */
static const union {
	dm_action *act;
	dm_maker *make;
	dm_editor *edit;
} handlers[] = { DM_VERBS(ACT, MAKE, EDIT, ACT) };

struct async_command {
	struct dm_job job;
	struct dm_command_args args;
	struct dm_caller caller;
	const struct dm_verb *verb;
	char *text;
};

/* What the user typed, with the path that the context stands for. The caller frees it. */
static char *describe(const struct dm_command_context *context, const char *text)
{
	DM_AUTO_FREE char *path =
		context->node ? dm_node_path_for(context->node, &context->caller) : NULL;
	int verb_length = (int)strcspn(text, " \t");
	const char *rest = text + verb_length;

	if (!path)
		return strdup(text);
	if (!context->names_target)
		rest += strspn(rest, " \t");
	return dm_format("%.*s %s%s%s", verb_length, text, path, context->names_target ? "" : "/",
			 rest);
}

int dm_command_report(struct dm_command_context *context, const char *command, int result)
{
	DM_AUTO_FREE char *whole = describe(context, command);

	snprintf(context->failed, sizeof(context->failed), "%s", command);
	return dm_report(context->device ?: context->engine->devices[0], context->caller.uid,
			 whole ?: command, result, &context->error);
}

static int perform(const struct dm_verb *verb, const struct dm_command_args *args,
		   struct dm_error *error)
{
	dm_action *act = handlers[verb - dm_verbs].act;

	return verb->flags & DM_SEES_THROUGH ? dm_run_through_view(args, act, error)
					     : act(args, error);
}

static int run_async(struct dm_job *job, struct dm_error *error)
{
	struct async_command *async = DM_CONTAINER(job, struct async_command, job);

	return perform(async->verb, &async->args, error);
}

static void free_async(struct dm_job *job)
{
	struct async_command *async = DM_CONTAINER(job, struct async_command, job);

	dm_node_put(job->target);
	dm_node_put(job->via);
	free(async->caller.groups);
	free(async->text);
	free(async);
}

/* Queues a copy of the arguments and of its job. */
static int submit(const struct dm_command *command, struct dm_command_context *context,
		  const struct dm_command_args *args)
{
	size_t groups_size = context->caller.group_count * sizeof(gid_t);
	struct async_command *async = malloc(sizeof(*async));

	if (!async)
		return -ENOMEM;
	*async = (struct async_command){ *args->job, *args, context->caller, command->verb,
					 describe(context, command->text) };
	async->args.job = &async->job;
	async->args.note = NULL;
	async->args.caller = &async->caller;
	async->job.command = async->text;
	async->job.interrupt = NULL;
	async->job.run = run_async;
	async->job.free = free_async;
	async->caller.groups = groups_size ? malloc(groups_size) : NULL;
	dm_node_get(async->job.target);
	dm_node_get(async->job.via);
	if (!async->text || (groups_size && !async->caller.groups)) {
		free_async(&async->job);
		return -ENOMEM;
	}
	if (groups_size)
		memcpy(async->caller.groups, context->caller.groups, groups_size);
	return dm_job_submit(&async->job, &context->error);
}

static int check_allowed(const struct dm_verb *verb, struct dm_command_context *context,
			 struct dm_node *target)
{
	struct dm_file *file = target->file;
	DM_AUTO_USE struct dm_file *view =
		verb->flags & DM_SEES_THROUGH && file && dm_file_is(file, DM_KIND_VIEW)
			? dm_file_use(file)
			: NULL;
	uint64_t offset;
	struct dm_device *device =
		view ? dm_file_device(file->ops->window(file, &offset)) : target->tree->device;

	if (verb->flags & DM_FOR_OWNER && !dm_may_control(device, context->caller.uid))
		return dm_fail(&context->error, EACCES, "%s is for those who may write %s/ctl",
			       verb->name, device->config.name);
	if (verb->flags & DM_REMOVES_REGIONS && context->names_target && dm_in_regions(target))
		return dm_fail(&context->error, EINVAL,
			       "%s of a region works only through the ctl file", verb->name);
	return 0;
}

static int run_at(const struct dm_command *command, struct dm_command_context *context,
		  struct dm_resolved_path resolved)
{
	const struct dm_verb *verb = command->verb;
	struct dm_node *target = resolved.node ?: resolved.device->buffers.root;
	struct dm_job job = { .device = context->device ?: resolved.device,
			      .verb = verb->name,
			      .loads = verb->flags & DM_LOADS,
			      .command = command->text,
			      .target = verb->flags & DM_ON_JOBS ? NULL : target,
			      .via = resolved.via,
			      .range = command->range,
			      .uid = context->caller.uid,
			      .tag = context->tag,
			      .interrupt = context->interrupt };
	const struct dm_command_args args = { .target = target,
					      .whole_device = !resolved.node,
					      .has_range = command->has_range,
					      .range = command->range,
					      .discard = command->discard,
					      .dry_run = command->dry_run,
					      .caller = &context->caller,
					      .job = &job,
					      .note = context->note };
	int result = check_allowed(verb, context, target);

	if (result)
		return result;
	if (command->async)
		return dm_check_target(&args, &context->error) ?: submit(command, context, &args);
	result = dm_job_begin(&job, &context->error);
	if (result)
		return result;
	result = perform(verb, &args, &context->error);
	dm_job_end(&job, result);
	return result;
}

int dm_command_resolve(const struct dm_command_context *context, const char *path,
		       struct dm_resolved_path *resolved, struct dm_error *error)
{
	*resolved = (struct dm_resolved_path){ context->device, dm_node_get(context->node), NULL };
	return path ? dm_path_resolve_from(resolved, path, &context->caller, error) : 0;
}

static int run_on_target(const struct dm_command *command, struct dm_command_context *context)
{
	DM_AUTO_RESOLVED struct dm_resolved_path resolved;
	int result = dm_command_resolve(context, command->path, &resolved, &context->error);

	if (result || resolved.device)
		return result ?: run_at(command, context, resolved);
	for (unsigned i = 0; i < context->engine->device_count && !result; i++)
		result = run_at(command, context,
				(struct dm_resolved_path){ .device = context->engine->devices[i] });
	return result;
}

static int make(struct dm_command *command, struct dm_command_context *context,
		struct dm_undo **batch)
{
	struct dm_undo *undo = NULL;
	ptrdiff_t index = command->verb - dm_verbs;
	int result = command->verb->kind == DM_VERB_MAKE
			     ? dm_make_name(handlers[index].make, command, context, &undo,
					    &context->error)
			     : handlers[index].edit(command, context, &undo, &context->error);

	if (!result && batch) {
		undo->next = *batch;
		*batch = undo;
	} else if (!result) {
		undo->end(undo, false);
	}
	return result;
}

int dm_command_run(struct dm_command *command, struct dm_command_context *context,
		   struct dm_undo **undo)
{
	int result;

	if (!command->verb)
		return 0;
	if (command->verb->kind == DM_VERB_ACT)
		result = run_on_target(command, context);
	else if (dm_verb_is_batchable(command->verb) && !context->names_target)
		result = make(command, context, undo);
	else
		result = dm_fail(&context->error, EINVAL, "%s works only through the ctl file",
				 command->verb->name);
	return result ? dm_command_report(context, command->text, result) : 0;
}

int dm_command_execute(struct dm_command_context *context, const char *line, size_t length)
{
	DM_AUTO_COMMAND struct dm_command command = { 0 };

	return dm_command_parse(&command, context, line, length)
		       ?: dm_command_run(&command, context, NULL);
}
