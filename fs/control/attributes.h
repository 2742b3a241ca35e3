/* The extended attributes under user.devmem. */
#pragma once

#include "command.h"

enum {
	DM_ON_FILES = 1,
	DM_ON_DIRECTORIES = 2,
	DM_ON_DEVICES = 4,
	DM_ON_TOP = 8,
	DM_ON_CONTROLS = 16
};

struct dm_attribute {
	const char *name;
	unsigned on;
	int (*get)(const char *name, struct dm_command_context *context, FILE *out);
	/* Sets the context's sentence. */
	int (*set)(const char *name, struct dm_command_context *context, const char *value);
	bool kept;     /* by the tree, beside the user's own: it is read and listed as they are */
	size_t length; /* of the value, where that is fixed and the value is costly */
};

const struct dm_attribute *dm_attribute_find(const char *name);

/* These may be slow, and record their failures in `errors`. The caller frees `*text`; `value` has a
 * NUL after it. */
int dm_attribute_get(const struct dm_attribute *attribute, struct dm_command_context *context,
		     char **text, size_t *size);
int dm_attribute_set(const struct dm_attribute *attribute, struct dm_command_context *context,
		     char *value, size_t size);
