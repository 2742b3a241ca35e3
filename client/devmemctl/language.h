/* The daemon's verbs, and telling their arguments from their paths. */
#pragma once

#include "cli.h"

#include <dm/verbs.h>

struct verb {
	const char *name, *syntax, *summary;
	unsigned flags;
	bool makes; /* it adds or changes a name, and may be part of a batch */
};

/* What a capital word in a syntax stands for. */
struct term {
	const char *name, *text;
};

/* Both end with an entry that has no name. */
extern const struct verb verbs[];
extern const struct term terms[];

const struct verb *find_verb(const char *name);

/* Whether a user can name it: `batch` stands for `begin` and `end`. */
bool verb_is_offered(const struct verb *verb);

/* Whether that line of the terms explains something in the verb's syntax. */
bool verb_uses(const struct verb *verb, const struct term *term);

/* Adds its flags, and its keys with their "=". */
void verb_arguments(const struct verb *verb, struct strings *arguments);

/* Adds "KEY=VALUE" for each key that has a fixed choice of values. */
void verb_choices(const struct verb *verb, struct strings *choices);

/* A verb's words, sorted out. */
struct verb_args {
	const struct verb *verb;
	struct strings paths;
	char *source;          /* the path of from=, or NULL */
	struct page arguments; /* the others, quoted for the daemon */
	bool discards;
};

/* Returns 0 or -errno. `args` is to be freed in either case. */
int args_parse(struct verb_args *args, const struct verb *verb, const struct words *words,
	       struct dm_error *error);
void args_free(struct verb_args *args);
#define AUTO_ARGS DM_CLEANUP(args_free)

/* Writes `text` as one word of a command. */
void print_quoted(FILE *out, const char *text);
