#include "options.h"

#include "language.h"

#define SHORTEST_INTERVAL 0.05
#define LONGEST_INTERVAL 86400

struct options options = { .interval_ms = 1000 };

static int set_count(const char *value)
{
	options.only_for_top = "--count";
	if (dm_parse_number(value, 10, INT64_MAX, &options.count, NULL) || !options.count)
		return complain(EXIT_USAGE, -EINVAL, "--count takes a number above 0, not '%s'",
				value);
	return 0;
}

static int set_interval(const char *value)
{
	char *end;
	double seconds = strtod(value, &end);

	options.only_for_top = "--interval";
	if (*end || !(seconds >= SHORTEST_INTERVAL && seconds <= LONGEST_INTERVAL))
		return complain(EXIT_USAGE, -EINVAL,
				"--interval takes seconds from %g to %d, not '%s'",
				SHORTEST_INTERVAL, LONGEST_INTERVAL, value);
	options.interval_ms = (unsigned)(seconds * 1000);
	return 0;
}

static int set_color(const char *value)
{
	static const char *const names[] = {
		[COLOR_AUTO] = "auto", [COLOR_ALWAYS] = "always", [COLOR_NEVER] = "never"
	};

	for (size_t i = 0; i < DM_COUNT(names); i++) {
		if (!strcasecmp(value, names[i])) {
			options.color = i;
			return 0;
		}
	}
	return complain(EXIT_USAGE, -EINVAL, "--color takes auto, always or never, not '%s'",
			value);
}

const struct known_option known_options[] = {
	{ "--json", NULL, "print JSON, one document a line", .flag = &options.json },
	{ "--quiet", "-q", "show no progress", .flag = &options.quiet },
	{ "--color", NULL, "auto, always or never", .value = "WHEN", .set = set_color },
	{ "--count", "-n", "top: stop after N frames", .value = "N", .set = set_count },
	{ "--interval", "-d", "top: time between frames (1)", .value = "SECONDS",
	  .set = set_interval },
	{ "--help", "-h", "show this, or the syntax of a command", .flag = &options.help },
	{ "--version", "-V", "show the version", .flag = &options.version },
	{ "--complete", .flag = &options.complete },
	{ 0 },
};

/* The option that `word` is, or NULL. `*value` is NULL unless the word has that too. */
static const struct known_option *find_option(const char *word, const char **value)
{
	for (const struct known_option *option = known_options; option->name; option++) {
		const char *attached = option->letter ? after(word, option->letter) : NULL;
		const char *rest = after(word, option->name);

		*value = NULL;
		if ((attached && !*attached) || (rest && !*rest))
			return option;
		*value = rest && *rest == '=' ? rest + 1 : attached;
		if (*value && option->set)
			return option;
	}
	return NULL;
}

static void take_word(const char *word, bool open, struct invocation *invocation)
{
	if (!invocation->name) {
		invocation->name = word;
		return;
	}
	strings_add(&invocation->words.list, word);
	invocation->words.open += open;
}

/* Moves `*cursor` on if it takes the next word too. */
static int take_argument(char ***cursor, struct invocation *invocation)
{
	const char *word = **cursor;
	const char *value;
	const struct known_option *option = find_option(word, &value);

	if (option && option->flag) {
		*option->flag = true;
		return 0;
	}
	if (option && !value && !(*cursor)[1])
		return complain(EXIT_USAGE, -EINVAL, "%s needs a value", word);
	if (option)
		return option->set(value ?: *++*cursor);
	/* A verb's own arguments may have dashes too. */
	if (*word == '-' && word[1] && !(invocation->name && dm_verb_find(invocation->name)))
		return complain(EXIT_USAGE, -EINVAL, "unknown option %s; see devmemctl --help",
				word);
	take_word(word, true, invocation);
	return 0;
}

int options_parse(char **arguments, struct invocation *invocation)
{
	char **cursor;

	/* First, so that a mistake earlier on the line is answered in JSON too. */
	for (cursor = arguments; *cursor && strcmp(*cursor, "--") != 0; cursor++)
		options.json |= !strcmp(*cursor, "--json");
	for (cursor = arguments; *cursor && strcmp(*cursor, "--") != 0; cursor++) {
		int status = take_argument(&cursor, invocation);

		if (status)
			return status;
	}
	while (*cursor && *++cursor)
		take_word(*cursor, false, invocation);
	return 0;
}
