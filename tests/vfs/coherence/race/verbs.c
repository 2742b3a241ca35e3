/* Commands, regions and attachments. */
#include "coherence.h"

#include <stdarg.h>

#define FILE_PATH "buffers/raced"

/* Returns 0, or an errno with its sentence in `error`. */
static DM_PRINTF(2, 3) int ctl(struct devmemfs_error *error, const char *format, ...)
{
	DM_AUTO_CLOSE int fd = MUST(openat(race->device, "ctl", O_RDWR));
	char line[160], said[8192] = "";
	va_list arguments;
	int result;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	doing("%s", line);
	if (dprintf(fd, "%s\n", line) >= 0)
		return 0;
	result = errno;
	MUST(pread(fd, said, sizeof(said) - 1, 0));
	snprintf(error->text, sizeof(error->text), "%s", strrchr(said, '#') ?: strerror(result));
	return result;
}

/* True if the command was done. Pins, holds and a small device may refuse some. */
static bool judge(int result, const struct devmemfs_error *error, int refusal)
{
	bool no_room = result == ENOSPC || result == EDQUOT;

	if (result && (refusal == ENOSPC ? !no_room || !has_store() : result != refusal))
		die("%s: %s: %s", current->name, strerror(result), error->text);
	race->refusals += result != 0;
	return !result;
}

/* Runs a verb on the file, or on `range` unless that is empty; by its path or through an open. */
static bool command(const char *verb, struct dm_range range, const char *keyword, int refusal)
{
	struct devmemfs_error error = { "" };
	char options[96] = "", line[128];

	if (range.length)
		sprintf(options, " offset=%" PRIu64 " length=%" PRIu64, range.offset, range.length);
	if (below(2))
		return judge(ctl(&error, "%s " FILE_PATH "%s%s", verb, options, keyword), &error,
			     refusal);
	sprintf(line, "%s%s%s", verb, options, keyword);
	doing("%s", line);
	return judge(-devmemfs_command(descriptor(READ_WRITE), line, &error), &error, refusal);
}

static struct dm_range any_part(void)
{
	return dm_clip(pick_readable(1), below(2) ? setup.size : 0);
}

static const char *maybe_async(void)
{
	return below(3) ? "" : " async";
}

/* The next four run the verb that their operation is named after. */

static void do_load(void)
{
	command(current->name, any_part(), maybe_async(), ENOSPC);
}

static void do_ranged(void)
{
	command(current->name, any_part(), "", 0);
}

static void do_give_back(void)
{
	command(current->name, dm_narrow(any_part(), PAGE), "", EBUSY);
}

static void do_whole(void)
{
	command(current->name, (struct dm_range){ 0 }, "", 0);
}

static void do_wait(void)
{
	command("wait", (struct dm_range){ 0 }, "", ENOSPC);
}

static void do_commit(void)
{
	struct dm_range range = start_read(pick_readable(1));

	command("commit", below(2) ? range : (struct dm_range){ 0 }, "", 0);
	check_store(range);
}

/* Anyone may cancel the job, so the store need not have anything afterwards. */
static void do_commit_async(void)
{
	command("commit", any_part(), " async", 0);
}

static void do_discard(void)
{
	struct dm_range range = dm_narrow(start_write(pick_writable(PAGE)), PAGE);

	if (range.length && command("unmap", range, " discard", EBUSY))
		wrote(range, NULL);
}

void change_residence(bool (*is_enabled)(const char *name))
{
	static const char *const choices[] = { "pin", "pin", "unpin", "unmap" };
	const char *verb = choices[below(DM_COUNT(choices))];
	struct devmemfs_error error;

	if (is_enabled(verb))
		judge(ctl(&error, "%s " FILE_PATH, verb), &error,
		      strcmp(verb, "unmap") ? ENOSPC : EBUSY);
}

/* Attachments */

static struct devmemfs_attachment *attach(unsigned flags)
{
	struct devmemfs_attachment *attachment = NULL;
	struct devmemfs_error error;

	judge(-devmemfs_attach(descriptor(READ_WRITE), flags, &attachment, &error), &error, ENOSPC);
	return attachment;
}

