/* Running a verb on ordinary paths. */
#include "../library/devmemctl.h"
#include "interrupt.h"
#include "json.h"
#include "language.h"
#include "mounts.h"
#include "progress.h"
#include "terminal.h"
#include "walk.h"

#include <fcntl.h>
#include <libgen.h>

struct task {
	struct verb_args *args;
	const char *path; /* as typed */
	int source;       /* or -1 */
	struct devmemfs_error note, error;
};

static int fail_errno(struct task *task, int result)
{
	snprintf(task->error.text, sizeof(task->error.text), "%s", explain_errno(result));
	return result;
}

/* Runs the verb on `name` in the directory `fd`, or without a name on `fd` itself. */
static int call(struct task *task, int fd, const char *name)
{
	const char *verb = task->args->verb->name;
	const char *arguments = page_text(&task->args->arguments);
	int result;

	progress_begin(fd, verb, task->path);
	/* Ctrl-Z interrupts it too. What was loaded stays, so after `fg` it soon catches up. */
	do
		result = devmemfs_private_command(fd, verb, name, task->source,
						  *arguments ? arguments + 1 : NULL, &task->note,
						  &task->error);
	while (result == -EINTR && !interrupted());
	progress_end(!result);
	return result;
}

static int call_on(struct task *task, const char *path, const char *name)
{
	DM_AUTO_CLOSE int fd =
		open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (name ? O_DIRECTORY : 0));

	return fd < 0 ? fail_errno(task, -errno) : call(task, fd, name);
}

static int call_by_name(struct task *task, const char *path)
{
	DM_AUTO_FREE char *directory = must(strdup(path));
	DM_AUTO_FREE char *name = must(strdup(path));

	return call_on(task, dirname(directory), basename(name));
}

