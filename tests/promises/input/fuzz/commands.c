/* One command line; and scripts, however they are cut into writes. */
#include "rig.h"

#include <dm/hash.h>

#include <ctype.h>
#include <inttypes.h>

/* A write of this size may end in mid-line. */
#define BLOCK 4096

static void print_command(FILE *out, const void *subject)
{
	const struct dm_command *command = subject;
	const struct dm_region_words *words = &command->region;
	const char *const texts[] = { command->verb ? command->verb->name : NULL,
				      command->path,
				      command->placement.bank,
				      command->placement.port,
				      command->placement.argument,
				      words->from,
				      words->policy,
				      words->fd,
				      words->extent,
				      words->origin };

	for (size_t i = 0; i < DM_COUNT(texts); i++)
		fprintf(out, "%s\n", texts[i] ?: "-");
	fprintf(out, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %u %d %d\n", command->range.offset,
		command->range.length, command->size, command->tensor.rank, command->async,
		command->discard);
}

/* Returns what the line means, or NULL. */
static char *meaning(const char *line, size_t length)
{
	DM_AUTO_COMMAND struct dm_command command = { 0 };
	struct dm_command_context context = rig_context();
	uint64_t failures = context.device->failures.count;
	int result = dm_command_parse(&command, &context, line, length);

	REQUIRE(context.device->failures.count == failures + !!result);
	if (result) {
		REQUIRE(result == -EINVAL || (result == -E2BIG && length > DM_LONGEST_LINE));
		REQUIRE(context.error.text[0]);
		return NULL;
	}
	REQUIRE(command.range.length && command.range.length <= DM_SIZE_MAX);
	REQUIRE(command.range.offset <= DM_SIZE_MAX && command.size <= DM_SIZE_MAX);
	return printed(print_command, &command);
}

static void print_quoted(FILE *out, const void *subject)
{
	fputs("pin '", out);
	for (const char *at = subject; *at; at++)
		fprintf(out, *at == '\'' ? "'\\%c'" : "%c", *at);
	fputs("' async", out);
}

static void print_safely(FILE *out, const void *subject)
{
	dm_print_text(out, subject);
}

/* As a file's name, any text comes through quotes unchanged, and is shown harmlessly. */
static void check_as_name(const char *name)
{
	DM_AUTO_COMMAND struct dm_command command = { 0 };
	DM_AUTO_FREE char *line = printed(print_quoted, name);
	DM_AUTO_FREE char *shown = printed(print_safely, name);
	struct dm_command_context context = rig_context();

	for (const char *at = shown; *at; at++)
		REQUIRE(!iscntrl((unsigned char)*at));
	if (strlen(line) > DM_LONGEST_LINE)
		return;
	REQUIRE(!dm_command_parse(&command, &context, line, strlen(line)) && command.async);
	REQUIRE_SAME(name, command.path);
	REQUIRE(dm_scan_line(&(struct dm_line_scan){ 0 }, line, strlen(line)) ==
		strcspn(line, "\n"));
}

static bool run_line(const char *data, size_t size)
{
	DM_AUTO_FREE char *plain = meaning(data, size);
	DM_AUTO_FREE char *typed = format("\xef\xbb\xbf \t%s\t# it's \"a comment\r", data);
	DM_AUTO_FREE char *other = NULL;
	struct dm_line_scan scan = { 0 };

	check_as_name(data);
	if (!plain || !isascii(*data) || strlen(typed) > DM_LONGEST_LINE)
		return plain;
	other = meaning(typed, strlen(typed));
	REQUIRE(other);
	REQUIRE_SAME(plain, other);
	/* Where the parser finds no open quote, a CR ends the line. */
	if (!strpbrk(data, "\r\n"))
		REQUIRE(dm_scan_line(&scan, typed, strlen(typed)) == strlen(typed) - 1);
	return true;
}

static const struct seed lines[] = {
	TEXT("alloc buffers/x size=1.5M bank=l2"),
	TEXT("ALLOC \"buffers/a \\\"b\" dtype=uint8 shape=1,1080x1920,4 layout=ubwc-rgba8888"),
	TEXT("pin 'buffers/it'\\''s' offset=0x1000 length=4KiB async # why"),
	TEXT("unmap buffers/c\\ d discard"),
	TEXT("map regions/m from=../card/buffers/y port=k.p arg=k.a policy=fill"),
	TEXT("array regions/s dtype=float16 channels=4 extent=64x64 layers=2 levels=3 "
	     "single-miptail"),
	TEXT("bind regions/s level=1 layer=0 origin=0,0 extent=8x8 from=buffers/p offset=64K"),
	TEXT("unbind regions/s miptail tail_offset=0 length=64K"),
	TEXT("register regions/r fd=3"),
	TEXT("wait"),
};

