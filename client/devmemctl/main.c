/* Choosing the command, and complaining. */
#include "cli.h"
#include "interrupt.h"
#include "json.h"
#include "language.h"
#include "terminal.h"

#include <locale.h>
#include <stdarg.h>

const struct command commands[] = {
	{ "status", "[PATH...]", "draw what is resident, pinned and dirty", run_status },
	{ "top", "[PATH...]", "follow that live, with rates", run_top },
	{ "doctor", "[PATH...]", "say what limits devmemfs here, and what would help", run_doctor },
	{ "metrics", "[PATH...]", "print the counters for Prometheus", run_metrics },
	{ "batch", "[FILE]", "run lines that all take effect, or none", run_batch },
	{ "help", "[COMMAND]", "list the commands, or show the syntax of one", run_help },
	{ 0 },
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
		fprintf(stderr, "devmemctl: %s\n", shown(sentence));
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

	if (options.version)
		return print_version();
	if (options.complete)
		return print_completions(&topic);
	if (options.help)
		return run_help(&topic);
	if (!name)
		return complain(EXIT_USAGE, -EINVAL,
				"no command; try devmemctl status, or devmemctl --help");
	if (options.only_for_top && strcasecmp(name, "top") != 0)
		return complain(EXIT_USAGE, -EINVAL, "%s is for top", options.only_for_top);
	for (const struct command *command = commands; command->name; command++)
		if (!strcasecmp(name, command->name))
			return command->run(&invocation->words);
	return dm_verb_find(name) ? run_verb(dm_verb_find(name), &invocation->words)
				  : refuse_command(name);
}

int main(int count, char **words)
{
	struct invocation invocation = { 0 };
	int status;

	/* Numbers and system messages stay as scripts expect them. */
	setlocale(LC_CTYPE, "");
	terminal_init(COLOR_AUTO);
	status = options_parse(words + (count > 0), &invocation);
	terminal_init(options.color);
	status = status ?: dispatch(&invocation);
	strings_free(&invocation.words.list);
	if (fflush(stdout) || ferror(stdout)) {
		fputs("devmemctl: cannot write to standard output\n", stderr);
		status = EXIT_FAILURE;
	}
	interrupt_finish();
	return status;
}
