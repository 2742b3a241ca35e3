#include "language.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define KEY_LETTERS LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ_-"

#define RUN(name, syntax, summary, flags, function) { name, syntax, summary, flags, false },
#define MAKE(name, syntax, summary, flags, function) { name, syntax, summary, flags, true },
#define TERM(name, text) { name, text },

const struct verb verbs[] = { DM_VERBS(RUN, MAKE, RUN){ 0 } };
const struct term terms[] = { DM_TERMS(TERM){ 0 } };

const struct verb *find_verb(const char *name)
{
	for (const struct verb *verb = verbs; verb->name; verb++)
		if (!strcasecmp(name, verb->name))
			return verb;
	return NULL;
}

bool verb_is_offered(const struct verb *verb)
{
	return !(verb->flags & (DM_BEGINS_BATCH | DM_ENDS_BATCH));
}

bool verb_uses(const struct verb *verb, const struct term *term)
{
	while (!*term->name)
		term--;
	return strstr(verb->syntax, term->name);
}

/* Adds the words in small letters, up to any remark on units, each with `prefix` before it. */
static void add_words(const char *prefix, const char *syntax, struct strings *words)
{
	const char *remark = strstr(syntax, ", in ");
	DM_AUTO_FREE char *copy = must(strndup(syntax, remark ? remark - syntax : INT_MAX));

	for (char *rest = copy; rest;) {
		char *word = strsep(&rest, " ");
		DM_AUTO_FREE char *whole = NULL;
		size_t length;

		word += *word == '[';
		length = strspn(word, LOWER "_-");
		word[length + (word[length] == '=')] = '\0';
		whole = formatted("%s%s", prefix, word);
		if (length && strcmp(word, "or") != 0 && !strings_have(words, whole))
			strings_add(words, whole);
	}
}

/* The key whose value the term describes, or NULL if it stands for arguments. The caller frees. */
static char *key_of(const struct verb *verb, const struct term *term)
{
	const char *use = *term->name ? strstr(verb->syntax, term->name) : NULL;
	const char *key = use;

	if (!use || use == verb->syntax || use[-1] != '=')
		return NULL;
	while (key > verb->syntax && !strchr(" [", key[-1]))
		key--;
	return must(strndup(key, use - key));
}

void verb_arguments(const struct verb *verb, struct strings *arguments)
{
	add_words("", verb->syntax, arguments);
	for (const struct term *term = terms; term->name; term++) {
		DM_AUTO_FREE char *key = key_of(verb, term);

		if (!key && verb_uses(verb, term))
			add_words("", term->text, arguments);
	}
}

void verb_choices(const struct verb *verb, struct strings *choices)
{
	for (const struct term *term = terms; term->name; term++) {
		DM_AUTO_FREE char *key = key_of(verb, term);

		if (key)
			add_words(key, term->text, choices);
	}
}

void print_quoted(FILE *out, const char *text)
{
	if (*text && !text[strspn(text, KEY_LETTERS "0123456789=.,/%")]) {
		fputs(text, out);
		return;
	}
	fputc('\'', out);
	for (; *text; text++) {
		if (*text == '\'')
			fputs("'\\'", out);
		fputc(*text, out);
	}
	fputc('\'', out);
}

/* The arguments of this verb, and of all verbs. */
struct vocabulary {
	struct strings own, all;
};

static void vocabulary_free(struct vocabulary *vocabulary)
{
	strings_free(&vocabulary->own);
	strings_free(&vocabulary->all);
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
	bool has_source = args->verb->flags & (DM_TAKES_SOURCE | DM_TAKES_POOL);

	if (has_source && !strncasecmp(word, "from=", strlen("from="))) {
		if (args->source)
			return dm_fail(error, EINVAL, "from is given twice");
		args->source = must(strdup(word + strlen("from=")));
		return *args->source ? 0 : dm_fail(error, EINVAL, "from= needs a path");
	}
	args->discards |= !strcasecmp(word, "discard");
	fputc(' ', args->arguments.out);
	print_quoted(args->arguments.out, word);
	if (args->verb->flags & DM_TAKES_FD && !strncasecmp(word, "fd=", strlen("fd=")))
		return check_descriptor(word + strlen("fd="), error);
	return 0;
}

