/* What the verbs that make something share. Their paths start at the context's directory. */
#pragma once

#include "command.h"

typedef int dm_maker(struct dm_name name, struct dm_command *command,
		     struct dm_command_context *context, struct dm_error *error);

/* Has `make` create the command's path, which `*undo` can remove again. */
int dm_make_name(dm_maker *make, struct dm_command *command, struct dm_command_context *context,
		 struct dm_undo **undo, struct dm_error *error);

/* A reference to the regular file at `path`. */
int dm_command_find_file(const struct dm_command_context *context, const char *path,
			 struct dm_node **node, struct dm_error *error);
