/* INI files. The dialect is wider than inih's: lines of any length, indentation, quoted values,
 * keys with no value, and empty sections. */
#include "ini_file.h"

#include "encoding.h"

#define LARGEST_FILE DM_MIB

static bool follows_space(const char *line, const char *at)
{
	return strchr(" \t", at[-1]) || (at - line >= 2 && !memcmp(at - 2, DM_NO_BREAK_SPACE, 2));
}

/* Cuts off a comment that follows white space, outside a quoted value. An apostrophe within a value
 * quotes nothing. */
static char *without_comment(char *line)
{
	const char *value = strpbrk(line, "=:");
	const char *start = value ? value + 1 + strspn(value + 1, " \t" DM_NO_BREAK_SPACE) : "";
	char *close = *start == '"' || *start == '\'' ? strchr(start + 1, *start) : NULL;

	for (char *at = line; *at; at++) {
		if (close && at == start)
			at = close;
		if ((*at == '#' || *at == ';') && (at == line || follows_space(line, at))) {
			*at = '\0';
			break;
		}
	}
	return dm_trim(line);
}

static char *without_quotes(char *value)
{
	size_t length = strlen(value);

	if (length < 2 || !strchr("\"'", *value) || value[length - 1] != *value)
		return value;
	value[length - 1] = '\0';
	return value + 1;
}

/* Cuts the first line off `*rest`. It may end in LF, CRLF or CR. */
static char *next_line(char **rest)
{
	char *line = *rest;
	char *end = line + strcspn(line, "\r\n");

	*rest = end + (!strncmp(end, "\r\n", 2) ? 2 : *end != '\0');
	*end = '\0';
	return line;
}

static int visit_line(char *line, const char **section, dm_ini_visitor *visit, void *context,
		      struct dm_error *error)
{
	char *rest = line;

	if (*line != '[') {
		strsep(&rest, "=:");
		return visit(context, *section, dm_trim(line),
			     rest ? without_quotes(dm_trim(rest)) : NULL, error);
	}
	strsep(&rest, "]");
	if (!rest || *rest)
		return dm_fail(error, EINVAL, "a section's name must end in ]");
	*section = dm_trim(line + 1);
	return visit(context, *section, NULL, NULL, error);
}

int dm_ini_load(const char *path, char **text, struct dm_error *error)
{
	DM_AUTO_FREE char *bytes = malloc(LARGEST_FILE + 1);
	FILE *in = fopen(path, "re");
	size_t size;
	int result;

	if (!in)
		return dm_fail_call(error, -errno, "cannot open %s", path);
	size = bytes ? fread(bytes, 1, LARGEST_FILE + 1, in) : 0;
	result = !bytes ? -ENOMEM : ferror(in) ? -errno : 0;
	fclose(in);
	if (result)
		return dm_fail_call(error, result, "cannot read %s", path);
	if (size > LARGEST_FILE)
		return dm_fail(error, E2BIG, "%s is larger than %s", path, DM_HUMAN(LARGEST_FILE));
	result = dm_decode_text(bytes, size, text, error);
	return result ? dm_error_prefix(error, result, "%s", path) : 0;
}

int dm_ini_parse(const char *name, const char *text, dm_ini_visitor *visit, void *context,
		 struct dm_ini_line *line, struct dm_error *error)
{
	DM_AUTO_FREE char *copy = strdup(text);
	const char *section = "";
	struct dm_ini_line unwanted;
	char *rest = copy;

	if (!copy)
		return -ENOMEM;
	line = line ?: &unwanted;
	for (line->number = 1; *rest; line->number++) {
		char *words = without_comment(dm_trim(next_line(&rest)));
		int result;

		line->text = text + (words - copy);
		result = *words ? visit_line(words, &section, visit, context, error) : 0;
		if (result)
			return dm_error_prefix(error, result, "%s%sline %d", name ?: "",
					       name ? ", " : "", line->number);
	}
	return 0;
}
