/* Commands, renames and sudden deaths, aimed at files that others are using. */
#include "race.h"

#include <signal.h>
#include <sys/wait.h>

enum {
	RANGED = 1,
	ASYNC = 2,
	NEEDS_STORE = 4,
};

static const struct verb {
	const char *name;
	unsigned flags;
	int refusals[2]; /* that others' pins and holds may cause */
} verbs[] = {
	{ "pin", RANGED | ASYNC, { ENOSPC, EDQUOT } },
	{ "pin", ASYNC, { ENOSPC, EDQUOT } },
	{ "unpin", RANGED, { 0 } },
	{ "prefetch", RANGED | ASYNC, { ENOSPC } },
	{ "commit", RANGED | ASYNC, { 0 } },
	{ "evict", RANGED | NEEDS_STORE, { EBUSY } },
	{ "evict", NEEDS_STORE, { EBUSY } },
	{ "unmap", NEEDS_STORE, { EBUSY } },
	{ "invalidate", RANGED, { 0 } },
	{ "verify", NEEDS_STORE, { 0 } },
	{ "cancel", 0, { 0 } },
	{ "wait", 0, { ENOSPC, EDQUOT } },
};

static struct file *any_file(void)
{
	return &race->files[below(below(2) ? SHARED_FILES : FILES)];
}

static int write_ctl(const char *line)
{
	DM_AUTO_CLOSE int ctl = MUST(openat(race->device, "ctl", O_WRONLY));

	return write(ctl, line, strlen(line)) < 0 ? errno : 0;
}

static void judge(const struct verb *verb, int error, const char *sentence)
{
	if (!error || (!has_store() && verb->flags & NEEDS_STORE && error == EOPNOTSUPP))
		return;
	if (!has_store() || (error != verb->refusals[0] && error != verb->refusals[1]))
		die("the command failed: %s", sentence);
	race->refusals++;
}

static void add_options(char *line, const struct verb *verb, const struct file *file)
{
	if (verb->flags & RANGED && file && is_shared(file) && below(2)) {
		uint64_t offset = below(file->size);

		sprintf(strchr(line, 0), " offset=%" PRIu64 " length=%" PRIu64, offset,
			1 + below(file->size - offset));
	}
	if (verb->flags & ASYNC && below(2))
		sprintf(strchr(line, 0), " async");
}

static void command_by_descriptor(void)
{
	const struct verb *verb = &verbs[below(DM_COUNT(verbs))];
	const struct file *file = any_file();
	struct devmemfs_error error = { "" };
	char line[96];

	sprintf(line, "%s", verb->name);
	add_options(line, verb, file);
	doing("file %u: %s", file->number, line);

	DM_AUTO_CLOSE int fd = open_file(file, O_RDONLY);

	judge(verb, -devmemfs_command(fd, line, &error), error.text);
}

static void command_by_path(void)
{
	const struct verb *verb = &verbs[below(DM_COUNT(verbs))];
	const struct file *file = below(16) ? any_file() : NULL;
	char line[96];
	int error;

	if (file)
		sprintf(line, "%s %s", verb->name, path_of(file, is_shared(file) && below(2)).text);
	else
		sprintf(line, "%s buffers%s", verb->name, below(2) ? "/1" : "");
	add_options(line, verb, file);
	doing("%s", line);
	error = write_ctl(line);
	/* The tree has the brawl in it, whose mappings write to holes. */
	if (error == ENOSPC && !file && !has_store())
		return;
	/* A remote store does not keep a closed file that its client has just replaced. */
	if (error == ESTALE && race->remote && file && !is_shared(file))
		return;
	/* A shared file may be on the other side. */
	if (error != ENOENT || !file || !is_shared(file))
		judge(verb, error, strerror(error));
}

static void unpin_all(void)
{
	if (below(8))
		return;
	doing("unpin-all");
	errno = write_ctl("unpin-all");
	must(-errno, "unpin-all");
}

static void move(void)
{
	const struct file *file = &race->files[below(SHARED_FILES)];
	unsigned side = below(2);

	doing("file %u: move from side %u", file->number, side);
	if (renameat(race->device, path_of(file, side).text, race->device,
		     path_of(file, !side).text) &&
	    errno != ENOENT)
		die("rename: %s", strerror(errno));
}

static void watch(void)
{
	static const char *const names[] = { "stats", "jobs", "clients", "errors" };
	const char *name = names[below(DM_COUNT(names))];
	char text[4096];

	doing("read %s", name);

	DM_AUTO_CLOSE int fd = MUST(openat(race->device, name, O_RDONLY));

	MUST(read(fd, text, sizeof(text)));
}

/* The child is killed while it waits for the daemon, or once it holds the file. */
static void attach_and_be_killed(void)
{
	const struct file *file = &race->files[below(SHARED_FILES)];
	struct devmemfs_attachment *attachment;
	pid_t parent = getpid(), child;

	doing("file %u: attach, and be killed", file->number);

	DM_AUTO_CLOSE int fd = open_file(file, O_RDWR);

	child = MUST(fork());
	if (!child) {
		die_with(parent);
		devmemfs_attach(fd, below(2) ? DEVMEMFS_WRITABLE : 0, &attachment, NULL);
		pause();
	}
	usleep(below(20000));
	MUST(kill(child, SIGKILL));
	MUST(waitpid(child, NULL, 0));
}

void meddle(void)
{
	static void (*const ways[])(void) = {
		command_by_descriptor,
		command_by_descriptor,
		command_by_descriptor,
		command_by_path,
		command_by_path,
		command_by_path,
		command_by_path,
		command_by_path,
		unpin_all,
		move,
		move,
		watch,
	};

	if (below(50))
		ways[below(DM_COUNT(ways))]();
	else
		attach_and_be_killed();
}
