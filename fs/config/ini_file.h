/* INI files as people save them. */
#pragma once

#include <dm/text.h>

/* Reads a file as UTF-8. The caller frees `*text`. */
int dm_ini_load(const char *path, char **text, struct dm_error *error);

/* Calls `visit` for each section, with a NULL key, and for each key. `section` is empty before the
 * first. A failure gains the file's name, if it has one, and the line. */
typedef int dm_ini_visitor(void *context, const char *section, const char *key, const char *value,
			   struct dm_error *error);
int dm_ini_parse(const char *name, const char *text, dm_ini_visitor *visit, void *context,
		 struct dm_error *error);
