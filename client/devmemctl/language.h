/* The daemon's verbs, and telling their arguments from their paths. */
#pragma once

#include "cli.h"

#include <dm/verbs.h>

/* Whether a user can name it: `batch` stands for `begin` and `end`. */
bool verb_is_offered(const struct dm_verb *verb);

/* Whether the verb's syntax has the term of that id. */
bool verb_uses(const struct dm_verb *verb, unsigned term);

/* Adds its flags, and its keys with their "=". */
void verb_arguments(const struct dm_verb *verb, struct strings *arguments);

/* Adds "KEY=VALUE" for each key that has a fixed choice of values. */
void verb_choices(const struct dm_verb *verb, struct strings *choices);

/* A verb's words, sorted out. */
struct verb_args {
	const struct dm_verb *verb;
	struct strings paths;
	char *source;          /* the path of from=, or NULL */
	struct page arguments; /* the others, quoted for the daemon */
	bool discards;
};

/* Returns 0 or -errno. `args` is to be freed in either case. */
int args_parse(struct verb_args *args, const struct dm_verb *verb, const struct words *words,
	       struct dm_error *error);
void args_free(struct verb_args *args);
#define AUTO_ARGS DM_CLEANUP(args_free)
