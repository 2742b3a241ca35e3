/* The command line: its options, and the words that are left. */
#pragma once

#include "terminal.h"

struct options {
	bool json, quiet, help, version, complete;
	enum color_choice color;
	uint64_t count;           /* of top's frames; 0 is no end */
	unsigned interval_ms;     /* between them */
	const char *only_for_top; /* the name of such an option, if one was given */
};

extern struct options options;

/* Either a switch with a `flag`, or a setting with a `value` and `set`. */
struct known_option {
	const char *name;
	const char *letter;  /* or NULL */
	const char *summary; /* NULL keeps it out of help and completion */
	bool *flag;
	const char *value; /* what help calls it */
	int (*set)(const char *value);
};

/* Ends with an entry that has no name. */
extern const struct known_option known_options[];

/* The words after the command, without the options. */
struct words {
	struct strings list;
	size_t open; /* so many came before a "--" */
};

struct invocation {
	const char *name; /* of the command, or NULL */
	struct words words;
};

/* Sets `options` too. `arguments` ends with NULL. Returns an exit status, having complained. */
int options_parse(char **arguments, struct invocation *invocation);
