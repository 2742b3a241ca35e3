/* Help and completion, from the tables of commands and verbs. */
#include "json.h"
#include "language.h"
#include "terminal.h"

#define NAME_WIDTH 12
#define OPTION_WIDTH 24

static void add_names(struct strings *names)
{
	for (const struct dm_verb *verb = dm_verbs; verb->name; verb++)
		if (verb_is_offered(verb))
			strings_add(names, verb->name);
	for (const struct command *command = commands; command->name; command++)
		strings_add(names, command->name);
}

int refuse_command(const char *name)
{
	AUTO_STRINGS struct strings names = { 0 };
	const char *meant;

	add_names(&names);
	meant = nearest(name, &names);
	if (meant)
		return complain(EXIT_USAGE, -EINVAL, "'%.64s' is not a command; did you mean %s?",
				name, meant);
	return complain(EXIT_USAGE, -EINVAL, "'%.64s' is not a command; see devmemctl --help",
			name);
}

/* The daemon's syntax, but for any number of paths. The caller frees it. */
static char *syntax_of(const struct dm_verb *verb)
{
	struct dm_syntax syntax = dm_verb_syntax(verb);

	if (verb->flags & (DM_TAKES_NO_PATH | DM_ON_JOBS))
		return formatted("[PATH...]");
	return formatted("PATH...%s", strchrnul(syntax.text, ' '));
}

static void print_heading(const char *text)
{
	printf("\n%s%s%s\n", STYLE(BOLD), text, STYLE(PLAIN));
}

static void print_item(const char *name, unsigned width, const char *text)
{
	int used = printf("  %-*s", (int)width, name);

	print_wrapped(stdout, text, (unsigned)used);
}

static void print_usage(const char *name, const char *syntax)
{
	DM_AUTO_FREE char *line = formatted("devmemctl %s %s", name, syntax);

	print_wrapped(stdout, line, (unsigned)printf("Usage: "));
}

static void print_option(const struct known_option *option)
{
	DM_AUTO_FREE char *name =
		formatted("%s%s%s%s%s", option->letter ?: "  ", option->letter ? ", " : "  ",
			  option->name, option->value ? "=" : "", option->value ?: "");

	print_item(name, OPTION_WIDTH, option->summary);
}

static void print_overview(void)
{
	print_usage("VERB", "PATH... [KEY=VALUE | FLAG]...");
	putchar('\n');
	print_wrapped(stdout, "Controls and shows what is in the memory of a devmemfs mount.", 0);
	print_heading("Verbs");
	for (const struct dm_verb *verb = dm_verbs; verb->name; verb++)
		if (verb_is_offered(verb))
			print_item(verb->name, NAME_WIDTH, verb->summary);
	print_heading("Other commands");
	for (const struct command *command = commands; command->name; command++)
		print_item(command->name, NAME_WIDTH, command->summary);
	print_heading("Options");
	for (const struct known_option *option = known_options; option->name; option++)
		if (option->summary)
			print_option(option);
	print_heading("Examples");
	print_item("", 0, "devmemctl pin /mnt/devmem/cuda0/buffers/llama");
	print_item("", 0, "devmemctl prefetch data.bin offset=1G length=512M async");
	print_item("", 0, "devmemctl status .");
}

static void print_verb(const struct dm_verb *verb)
{
	DM_AUTO_FREE char *syntax = syntax_of(verb);
	bool first = true;

	print_usage(verb->name, syntax);
	putchar('\n');
	print_item("", 0, verb->summary);
	for (unsigned id = DM_KEYS_END + 1; id < DM_TERMS_END; id++) {
		const struct dm_term *term = &dm_terms[id];

		if (!verb_uses(verb, id))
			continue;
		fputs(first ? "\n" : "", stdout);
		for (size_t i = 0; i < DM_COUNT(term->help) && term->help[i]; i++)
			print_item(i ? "" : term->name, NAME_WIDTH - 4, term->help[i]);
		first = false;
	}
}

static void print_json_item(const char *name, const char *syntax, const char *summary,
			    const struct strings *arguments)
{
	json_open(NULL, '{');
	json_string("name", name);
	json_string("syntax", syntax);
	json_string("summary", summary);
	json_open("arguments", '[');
	for (size_t i = 0; i < arguments->count; i++)
		json_string(NULL, arguments->items[i]);
	json_close(']');
	json_close('}');
}

/* All of them if `name` is NULL. */
static void print_json(const char *name)
{
	json_open(NULL, '{');
	json_open("commands", '[');
	for (const struct dm_verb *verb = dm_verbs; verb->name; verb++) {
		AUTO_STRINGS struct strings arguments = { 0 };
		DM_AUTO_FREE char *syntax = syntax_of(verb);

		verb_arguments(verb, &arguments);
		if (verb_is_offered(verb) && !strcasecmp(name ?: verb->name, verb->name))
			print_json_item(verb->name, syntax, verb->summary, &arguments);
	}
	for (const struct command *command = commands; command->name; command++)
		if (!strcasecmp(name ?: command->name, command->name))
			print_json_item(command->name, command->syntax, command->summary,
					&(struct strings){ 0 });
	json_close(']');
	json_close('}');
}

int run_help(const struct words *words)
{
	const char *name = words->list.count ? words->list.items[0] : NULL;
	const struct dm_verb *verb = name ? dm_verb_find(name) : NULL;
	const struct command *command = commands;

	if (verb && !verb_is_offered(verb)) {
		name = "batch";
		verb = NULL;
	}
	while (name && command->name && strcasecmp(name, command->name) != 0)
		command++;
	if (!verb && !command->name)
		return refuse_command(name);
	if (options.json) {
		print_json(name);
	} else if (verb) {
		print_verb(verb);
	} else if (name) {
		print_usage(command->name, command->syntax);
		putchar('\n');
		print_item("", 0, command->summary);
	} else {
		print_overview();
	}
	return 0;
}

int print_completions(const struct words *words)
{
	const struct dm_verb *verb = words->list.count ? dm_verb_find(words->list.items[0]) : NULL;
	AUTO_STRINGS struct strings candidates = { 0 };

	if (!words->list.count)
		add_names(&candidates);
	if (verb) {
		verb_arguments(verb, &candidates);
		verb_choices(verb, &candidates);
	}
	for (size_t i = 0; i < candidates.count; i++)
		puts(candidates.items[i]);
	for (const struct known_option *option = known_options; option->name; option++)
		if (option->summary)
			printf("%s%s\n", option->name, option->value ? "=" : "");
	return 0;
}
