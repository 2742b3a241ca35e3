/* The attributes and the control file of regions. */
#pragma once

#include "attributes.h"
#include "writer.h"

/* `source`, `policy`, `geometry` and `tiles`. */
int dm_get_region_attribute(const struct dm_attribute *attribute,
			    struct dm_command_context *context, FILE *out);

/* The `bind` file. */
int dm_bind_check(struct dm_command_context *context, size_t size);
int dm_bind_apply(struct dm_command_context *context, const struct dm_bytes *bytes);
