/* Turning lines with ordinary paths into one batch for the daemon. */
#include "interrupt.h"
#include "json.h"
#include "language.h"
#include "mounts.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define LARGEST_BATCH (32 * DM_MIB)

struct batch {
	struct page lines;
	size_t count;
	char *device; /* the directory of the first path's */
	dev_t filesystem;
	bool begun, ended;
};

static void batch_free(struct batch *batch)
{
	page_free(&batch->lines);
	free(batch->device);
}

/* `ctl` knows nothing of the mount that a path was named through, so that is checked here. */
static int check_mount(struct batch *batch, const char *real, struct dm_error *error)
{
	struct statvfs mount;
	struct stat status;

	if (stat(real, &status) || statvfs(real, &mount))
		return -errno;
	if (mount.f_flag & ST_RDONLY)
		return dm_fail(error, EROFS, "it is on a read-only mount");
	if (!batch->device) {
		batch->device = device_directory(real);
		batch->filesystem = status.st_dev;
	}
	if (!batch->device)
		return dm_fail(error, EOPNOTSUPP,
			       "a batch needs the device's ctl file, which is not mounted here");
	if (status.st_dev != batch->filesystem)
		return dm_fail(error, EXDEV, "a batch stays within one mount");
	return 0;
}

/* Writes the daemon's name for a path, which an earlier line may be about to make. */
static int print_path(struct batch *batch, const char *path, bool follows, struct dm_error *error)
{
	DM_AUTO_FREE char *directory = must(strdup(path));
	DM_AUTO_FREE char *name = must(strdup(path));
	DM_AUTO_FREE char *whole = follows ? realpath(path, NULL) : NULL;
	DM_AUTO_FREE char *real = whole ? must(strdup(whole)) : realpath(dirname(directory), NULL);
	int result = real ? 0 : -errno;
	DM_AUTO_FREE char *inner = real ? inner_path(real) : NULL;
	DM_AUTO_FREE char *text = NULL;

	result = result ?: inner ? 0 : -ENOTTY;
	if (result)
		return dm_fail(error, -result, "%.400s: %s", path, explain_errno(result));
	text = formatted("..%s%s%s", inner, whole ? "" : "/", whole ? "" : basename(name));
	result = strchr(text, '\n') ? dm_fail(error, EINVAL, "a path in a batch has no newline")
				    : check_mount(batch, real, error);
	if (result)
		return dm_error_prefix(error, result, "%s", path);
	dm_print_quoted(batch->lines.out, text);
	return 0;
}

static int add_command(struct batch *batch, struct verb_args *args, const char *path,
		       struct dm_error *error)
{
	FILE *out = batch->lines.out;
	int result;

	fprintf(out, "%s ", args->verb->name);
	result = print_path(batch, path, args->verb->kind == DM_VERB_EDIT, error);
	if (!result && args->source) {
		fputs(" from=", out);
		result = print_path(batch, args->source, true, error);
	}
	fprintf(out, "%s\n", page_text(&args->arguments));
	batch->count++;
	if (!result && (uint64_t)ftell(out) > LARGEST_BATCH)
		return dm_fail(error, E2BIG, "a batch may have at most %s",
			       DM_HUMAN(LARGEST_BATCH));
	return result;
}

/* A script for `ctl` has a `begin` and an `end` already. */
static int add_bound(struct batch *batch, const struct dm_verb *verb, const struct words *words,
		     struct dm_error *error)
{
	if (words->list.count)
		return dm_fail(error, EINVAL, "%s takes no '%.64s'", verb->name,
			       words->list.items[0]);
	batch->ended = verb->flags & DM_ENDS_BATCH;
	batch->begun |= !batch->ended;
	return 0;
}

static int add_verb(struct batch *batch, const char *name, const struct words *words,
		    struct dm_error *error)
{
	const struct dm_verb *verb = dm_verb_find(name);
	AUTO_ARGS struct verb_args args = { 0 };
	int result;

