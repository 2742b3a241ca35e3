/* Options, and choosing the command. */
#include "cli.h"
#include "interrupt.h"
#include "json.h"
#include "language.h"
#include "terminal.h"

#include <locale.h>
#include <stdarg.h>

#define SHORTEST_INTERVAL 0.05
#define LONGEST_INTERVAL 86400

struct options options = { .interval_ms = 1000 };

const struct command commands[] = {
	{ "status", "[PATH...]", "draw what is resident, pinned and dirty", run_status },
	{ "top", "[PATH...]", "follow that live, with rates", run_top },
	{ "doctor", "[PATH...]", "say what limits devmemfs here, and what would help", run_doctor },
	{ "metrics", "[PATH...]", "print the counters for Prometheus", run_metrics },
	{ "batch", "[FILE]", "run lines that all take effect, or none", run_batch },
	{ "help", "[COMMAND]", "list the commands, or show the syntax of one", run_help },
	{ 0 },
};

struct invocation {
	const char *name;
	struct words words;
	enum color_choice color;
	bool help, version, complete;
	const char *only_for_top;
};

int complain(int status, int result, const char *format, ...)
{
	char sentence[8192];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(sentence, sizeof(sentence), format, arguments);
	va_end(arguments);
	if (options.json) {
		json_open(NULL, '{');
		json_outcome(result, sentence);
		json_close('}');
	} else {
		fflush(stdout);
		fprintf(stderr, "devmemctl: %s\n", SHOWN(sentence));
	}
	return status;
}

const char *explain_errno(int result)
{
	if (result == -ENOTTY)
		return "it is not on a devmemfs mount";
	if (result == -ENODATA)
		return "it is not a buffer, a region or a directory";
	if (result == -ENODEV)
		return "only part of its device is mounted here, without the control files";
	if (result == -ENOTCONN || result == -ECONNABORTED)
		return "the daemon has gone; mount it again, or unmount it";
	return strerror(-result);
}

static int set_count(const char *value, struct invocation *invocation)
{
	invocation->only_for_top = "--count";
	if (dm_parse_number(value, 10, INT64_MAX, &options.count, NULL) || !options.count)
		return complain(EXIT_USAGE, -EINVAL, "--count takes a number above 0, not '%s'",
				value);
	return 0;
}

static int set_interval(const char *value, struct invocation *invocation)
{
	char *end;
	double seconds = strtod(value, &end);

	invocation->only_for_top = "--interval";
	if (*end || !(seconds >= SHORTEST_INTERVAL && seconds <= LONGEST_INTERVAL))
		return complain(EXIT_USAGE, -EINVAL,
				"--interval takes seconds from %g to %d, not '%s'",
				SHORTEST_INTERVAL, LONGEST_INTERVAL, value);
	options.interval_ms = (unsigned)(seconds * 1000);
	return 0;
}

static int set_color(const char *value, struct invocation *invocation)
{
	static const char *const names[] = {
		[COLOR_AUTO] = "auto", [COLOR_ALWAYS] = "always", [COLOR_NEVER] = "never"
	};

	for (size_t i = 0; i < DM_COUNT(names); i++) {
		if (!strcasecmp(value, names[i])) {
			invocation->color = i;
			return 0;
		}
	}
	return complain(EXIT_USAGE, -EINVAL, "--color takes auto, always or never, not '%s'",
			value);
}

static const struct {
	const char *name, *letter;
	int (*set)(const char *value, struct invocation *invocation);
} settings[] = {
	{ "--count", "-n", set_count },
	{ "--interval", "-d", set_interval },
	{ "--color", NULL, set_color },
};