/* Not if it is mounted by itself, or its directory cannot be read. */
static bool can_be_named(const char *real)
{
	DM_AUTO_FREE char *copy = must(strdup(real));
	const char *directory = dirname(copy);
	struct statx parent;
	struct statx file;

	return !statx(AT_FDCWD, directory, 0, 0, &parent) && !statx(AT_FDCWD, real, 0, 0, &file) &&
	       !(file.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
	       file.stx_dev_major == parent.stx_dev_major &&
	       file.stx_dev_minor == parent.stx_dev_minor && !access(directory, R_OK);
}

/* A file is named from its directory where possible, since an open of it may be a hold. */
static int run_on_file(struct task *task, const char *real)
{
	enum place place;
	int result;

	if (!(task->args->verb->flags & DM_TAKES_NO_PATH) && can_be_named(real))
		return call_by_name(task, real);
	result = place_of(real, &place);
	return result ? fail_errno(task, result) : call_on(task, real, NULL);
}

static int run_on_directory(struct task *task, const char *real)
{
	enum place place;
	bool needs_name = task->args->verb->flags & DM_REMOVES_REGIONS && !place_of(real, &place) &&
			  place == PLACE_DIRECTORY;

	return call_on(task, real, needs_name ? "." : NULL);
}

static int run_on_real(struct task *task, const char *real)
{
	struct stat status;

	if (stat(real, &status))
		return fail_errno(task, -errno);
	if (dm_verb_is_batchable(task->args->verb))
		return call_by_name(task, real);
	return (S_ISDIR(status.st_mode) ? run_on_directory : run_on_file)(task, real);
}

static void note_target(struct walk *walk, const char *path, const struct stat *status,
			bool through_link)
{
	if (through_link)
		strings_add(walk->context, path);
}

/* We follow a link before the daemon sees it, so it does not know that a job on the link's target
 * belongs under the link's directory. */
static int run_on_linked(struct task *task, const char *real)
{
	AUTO_STRINGS struct strings targets = { 0 };
	DM_AUTO_FREE char *inner = inner_path(real);
	struct walk walk = { note_target, &targets, .links_only = true };
	int result = 0;

	/* No link leads out of all of buffers/. */
	if (!inner || strrchr(inner, '/') <= strchrnul(inner + 1, '/'))
		return 0;
	if (walk_tree(&walk, real) == -EINTR)
		return fail_errno(task, -EINTR);
	for (size_t i = 0; i < targets.count && !result; i++)
		if (!path_under(targets.items[i], real))
			result = run_on_real(task, targets.items[i]);
	return result;
}

static bool is_link(const char *path)
{
	struct stat status;

	return !lstat(path, &status) && S_ISLNK(status.st_mode);
}

static int run_on_path(struct task *task)
{
	const struct dm_verb *verb = task->args->verb;
	DM_AUTO_FREE char *real = NULL;
	int result;

	if (verb->kind == DM_VERB_MAKE)
		return *task->path ? call_by_name(task, task->path) : fail_errno(task, -ENOENT);
	if (task->args->discards && is_link(task->path)) {
		strcpy(task->error.text,
		       "discard takes one regular file, and no directory or link");
		return -EINVAL;
	}
	real = realpath(task->path, NULL);
	result = real ? run_on_real(task, real) : fail_errno(task, -errno);
	return result || !(verb->flags & DM_ON_JOBS) ? result : run_on_linked(task, real);
}

static int run_task(struct task *task)
{
	uint64_t began = dm_clock_ms();
	int result = run_on_path(task);
	uint64_t ms = dm_clock_ms() - began;
	const char *verb = task->args->verb->name;
	const char *note = *task->note.text ? task->note.text : NULL;

	progress_next(result || note);
	if (options.json) {
		json_open(NULL, '{');
		json_string("verb", verb);
		json_string("path", task->path);
		json_outcome(result, task->error.text);
		if (note)
			json_string("note", note);
		json_real("seconds", (double)ms / 1000);
		json_close('}');
	} else if (result || note) {
		complain(0, result, "%s %s: %s", verb, task->path,
			 result ? task->error.text : note);
	}
	return result;
}

/* Without a path: the device that we are in, or the only one, or for some verbs all. */
static int choose_devices(struct verb_args *args)
{
	DM_AUTO_FREE char *here = realpath(".", NULL);
	DM_AUTO_FREE char *device = here ? widest_directory(here) : NULL;
	struct strings *paths = &args->paths;
	enum place place;

	if (device && !place_of(device, &place) && place == PLACE_TOP)
		list_devices(device, paths);
	else if (device)
		strings_add(paths, device);
	else
		find_devices(paths);
	if (!paths->count)
		return complain(EXIT_FAILURE, -ENODEV, NOTHING_MOUNTED);
	if (paths->count > 1 && !(args->verb->flags & DM_SPANS_DEVICES))
		return complain(EXIT_USAGE, -EINVAL,
				"%zu devices are mounted; name one, as in: devmemctl %s %s",
				paths->count, args->verb->name, paths->items[0]);
	return 0;
}

static int open_source(const char *path, int *fd)
{
	enum place place;
	int result = place_of(path, &place);

	if (!result && place != PLACE_FILE)
		result = -EISDIR;
	if (!result && (*fd = open(path, O_RDONLY | O_CLOEXEC)) < 0)
		result = -errno;
	return result ? complain(EXIT_FAILURE, result, "from=%s: %s", path, explain_errno(result))
		      : 0;
}

int run_verb(const struct dm_verb *verb, const struct words *words)
{
	AUTO_ARGS struct verb_args args = { 0 };
	DM_AUTO_CLOSE int source = -1;
	struct dm_error error;
	int status;

	if (!verb_is_offered(verb))
		return complain(
			EXIT_USAGE, -EINVAL,
			"a batch cannot outlast one run; give its lines to devmemctl batch");
	status = args_parse(&args, verb, words, &error);
	if (status)
		return complain(EXIT_USAGE, status, "%s", error.text);
	status = args.paths.count ? 0 : choose_devices(&args);
	if (status || (args.source && (status = open_source(args.source, &source))))
		return status;
	interrupt_catch();
	progress_start(args.paths.count);
	for (size_t i = 0; i < args.paths.count && !interrupted(); i++)
		if (run_task(&(struct task){ &args, args.paths.items[i], .source = source }))
			status = EXIT_FAILURE;
	progress_stop();
	return status;
}
