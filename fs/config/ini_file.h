/* INI files as people save them. */
#pragma once

#include <dm/text.h>

/* Reads a file as UTF-8. The caller frees `*text`. */
int dm_ini_load(const char *path, char **text, struct dm_error *error);

/* The line that is being visited. Its text is as it was written, without its indentation, and runs
 * on into the rest of the file. */
struct dm_ini_line {
	int number;
	const char *text;
};

/* Calls `visit` for each section, with a NULL key, and for each key. `section` is empty before the
 * first. `line` may be NULL. A failure gains the file's name, if it has one, and the line. */
typedef int dm_ini_visitor(void *context, const char *section, const char *key, const char *value,
			   struct dm_error *error);
int dm_ini_parse(const char *name, const char *text, dm_ini_visitor *visit, void *context,
		 struct dm_ini_line *line, struct dm_error *error);
