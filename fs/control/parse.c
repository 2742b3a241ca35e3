/* Reading one command. */
#include "command.h"

/* Enough of an overlong line to know it by. */
#define LINE_SHOWN 80

#define MEMBER(id, member, ...) [DM_KEY_##id] = offsetof(struct dm_command, member),

static const size_t members[] = { DM_KEYS(MEMBER) };

_Static_assert(DM_KEYS_END <= 64, "one bit for each key");

static int parse_value(struct dm_command *command, unsigned id, const char *value,
		       struct dm_error *error)
{
	const struct dm_key *key = &dm_keys[id];
	void *member = (char *)command + members[id];
	int result;

	if (key->type == DM_NO_VALUE ? value != NULL : !value || !*value)
		return dm_fail(error, EINVAL, "%s %s", key->name,
			       key->type == DM_NO_VALUE ? "takes no value"
							: "needs a value, after = and no space");
	command->has_range |= key->term == DM_TERM_RANGE;
	switch (key->type) {
	case DM_NO_VALUE:
		*(bool *)member = true;
		return 0;
	case DM_TEXT_VALUE:
		*(const char **)member = value;
		return 0;
	case DM_TENSOR_VALUE:
		return dm_tensor_parse(member, key->name, value, error);
	default:
		result = dm_parse_size(value, member, error);
		if (!result && key->type == DM_LENGTH_VALUE && !*(uint64_t *)member)
			return dm_fail(error, EINVAL, "%s must not be zero", key->name);
		return result ? dm_error_prefix(error, result, "%s", key->name) : 0;
	}
}

static int fail_usage(const struct dm_command *command, const char *problem, const char *word,
		      struct dm_error *error)
{
	struct dm_syntax syntax = dm_verb_syntax(command->verb);

	return dm_fail(error, EINVAL, "%s '%.64s'; the syntax is: %s%s%s", problem, word,
		       command->verb->name, *syntax.text ? " " : "", syntax.text);
}

static int parse_argument(struct dm_command *command, char *word, uint64_t *seen,
			  struct dm_error *error)
{
	unsigned id = dm_verb_find_key(command->verb, word);
	char *value = word;

	strsep(&value, "=");
	if (!id)
		return fail_usage(command, "unexpected", word, error);
	if (*seen & UINT64_C(1) << id)
		return dm_fail(error, EINVAL, "%s is given twice", dm_keys[id].name);
	*seen |= UINT64_C(1) << id;
	return parse_value(command, id, value, error);
}

static int parse_words(struct dm_command *command, char *cursor, bool has_path,
		       struct dm_error *error)
{
	uint64_t seen = 0;
	char *word;
	int result = dm_next_word(&cursor, &word, error);

	if (result || !word)
		return result;
	command->verb = dm_verb_find(word);
	if (!command->verb)
		return dm_fail(error, EINVAL, "'%.64s' is not a command; reading ctl lists them",
			       word);
	if (has_path && !(command->verb->flags & DM_TAKES_NO_PATH)) {
		result = dm_next_word(&cursor, &command->path, error);
		if (!result && !command->path && !(command->verb->flags & DM_ON_JOBS))
			return fail_usage(command, "no path after", word, error);
		if (!command->path)
			return result;
	}
	while (!result && !(result = dm_next_word(&cursor, &word, error)) && word)
		result = parse_argument(command, word, &seen, error);
	return result;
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
	return dm_command_report(
		context, command->text ?: DM_TEXT("%.*s...", (int)dm_min(length, LINE_SHOWN), line),
		result);
}

void dm_command_free(struct dm_command *command)
{
	free(DM_TAKE(command->text));
}
