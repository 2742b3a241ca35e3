/* The verbs, the attributes and the control file of regions. */
#pragma once

#include "attributes.h"
#include "writer.h"

typedef int dm_region_verb(struct dm_command *command, struct dm_command_context *context,
			   struct dm_undo **undo, struct dm_error *error);

dm_region_verb dm_run_view, dm_run_map, dm_run_register, dm_run_array, dm_run_bind, dm_run_unbind;

/* `source`, `policy`, `geometry` and `tiles`. */
int dm_get_region_attribute(const struct dm_attribute *attribute,
			    struct dm_command_context *context, FILE *out);

/* The `bind` file. */
int dm_bind_take(struct dm_writer *writer, const char *data, size_t size);
int dm_bind_finish(struct dm_writer *writer);
