/* Reading one command. */
#include "command.h"

/* Enough of an overlong line to know it by. */
#define LINE_SHOWN 80

struct key {
	const char *name;
	unsigned needs; /* the verb's flag */
	enum {
		FLAG,
		SIZE,
		LENGTH,
		TEXT,
		TENSOR
	} kind;
	size_t offset; /* in struct dm_command */
};

#define AT(member) offsetof(struct dm_command, member)

static const struct key keys[] = {
	{ "offset", DM_TAKES_RANGE, SIZE, AT(range.offset) },
	{ "length", DM_TAKES_RANGE, LENGTH, AT(range.length) },
	{ "async", DM_TAKES_ASYNC, FLAG, AT(async) },
	{ "discard", DM_TAKES_DISCARD, FLAG, AT(discard) },
	{ "size", DM_TAKES_SIZE, LENGTH, AT(size) },
	{ "bank", DM_TAKES_PLACE, TEXT, AT(placement.bank) },
	{ "port", DM_TAKES_PLACE, TEXT, AT(placement.port) },
	{ "arg", DM_TAKES_PLACE, TEXT, AT(placement.argument) },
	{ "dtype", DM_TAKES_TENSOR | DM_TAKES_FORMAT, TENSOR, AT(tensor) },
	{ "shape", DM_TAKES_TENSOR, TENSOR, AT(tensor) },
	{ "layout", DM_TAKES_TENSOR, TENSOR, AT(tensor) },
	{ "from", DM_TAKES_SOURCE | DM_TAKES_POOL, TEXT, AT(region.from) },
	{ "policy", DM_TAKES_POLICY, TEXT, AT(region.policy) },
	{ "fd", DM_TAKES_FD, TEXT, AT(region.fd) },
	{ "channels", DM_TAKES_FORMAT, TEXT, AT(region.channels) },
	{ "extent", DM_TAKES_FORMAT | DM_TAKES_TILES, TEXT, AT(region.extent) },
	{ "layers", DM_TAKES_FORMAT, TEXT, AT(region.layers) },
	{ "levels", DM_TAKES_FORMAT, TEXT, AT(region.levels) },
	{ "single-miptail", DM_TAKES_FORMAT, FLAG, AT(region.single_miptail) },
	{ "level", DM_TAKES_TILES, TEXT, AT(region.level) },
	{ "layer", DM_TAKES_TILES, TEXT, AT(region.layer) },
	{ "origin", DM_TAKES_TILES, TEXT, AT(region.origin) },
	{ "miptail", DM_TAKES_TILES, FLAG, AT(region.miptail) },
	{ "tail_offset", DM_TAKES_TILES, SIZE, AT(range.offset) },
	{ "length", DM_TAKES_TILES, LENGTH, AT(range.length) },
	{ "offset", DM_TAKES_POOL, SIZE, AT(region.pool_offset) },
};

_Static_assert(DM_COUNT(keys) <= 64, "one bit for each key");

static int parse_value(struct dm_command *command, const struct key *key, const char *value,
		       struct dm_error *error)
{
	void *member = (char *)command + key->offset;
	int result;

	if (key->kind == FLAG ? value != NULL : !value || !*value)
		return dm_fail(error, EINVAL, "%s %s", key->name,
			       key->kind == FLAG ? "takes no value"
						 : "needs a value, after = and no space");
	command->has_range |= key->needs == DM_TAKES_RANGE;
	switch (key->kind) {
	case FLAG:
		*(bool *)member = true;
		return 0;
	case TEXT:
		*(const char **)member = value;
		return 0;
	case TENSOR:
		return dm_tensor_parse(member, key->name, value, error);
	default:
		result = dm_parse_size(value, member, error);
		if (!result && key->kind == LENGTH && !*(uint64_t *)member)
			return dm_fail(error, EINVAL, "%s must not be zero", key->name);
		return result ? dm_error_prefix(error, result, "%s", key->name) : 0;
	}
}