	if (!verb)
		return dm_fail(error, EINVAL, "'%.64s' is not a verb", name);
	if (batch->ended)
		return dm_fail(error, EINVAL, "nothing may follow end");
	if (verb->flags & (batch->count ? DM_ENDS_BATCH : DM_BEGINS_BATCH | DM_ENDS_BATCH))
		return add_bound(batch, verb, words, error);
	if (!dm_verb_is_batchable(verb))
		return dm_fail(error, EINVAL, "%s cannot be part of a batch", verb->name);
	result = args_parse(&args, verb, words, error);
	for (size_t i = 0; i < args.paths.count && !result; i++)
		result = add_command(batch, &args, args.paths.items[i], error);
	return result;
}

static int add_line(struct batch *batch, char *line, struct dm_error *error)
{
	AUTO_STRINGS struct strings list = { 0 };
	DM_AUTO_FREE char *copy = must(strdup(line));
	/* Only the start is trimmed, since a backslash may have quoted a space at the end. */
	char *cursor = line + (dm_trim(copy) - copy);
	char *name;
	char *word;
	int result = dm_next_word(&cursor, &name, error);

	if (result || !name)
		return result;
	while (!(result = dm_next_word(&cursor, &word, error)) && word)
		strings_add(&list, word);
	return result ?: add_verb(batch, name, &(struct words){ list, list.count }, error);
}

/* Lines end as they do for `ctl`. Returns 1 for a line, and 0 at the end. */
static int read_line(FILE *in, char line[static DM_LONGEST_LINE + 1], struct dm_error *error)
{
	struct dm_line_scan scan = { 0 };
	size_t length = 0;
	int byte;

	while ((byte = getc(in)) != EOF && dm_scan_line(&scan, &(char){ (char)byte }, 1)) {
		if (!byte)
			return dm_fail(error, EINVAL, "it has a NUL byte; commands are UTF-8 text");
		if (length == DM_LONGEST_LINE)
			return dm_fail(error, E2BIG, "a line may have at most %s",
				       DM_HUMAN(DM_LONGEST_LINE));
		line[length++] = (char)byte;
	}
	line[length] = '\0';
	if (byte == '\r' && (byte = getc(in)) != '\n')
		ungetc(byte, in);
	return ferror(in) ? -errno : byte != EOF || length;
}

static int read_batch(struct batch *batch, const char *path, struct dm_error *error)
{
	FILE *in = strcmp(path, "-") != 0 ? fopen(path, "re") : stdin;
	char line[DM_LONGEST_LINE + 1];
	size_t number = 0;
	int result;

	if (!in)
		return dm_error_prefix(error, -errno, "%s", path);
	do {
		number++;
		result = read_line(in, line, error);
	} while (result > 0 && !(result = add_line(batch, line, error)));
	if (in != stdin)
		fclose(in);
	if (result)
		return dm_error_prefix(error, result, "line %zu", number);
	if (batch->begun && !batch->ended)
		return dm_fail(error, EINVAL, "it has a begin but no end, so it may be cut short");
	return 0;
}

static int send_batch(struct batch *batch, struct dm_error *error)
{
	DM_AUTO_CLOSE int device = open(batch->device, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct devmemfs_error said;
	int result;

	if (device < 0)
		return dm_error_prefix(error, -errno, "%s", batch->device);
	interrupt_catch();
	result = devmemfs_batch(device, page_text(&batch->lines), &said);
	return result ? dm_fail(error, -result, "%s", said.text) : 0;
}

int run_batch(const struct words *words)
{
	DM_CLEANUP(batch_free) struct batch batch = { 0 };
	struct dm_error error = { 0 };
	int result;

	if (words->list.count > 1)
		return complain(EXIT_USAGE, -EINVAL, "batch takes one file, or standard input");
	page_open(&batch.lines);
	result = read_batch(&batch, words->list.count ? words->list.items[0] : "-", &error);
	if (!result && batch.count)
		result = send_batch(&batch, &error);
	if (!options.json)
		return result ? complain(EXIT_FAILURE, result, "batch: %s", error.text) : 0;
	json_open(NULL, '{');
	json_string("verb", "batch");
	json_outcome(result, error.text);
	json_number("commands", result ? 0 : batch.count);
	json_close('}');
	return result ? EXIT_FAILURE : 0;
}