TARGET(line, run_line, lines);

/* Whether the word is there, even if it is broken up by quotes. */
static bool may_say(const char *data, size_t size, const char *word)
{
	DM_AUTO_FREE char *letters = calloc(1, size + 1);

	for (size_t i = 0, length = 0; i < size; i++)
		if (!strchr("\\'\"", data[i]))
			letters[length++] = data[i];
	return strcasestr(letters, word);
}

struct script {
	const char *before, *data, *after;
	size_t size;
	bool goes_on; /* after a failed write, as the shell does */
};

/* Runs it in two long writes, the first with `cut` of its bytes. Returns the state that it left. */
static char *run_cut(const struct script *script, size_t cut, int *result)
{
	DM_CLEANUP(dm_writer_free) struct dm_writer writer = { .context = rig_context() };
	DM_CLEANUP(dm_bytes_free) struct dm_bytes text = { 0 };
	char padding[BLOCK];
	char *state;

	memset(padding, '#', BLOCK);
	padding[0] = padding[BLOCK - 1] = '\n';
	dm_bytes_add(&text, padding, BLOCK);
	dm_bytes_add(&text, script->before, strlen(script->before));
	dm_bytes_add(&text, script->data, script->size);
	dm_bytes_add(&text, script->after, strlen(script->after));
	cut = BLOCK + dm_min(cut, text.size - BLOCK);
	dm_bytes_add(&text, padding, BLOCK);
	rig_furnish();
	*result = dm_script_take(&writer, text.data, cut);
	if (!*result || script->goes_on)
		*result = dm_script_take(&writer, text.data + cut, text.size - cut) ?: *result;
	*result = dm_script_finish(&writer) ?: *result;
	state = rig_state();
	rig_clear();
	return state;
}

/* Nothing of a batch that fails takes effect, even if a failure before it skips its `begin`. */
static void check_as_batch(const char *data, size_t size, uint64_t choice)
{
	static char *untouched;
	bool is_skipped = choice & 1;
	const struct script script = { is_skipped ? "no\nbegin\n" : "begin\n", data, "\nend\n",
				       size, true };
	/* Often within `begin`, but never before it: then the batch would rightly run. */
	size_t cut = strlen("no\nb") + choice / 4 % (choice & 2 ? 8 : size + 12);
	int result;
	DM_AUTO_FREE char *state = run_cut(&script, cut, &result);

	REQUIRE(result || !is_skipped);
	untouched = untouched ?: run_cut(&(struct script){ "", "", "", 0, false }, 0, &(int){ 0 });
	if (result)
		REQUIRE_SAME(untouched, state);
}

static bool run_script(const char *data, size_t size)
{
	const struct script script = { "", data, "\n", size, false };
	uint64_t choice = XXH3_64bits(data, size);
	int whole_result, cut_result;
	DM_AUTO_FREE char *whole = run_cut(&script, SIZE_MAX, &whole_result);
	DM_AUTO_FREE char *cut = run_cut(&script, choice % (size + 1), &cut_result);

	REQUIRE(whole_result <= 0 && whole_result != -ENOMEM && whole_result != -EIO);
	if (!may_say(data, size, "async")) {
		REQUIRE(whole_result == cut_result);
		REQUIRE_SAME(whole, cut);
	}
	if (!may_say(data, size, "end"))
		check_as_batch(data, size, choice >> 32);
	return !whole_result;
}

static const struct seed scripts[] = {
	TEXT("alloc buffers/x size=100\nview regions/y from=buffers/x offset=1 length=9\n"),
	TEXT("# it's\r\nalloc 'buffers/a b' dtype=int4 shape=3x5 bank=l2\r\n"),
	TEXT("begin\nalloc buffers/x size=1K\nmap regions/y from=buffers/x policy=manual\nend\n"),
	TEXT("pin buffers/a length=4K async\nwait\nunpin-all\ncancel .\ncommit .\n"),
	TEXT("fill regions/mirror\nflush regions/mirror offset=1 length=2\nevict regions/mirror\n"),
	TEXT("prefetch regions/view\ninvalidate regions/mirror discard\nunmap regions/view\n"),
	TEXT("unmap buffers/pool offset=0 length=256K discard\n"),
	TEXT("register regions/r fd=3 offset=16 dtype=uint8 shape=4,4\n"),
	TEXT("array regions/s dtype=int16 channels=2 extent=256x256 levels=5 single-miptail\n"
	     "bind regions/s miptail from=buffers/pool offset=64K\n"),
	TEXT("unbind regions/flat level=0 layer=0 origin=0,0 extent=600x256\n"),
	TEXT("alloc ../card/buffers/z size=4K bank=hbm3\n"
	     "map regions/z from=/nowhere/card/buffers/z\n"),
};

TARGET(script, run_script, scripts);