static int fail_usage(const struct dm_command *command, const char *problem, const char *word,
		      struct dm_error *error)
{
	const struct dm_verb *verb = command->verb;

	return dm_fail(error, EINVAL, "%s '%.64s'; the syntax is: %s%s%s", problem, word,
		       verb->name, *verb->syntax ? " " : "", verb->syntax);
}

static int parse_argument(struct dm_command *command, char *word, uint64_t *seen,
			  struct dm_error *error)
{
	char *value = word;

	strsep(&value, "=");
	for (size_t i = 0; i < DM_COUNT(keys); i++) {
		if (strcasecmp(word, keys[i].name) != 0 || !(command->verb->flags & keys[i].needs))
			continue;
		if (*seen & UINT64_C(1) << i)
			return dm_fail(error, EINVAL, "%s is given twice", keys[i].name);
		*seen |= UINT64_C(1) << i;
		return parse_value(command, &keys[i], value, error);
	}
	return fail_usage(command, "unexpected", word, error);
}

static int find_verb(struct dm_command *command, const char *word, struct dm_error *error)
{
	for (const struct dm_verb *verb = dm_verbs; verb->name; verb++) {
		if (!strcasecmp(word, verb->name)) {
			command->verb = verb;
			return 0;
		}
	}
	return dm_fail(error, EINVAL, "'%.64s' is not a command; reading ctl lists them", word);
}

static int parse_words(struct dm_command *command, char *cursor, bool has_path,
		       struct dm_error *error)
{
	uint64_t seen = 0;
	char *word;
	int result = dm_next_word(&cursor, &word, error);

	if (result || !word)
		return result;
	result = find_verb(command, word, error);
	if (!result && has_path && command->verb->flags & DM_TAKES_PATH) {
		result = dm_next_word(&cursor, &command->path, error);
		if (!result && !command->path && !(command->verb->flags & DM_PATH_IS_OPTIONAL))
			return fail_usage(command, "no path after", word, error);
		if (!command->path)
			return result;
	}
	while (!result && !(result = dm_next_word(&cursor, &word, error)) && word)
		result = parse_argument(command, word, &seen, error);
	return result;
}

static int refuse_line(struct dm_command_context *context, const char *line, size_t length,
		       int result)
{
	char start[LINE_SHOWN + sizeof("...")];

	snprintf(start, sizeof(start), "%.*s...", (int)dm_min(length, LINE_SHOWN), line);
	return dm_command_report(context, start, result);
}

int dm_command_read(struct dm_command *command, const char *line, size_t length, bool has_path,
		    struct dm_error *error)
{
	const char *trimmed;
	char *words;

	*command = (struct dm_command){ .range = DM_WHOLE };
	if (length > DM_LONGEST_LINE)
		return dm_fail(error, E2BIG, "a line may have at most %s",
			       DM_HUMAN(DM_LONGEST_LINE));
	if (memchr(line, '\0', length))
		return dm_fail(error, EINVAL, "the line has a NUL byte; commands are UTF-8 text");
	command->text = calloc(2, length + 1);
	if (!command->text)
		return -ENOMEM;
	words = memcpy(command->text + length + 1, line, length);
	trimmed = dm_trim(memcpy(command->text, line, length));
	/* The words keep their trailing space, which a backslash may have quoted. */
	words += trimmed - command->text;
	memmove(command->text, trimmed, strlen(trimmed) + 1);
	return parse_words(command, words, has_path, error);
}

int dm_command_parse(struct dm_command *command, struct dm_command_context *context,
		     const char *line, size_t length)
{
	int result;

	context->error.text[0] = '\0';
	result = dm_command_read(command, line, length, !context->names_target, &context->error);
	if (!result)
		return 0;
	return command->text ? dm_command_report(context, command->text, result)
			     : refuse_line(context, line, length, result);
}

void dm_command_free(struct dm_command *command)
{
	free(DM_TAKE(command->text));
}
