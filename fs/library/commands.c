/* Commands from the library. The kernel lets an ioctl through a read-only mount, and knows nothing
 * of the paths in it, so both are checked here. */
#include "library.h"

#include "../control/make.h"

#include <dm/regions.h>
#include <dm/rights.h>

#include <fcntl.h>
#include <sys/statvfs.h>

static bool changes_files(const struct dm_command *command)
{
	return command->discard || !(command->verb->flags & DM_ONLY_CACHES);
}

/* Asks no filesystem, since the path may lead anywhere. */
static int identify(int directory, const char *path, struct statx *status)
{
	return dm_sys(
		statx(directory, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, status));
}

/* Checks that the caller's descriptor `fd` is `node`, reached through a writable mount. */
static int check_mount(struct dm_command_context *context, int fd, const struct dm_node *node)
{
	DM_AUTO_CLOSE int path_fd = dm_sys(
		open(DM_TEXT("/proc/%d/fd/%d", context->caller.pid, fd), O_PATH | O_CLOEXEC));
	struct statx theirs;
	struct statx ours;
	struct statvfs mount;
	int result = path_fd < 0 ? path_fd
			   : identify(path_fd, "", &theirs)
				     ?: identify(AT_FDCWD, context->engine->mountpoint, &ours);

	if (result)
		return dm_fail(&context->error, EPERM,
			       "cannot tell whether the caller's mount is writable (%s); use ctl",
			       strerror(-result));
	if (!node || theirs.stx_ino != node->id || theirs.stx_dev_major != ours.stx_dev_major ||
	    theirs.stx_dev_minor != ours.stx_dev_minor)
		return dm_fail(&context->error, EBADF,
			       "descriptor %d is not that file of this mount", fd);
	if (fstatvfs(path_fd, &mount) || mount.f_flag & ST_RDONLY)
		return dm_fail(&context->error, EROFS, "it was opened through a read-only mount");
	return 0;
}

/* The caller may see less of the mount than a path can reach, so it must have the source open. */
static int check_source(const struct dm_command *command, struct dm_call *call)
{
	struct dm_command_context *context = &call->context;
	DM_AUTO_NODE struct dm_node *source = NULL;

	if (!command->region.from)
		return 0;
	if (call->request->other < 0)
		return dm_fail(&context->error, EINVAL,
			       "a source is given as an open file, not as from=");
	return dm_command_find_file(context, command->region.from, &source, &context->error)
		       ?: check_mount(context, call->request->other, source);
}

/* A link could lead out of what the caller sees. */
static int check_not_link(const struct dm_command *command, struct dm_command_context *context)
{
	DM_AUTO_RESOLVED struct dm_resolved_path resolved;

	if (!dm_command_resolve(context, command->path, &resolved, NULL) && resolved.via)
		return dm_fail(&context->error, EINVAL, "'%.64s' is a symbolic link",
			       command->path);
	return 0;
}

static int check_named(const struct dm_command *command, struct dm_call *call)
{
	const struct dm_verb *verb = command->verb;
	struct dm_command_context *context = &call->context;
	int result;

	if (!command->path)
		return dm_fail(&context->error, EINVAL, "%s has no name to act on", verb->name);
	if (!context->node || !S_ISDIR(context->node->type))
		return dm_fail(&context->error, context->node ? ENOTDIR : EINVAL,
			       "%s needs a directory of buffers/ or regions/", verb->name);
	if (strchr(command->path, '/') || !strcmp(command->path, ".."))
		return dm_fail(&context->error, EINVAL, "'%.64s' is a path, and not a name",
			       command->path);
	result = check_not_link(command, context);
	if (!result && (changes_files(command) ||
			(verb->flags & DM_REMOVES_REGIONS && dm_in_regions(context->node))))
		result = check_mount(context, call->request->self, context->node);
	return result ?: check_source(command, call);
}

static int check(const struct dm_command *command, struct dm_call *call)
{
	if (!call->context.names_target)
		return check_named(command, call);
	if (command->verb->kind != DM_VERB_ACT || !changes_files(command) ||
	    (call->handle && call->handle->writable))
		return 0;
	if (!call->context.node)
		return dm_fail(&call->context.error, EINVAL, "%s needs a buffer or a region",
			       command->verb->name);
	return check_mount(&call->context, call->request->self, call->context.node);
}

int dm_call_command(struct dm_call *call)
{
	DM_AUTO_COMMAND struct dm_command command = { 0 };
	struct dm_command_context *context = &call->context;
	int result;

	context->names_target = call->request->operation == DM_WIRE_COMMAND;
	context->tag = call->request->secret;
	result = dm_command_parse(&command, context, call->request->text, call->request->length);
	if (result || !command.verb)
		return result;
	result = check(&command, call);
	return result ? dm_command_report(context, command.text, result)
		      : dm_command_run(&command, context, NULL);
}

int dm_call_progress(struct dm_call *call)
{
	struct dm_command_context *context = &call->context;
	struct dm_progress sum = { 0 };

	if (!dm_jobs_progress(&context->engine->jobs, context->caller.uid, call->request->secret,
			      &sum))
		return dm_fail(&context->error, ESRCH,
			       "no command is running through this descriptor");
	call->reply->count = sum.done;
	call->reply->size = sum.total;
	return 0;
}

int dm_call_locate(struct dm_call *call)
{
	struct dm_command_context *context = &call->context;
	DM_AUTO_FREE char *path = call->handle ? dm_node_path(context->node) : NULL;
	size_t room = sizeof(call->reply->text);

	if (!call->handle)
		return dm_fail(&context->error, EINVAL, "it is not a buffer or a region");
	if (!dm_node_is_named(context->node))
		return dm_fail(&context->error, ENOENT, "it has been removed");
	if (!dm_node_is_reachable(context->node, &context->caller))
		return dm_fail(&context->error, EACCES,
			       "no permission to search a directory above it");
	if (!path)
		return -ENOMEM;
	if ((size_t)snprintf(call->reply->text, room, "%s/%s/%s", context->engine->mountpoint,
			     context->device->config.name, path) >= room)
		return -ENAMETOOLONG;
	return 0;
}
