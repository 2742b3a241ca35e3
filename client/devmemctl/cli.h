/* devmemctl's own commands, and how it complains. */
#pragma once

#include "options.h"

#include <devmemfs.h>

enum {
	EXIT_USAGE = 2,
};

/* Each returns the exit status. */
struct command {
	const char *name, *syntax, *summary;
	int (*run)(const struct words *words);
};

/* Ends with an entry that has no name. */
extern const struct command commands[];

int run_batch(const struct words *words);
int run_doctor(const struct words *words);
int run_help(const struct words *words);
int run_metrics(const struct words *words);
int run_status(const struct words *words);
int run_top(const struct words *words);

struct dm_verb;
int run_verb(const struct dm_verb *verb, const struct words *words);

/* One word a line: the commands, or the arguments of the one that `words` names. */
int print_completions(const struct words *words);

/* Refuses a name that is no command, with the nearest that is. Returns EXIT_USAGE. */
int refuse_command(const char *name);

/* Prints "devmemctl: SENTENCE" on standard error, or with --json, an object on standard output.
 * `result` is a -errno. Returns `status`. */
int complain(int status, int result, const char *format, ...) DM_PRINTF(3, 4);

/* What a -errno from a path on a mount means to a user. */
const char *explain_errno(int result);