/* Returns -1 if the word at `*cursor` is no option with a value, and otherwise an exit status. */
static int take_setting(char ***cursor, struct invocation *invocation)
{
	const char *word = **cursor;

	for (size_t i = 0; i < DM_COUNT(settings); i++) {
		const char *attached = settings[i].letter ? after(word, settings[i].letter) : NULL;
		const char *rest = after(word, settings[i].name);

		if (attached && *attached)
			return settings[i].set(attached, invocation);
		if (rest && *rest == '=')
			return settings[i].set(rest + 1, invocation);
		if (!attached && (!rest || *rest))
			continue;
		if (!(*cursor)[1])
			return complain(EXIT_USAGE, -EINVAL, "%s needs a value", word);
		return settings[i].set(*++*cursor, invocation);
	}
	return -1;
}

static bool take_switch(const char *word, struct invocation *invocation)
{
	const struct {
		const char *name, *letter;
		bool *value;
	} switches[] = {
		{ "--json", "--json", &options.json },
		{ "--quiet", "-q", &options.quiet },
		{ "--help", "-h", &invocation->help },
		{ "--version", "-V", &invocation->version },
		{ "--complete", "--complete", &invocation->complete },
	};

	for (size_t i = 0; i < DM_COUNT(switches); i++) {
		if (!strcmp(word, switches[i].name) || !strcmp(word, switches[i].letter)) {
			*switches[i].value = true;
			return true;
		}
	}
	return false;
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

static int parse(char **cursor, struct invocation *invocation)
{
	for (; *cursor && strcmp(*cursor, "--") != 0; cursor++) {
		bool dashed = **cursor == '-' && (*cursor)[1];
		int status;

		if (take_switch(*cursor, invocation))
			continue;
		status = take_setting(&cursor, invocation);
		if (status > 0)
			return status;
		if (!status)
			continue;
		/* A verb's own arguments may have dashes too. */
		if (dashed && !(invocation->name && find_verb(invocation->name)))
			return complain(EXIT_USAGE, -EINVAL,
					"unknown option %s; see devmemctl --help", *cursor);
		take_word(*cursor, true, invocation);
	}
	while (*cursor && *++cursor)
		take_word(*cursor, false, invocation);
	return 0;
}

static int print_version(void)
{
	if (!options.json) {
		puts("devmemctl " DM_VERSION);
		return 0;
	}
	json_open(NULL, '{');
	json_string("version", DM_VERSION);
	json_string("library", devmemfs_version());
	json_close('}');
	return 0;
}

static int dispatch(const struct invocation *invocation)
{
	const char *name = invocation->name;
	const struct words topic = { { (char **)&name, name != NULL }, 0 };

	if (invocation->version)
		return print_version();
	if (invocation->complete)
		return print_completions(&topic);
	if (invocation->help)
		return run_help(&topic);
	if (!name)
		return complain(EXIT_USAGE, -EINVAL,
				"no command; try devmemctl status, or devmemctl --help");
	if (invocation->only_for_top && strcasecmp(name, "top") != 0)
		return complain(EXIT_USAGE, -EINVAL, "%s is for top", invocation->only_for_top);
	for (const struct command *command = commands; command->name; command++)
		if (!strcasecmp(name, command->name))
			return command->run(&invocation->words);
	return find_verb(name) ? run_verb(find_verb(name), &invocation->words)
			       : refuse_command(name);
}

int main(int count, char **words)
{
	struct invocation invocation = { 0 };
	int status;

	/* Numbers and system messages stay as scripts expect them. */
	setlocale(LC_CTYPE, "");
	terminal_init(COLOR_AUTO);
	/* First, so that a mistake earlier on the line is answered in JSON too. */
	for (int i = 1; i < count && strcmp(words[i], "--") != 0; i++)
		options.json |= !strcmp(words[i], "--json");
	status = parse(words + (count > 0), &invocation);
	terminal_init(invocation.color);
	status = status ?: dispatch(&invocation);
	strings_free(&invocation.words.list);
	if (fflush(stdout) || ferror(stdout)) {
		fputs("devmemctl: cannot write to standard output\n", stderr);
		status = EXIT_FAILURE;
	}
	interrupt_finish();
	return status;
}
