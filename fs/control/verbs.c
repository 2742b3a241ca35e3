/* The verbs of dm/verbs.h, with what runs them. */
#include "make.h"
#include "regions.h"

static int make_buffer(struct dm_name name, struct dm_command *command,
		       struct dm_command_context *context, struct dm_error *error)
{
	return dm_alloc(name, command->size, &command->placement, &command->tensor,
			&context->caller, error);
}

static int run_alloc(struct dm_command *command, struct dm_command_context *context,
		     struct dm_undo **undo, struct dm_error *error)
{
	return dm_make_name(make_buffer, command, context, undo, error);
}

#define RUN(name, syntax, summary, flags, run) { name, syntax, summary, flags, run, NULL },
#define MAKE(name, syntax, summary, flags, make) { name, syntax, summary, flags, NULL, make },

const struct dm_verb dm_verbs[] = { DM_VERBS(RUN, MAKE, RUN){ 0 } };

void dm_verbs_print(FILE *out)
{
	for (const struct dm_verb *verb = dm_verbs; verb->name; verb++)
		fprintf(out, "%s %-*s  # %s\n", verb->name, 36 - (int)strlen(verb->name),
			verb->syntax, verb->summary);
#define PRINT_TERM(term, text) fprintf(out, "# %-7s %s\n", term, text);
	DM_TERMS(PRINT_TERM)
}
