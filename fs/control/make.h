/* What the verbs that make something share. Their paths start at the context's directory. */
#pragma once

#include "command.h"

/* A DM_VERB_MAKE creates `name`. A DM_VERB_EDIT sets `*undo` on success. */
typedef int dm_maker(struct dm_name name, struct dm_command *command,
		     struct dm_command_context *context, struct dm_error *error);
typedef int dm_editor(struct dm_command *command, struct dm_command_context *context,
		      struct dm_undo **undo, struct dm_error *error);

#define DM_DECLARE_MAKER(function, ...) dm_maker function;
#define DM_DECLARE_EDITOR(function, ...) dm_editor function;
DM_VERBS(DM_SKIP, DM_DECLARE_MAKER, DM_DECLARE_EDITOR, DM_SKIP)

/* Has `make` create the command's path, which `*undo` can remove again. */
int dm_make_name(dm_maker *make, struct dm_command *command, struct dm_command_context *context,
		 struct dm_undo **undo, struct dm_error *error);

/* A reference to the regular file at `path`. */
int dm_command_find_file(const struct dm_command_context *context, const char *path,
			 struct dm_node **node, struct dm_error *error);