static void do_attach(void)
{
	struct dm_range range = start_read(pick_readable(1));
	struct devmemfs_attachment *attachment = attach(below(2) ? DEVMEMFS_WRITABLE : 0);

	if (attachment && range.length) {
		attachment_read(attachment, range, buffer());
		compare("the attachment", range, buffer());
	}
	devmemfs_detach(attachment);
}

static struct dm_range start_write_behind(void)
{
	return start_write(pick_within(BEHIND, 2 * PAGE, PAGE));
}

static void do_attach_write(void)
{
	struct dm_range range = start_write_behind();
	const char *data = setup.pool_data + pick_data(1);
	struct devmemfs_attachment *attachment = attach(DEVMEMFS_WRITABLE);

	if (!attachment)
		return;
	attachment_write(attachment, range, data);
	devmemfs_detach(attachment);
	wrote(range, data);
}

/* Regions. Their ranges are locked for writing, since mirrors may not overlap. */

static struct path region(void)
{
	struct path path;

	sprintf(path.text, "regions/%u", self->number);
	return path;
}

static bool make_region(const char *verb, struct dm_range range)
{
	struct devmemfs_error error;

	return range.length &&
	       judge(ctl(&error, "%s %s from=" FILE_PATH " offset=%" PRIu64 " length=%" PRIu64,
			 verb, region().text, range.offset, range.length),
		     &error, ENOSPC);
}

static bool command_region(const char *verb, int refusal)
{
	struct devmemfs_error error;

	return judge(ctl(&error, "%s %s", verb, region().text), &error, refusal);
}

static void remove_region(void)
{
	doing("  remove the region");
	MUST(unlinkat(race->device, region().text, 0));
}

static void check_region(struct dm_range range)
{
	DM_AUTO_CLOSE int fd = MUST(openat(race->device, region().text, O_RDONLY));

	expect_length(read(fd, buffer(), range.length), range.length);
	compare("the region", range, buffer());
}

static void write_region(struct dm_range range)
{
	const char *data = setup.pool_data + pick_data(1);
	int fd = MUST(openat(race->device, region().text, O_WRONLY));

	expect_length(write(fd, data, range.length), range.length);
	MUST(close(fd));
	wrote(range, data);
}

static void do_view(void)
{
	struct dm_range range = start_write(pick_readable(1));

	if (!make_region("view", range))
		return;
	command_region("invalidate", 0);
	check_region(range);
	remove_region();
}

/* A mirror is pinned first, so that only this step can find the device full. */
static void do_mirror(void)
{
	struct dm_range range = start_write(pick_readable(1));

	if (!make_region("map", range))
		return;
	if (command_region("pin", ENOSPC) && command_region("fill", 0))
		check_region(range);
	remove_region();
}

static void do_view_write(void)
{
	struct dm_range range = start_write_behind();

	if (!make_region("view", range))
		return;
	write_region(range);
	check_descriptor("the file", any_reader(), range);
	remove_region();
}

static void do_mirror_write(void)
{
	struct dm_range range = start_write_behind();

	if (!make_region("map", range))
		return;
	if (command_region("pin", ENOSPC)) {
		write_region(range);
		command_region("flush", 0);
		check_descriptor("the file", any_reader(), range);
	}
	remove_region();
}

const struct operation verbs[] = {
	{ "pin", do_load, 1, VERB },
	{ "prefetch", do_load, 1, VERB },
	{ "unpin", do_ranged, 1, VERB },
	{ "invalidate", do_ranged, 2, VERB },
	{ "commit", do_commit, 2, VERB },
	{ "commit-async", do_commit_async, 1, VERB },
	{ "evict", do_give_back, 1, VERB | STORE },
	{ "unmap", do_give_back, 1, VERB | STORE },
	{ "discard", do_discard, 1, VERB },
	{ "verify", do_whole, 1, VERB | STORE },
	{ "cancel", do_whole, 1, VERB },
	{ "wait", do_wait, 1, VERB },
	{ "attach", do_attach, 1, VERB },
	{ "view", do_view, 1, VERB },
	{ "mirror", do_mirror, 1, VERB },
	{ "attach-write", do_attach_write, 1, VERB | BYPASSES },
	{ "view-write", do_view_write, 1, VERB | BYPASSES },
	{ "mirror-write", do_mirror_write, 1, VERB | BYPASSES },
	{ 0 },
};
