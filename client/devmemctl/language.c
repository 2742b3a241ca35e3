#include "language.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define KEY_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-"

bool verb_is_offered(const struct dm_verb *verb)
{
	return verb->kind != DM_VERB_MARK;
}

bool verb_uses(const struct dm_verb *verb, unsigned term)
{
	for (const unsigned *argument = verb->arguments; *argument; argument++) {
		unsigned id = DM_ARGUMENT_ID(*argument);

		if (id < DM_KEYS_END && dm_keys[id].choices[0])
			id = dm_keys[id].term;
		if (id == term && !(*argument & DM_NOT_IN_HELP))
			return true;
	}
	return false;
}

static void add_key(const struct dm_key *key, struct strings *arguments)
{
	DM_AUTO_FREE char *word = formatted("%s%s", key->name, key->type == DM_NO_VALUE ? "" : "=");

	if (!strings_have(arguments, word))
		strings_add(arguments, word);
}

void verb_arguments(const struct dm_verb *verb, struct strings *arguments)
{
	for (const unsigned *argument = verb->arguments; *argument; argument++)
		if (DM_ARGUMENT_ID(*argument) < DM_KEYS_END && !(*argument & DM_NOT_IN_HELP))
			add_key(&dm_keys[DM_ARGUMENT_ID(*argument)], arguments);
	for (const struct dm_key *key = dm_keys; key < dm_keys + DM_KEYS_END; key++)
		if (verb_uses(verb, key->term))
			add_key(key, arguments);
}

void verb_choices(const struct dm_verb *verb, struct strings *choices)
{
	for (const struct dm_key *key = dm_keys; key < dm_keys + DM_KEYS_END; key++) {
		for (size_t i = 0; key->choices[i] && verb_uses(verb, key->term); i++) {
			DM_AUTO_FREE char *word = formatted("%s=%s", key->name, key->choices[i]);

			strings_add(choices, word);
		}
	}
}

static bool is_among(const char *word, const struct strings *arguments)
{
	size_t length = strcspn(word, "=");

	for (size_t i = 0; i < arguments->count; i++)
		if (!strncasecmp(word, arguments->items[i], length + 1))
			return true;
	return false;
}

static bool exists(const char *path)
{
	struct stat status;

	return !lstat(path, &status);
}

/* A descriptor that is closed now would soon be one of our own. */
static int check_descriptor(const char *value, struct dm_error *error)
{
	uint64_t fd;

	if (dm_parse_number(value, 10, INT_MAX, &fd, NULL) || fcntl((int)fd, F_GETFD) >= 0)
		return 0;
	return dm_fail(error, EBADF, "descriptor %s is not open; add %s<>FILE to the command",
		       value, value);
}

static int add_argument(struct verb_args *args, const char *word, struct dm_error *error)
{
	unsigned key = dm_verb_find_key(args->verb, word);
	const char *value = strchr(word, '=');

	if (key == DM_KEY_FROM && value) {
		if (args->source)
			return dm_fail(error, EINVAL, "from is given twice");
		args->source = must(strdup(value + 1));
		return *args->source ? 0 : dm_fail(error, EINVAL, "from= needs a path");
	}
	args->discards |= key == DM_KEY_DISCARD && !value;
	fputc(' ', args->arguments.out);
	dm_print_quoted(args->arguments.out, word);
	return key == DM_KEY_FD && value ? check_descriptor(value + 1, error) : 0;
}

static int refuse_argument(const struct verb_args *args, const char *word,
			   const struct strings *own, struct dm_error *error)
{
	const char *start = word + strspn(word, "-");
	DM_AUTO_FREE char *key = must(strndup(start, strcspn(start, "=") + 1));
	const char *meant = nearest(key, own);
	const struct dm_verb *verb = args->verb;
	struct dm_syntax syntax = dm_verb_syntax(verb);

	if (meant)
		return dm_fail(error, EINVAL, "%s takes no '%.64s'; did you mean %s?", verb->name,
			       word, meant);
	return dm_fail(error, EINVAL, "%s takes no '%.64s'; the syntax is: %s %s", verb->name, word,
		       verb->name, *syntax.text ? syntax.text : "[PATH]");
}

/* A word is never guessed at: `unmap *` must not discard because a file has that name, and a
 * mistyped offset= must not make it discard the whole file. `own` has the arguments of this verb,
 * and `all` those of every verb. */
static int add_word(struct verb_args *args, const char *word, const struct strings *own,
		    const struct strings *all, struct dm_error *error)
{
	const char *bare = after(word, "--") ?: word;
	bool is_own = is_among(bare, own);
	bool has_key = *word != '=' && word[strspn(word, KEY_LETTERS)] == '=';
	bool dashed = *word == '-' && word[1];
	DM_AUTO_FREE char *as_key = formatted("%s=", word);
	bool doubtful = has_key || is_among(word, all) || is_among(as_key, own);

	if (is_own && exists(word))
		return dm_fail(error, EINVAL,
			       "'%.64s' is both a file and an argument; write ./%.64s or %s%.64s",
			       word, word, dashed ? "" : "--", bare);
	if (is_own)
		return add_argument(args, bare, error);
	if (dashed || (doubtful && !exists(word))) {
		/* The daemon takes some keys that a syntax leaves out, and is the judge of them. */
		if (has_key && is_among(bare, all))
			return add_argument(args, bare, error);
		return refuse_argument(args, word, own, error);
	}
	strings_add(&args->paths, word);
	return 0;
}

static int check_paths(const struct verb_args *args, struct dm_error *error)
{
	const struct dm_verb *verb = args->verb;

	if (!args->paths.count && !(verb->flags & (DM_TAKES_NO_PATH | DM_ON_JOBS)))
		return dm_fail(error, EINVAL, "%s needs a path; the syntax is: %s %s", verb->name,
			       verb->name, dm_verb_syntax(verb).text);
	for (size_t i = 0; i < args->paths.count; i++) {
		const char *path = args->paths.items[i];

		/* A word that names no file may be a range that has lost its key. */
		if (args->discards && !exists(path))
			return dm_fail(error, ENOENT,
				       "there is no file '%.300s', so nothing is discarded", path);
		if (dm_verb_is_batchable(verb) && *path && path[strlen(path) - 1] == '/')
			return dm_fail(error, EINVAL, "'%.300s' must end in the name of a file",
				       path);
	}
	return 0;
}

int args_parse(struct verb_args *args, const struct dm_verb *verb, const struct words *words,
	       struct dm_error *error)
{
	AUTO_STRINGS struct strings own = { 0 };
	AUTO_STRINGS struct strings all = { 0 };
	int result = 0;

	*args = (struct verb_args){ .verb = verb };
	page_open(&args->arguments);
	verb_arguments(verb, &own);
	for (const struct dm_verb *other = dm_verbs; other->name; other++)
		verb_arguments(other, &all);
	for (size_t i = 0; i < words->open && !result; i++)
		result = add_word(args, words->list.items[i], &own, &all, error);
	for (size_t i = words->open; i < words->list.count; i++)
		strings_add(&args->paths, words->list.items[i]);
	return result ?: check_paths(args, error);
}

void args_free(struct verb_args *args)
{
	strings_free(&args->paths);
	free(args->source);
	page_free(&args->arguments);
}