static int refuse_argument(const struct verb_args *args, const char *word,
			   const struct vocabulary *vocabulary, struct dm_error *error)
{
	const char *start = word + strspn(word, "-");
	DM_AUTO_FREE char *key = must(strndup(start, strcspn(start, "=") + 1));
	const char *meant = nearest(key, &vocabulary->own);
	const struct verb *verb = args->verb;

	if (meant)
		return dm_fail(error, EINVAL, "%s takes no '%.64s'; did you mean %s?", verb->name,
			       word, meant);
	return dm_fail(error, EINVAL, "%s takes no '%.64s'; the syntax is: %s %s", verb->name, word,
		       verb->name, *verb->syntax ? verb->syntax : "[PATH]");
}

/* A word is never guessed at: `unmap *` must not discard because a file has that name, and a
 * mistyped offset= must not make it discard the whole file. */
static int add_word(struct verb_args *args, const char *word, const struct vocabulary *vocabulary,
		    struct dm_error *error)
{
	const char *bare = after(word, "--") ?: word;
	bool is_own = is_among(bare, &vocabulary->own);
	bool has_key = *word != '=' && word[strspn(word, KEY_LETTERS)] == '=';
	bool dashed = *word == '-' && word[1];
	DM_AUTO_FREE char *as_key = formatted("%s=", word);
	bool doubtful =
		has_key || is_among(word, &vocabulary->all) || is_among(as_key, &vocabulary->own);

	if (is_own && exists(word))
		return dm_fail(error, EINVAL,
			       "'%.64s' is both a file and an argument; write ./%.64s or %s%.64s",
			       word, word, dashed ? "" : "--", bare);
	if (is_own)
		return add_argument(args, bare, error);
	if (dashed || (doubtful && !exists(word))) {
		/* The daemon takes some keys that a syntax leaves out, and is the judge of them. */
		if (has_key && is_among(bare, &vocabulary->all))
			return add_argument(args, bare, error);
		return refuse_argument(args, word, vocabulary, error);
	}
	strings_add(&args->paths, word);
	return 0;
}

static int check_paths(const struct verb_args *args, struct dm_error *error)
{
	const struct verb *verb = args->verb;

	if (!args->paths.count &&
	    (verb->flags & (DM_TAKES_PATH | DM_PATH_IS_OPTIONAL)) == DM_TAKES_PATH)
		return dm_fail(error, EINVAL, "%s needs a path; the syntax is: %s %s", verb->name,
			       verb->name, verb->syntax);
	for (size_t i = 0; i < args->paths.count; i++) {
		const char *path = args->paths.items[i];

		/* A word that names no file may be a range that has lost its key. */
		if (args->discards && !exists(path))
			return dm_fail(error, ENOENT,
				       "there is no file '%.300s', so nothing is discarded", path);
		if (verb->makes && *path && path[strlen(path) - 1] == '/')
			return dm_fail(error, EINVAL, "'%.300s' must end in the name of a file",
				       path);
	}
	return 0;
}

int args_parse(struct verb_args *args, const struct verb *verb, const struct words *words,
	       struct dm_error *error)
{
	DM_CLEANUP(vocabulary_free) struct vocabulary vocabulary = { 0 };
	int result = 0;

	*args = (struct verb_args){ .verb = verb };
	page_open(&args->arguments);
	verb_arguments(verb, &vocabulary.own);
	for (const struct verb *other = verbs; other->name; other++)
		verb_arguments(other, &vocabulary.all);
	for (size_t i = 0; i < words->open && !result; i++)
		result = add_word(args, words->list.items[i], &vocabulary, error);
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
