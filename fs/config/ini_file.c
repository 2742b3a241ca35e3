/* INI files, through inih. It takes short lines only, reads an indented one as a continuation and
 * keeps quiet about an empty section, so it is fed one tidied line at a time. */
#include "ini_file.h"

#include "encoding.h"

#include <ini.h>

#define LARGEST_FILE DM_MIB
/* inih cuts a longer one short. */
#define LONGEST_SECTION 49

struct reader {
	char *rest; /* of the file */
	char *line; /* the whole of the one that inih has the start of */
	int number;
	bool after_section;
	dm_ini_visitor *visit;
	void *context;
	int result;
	struct dm_error *error;
};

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

static char *next_line(char *buffer, int size, void *stream)
{
	struct reader *reader = stream;
	size_t length;

	if (reader->after_section) {
		reader->after_section = false;
		reader->line = NULL;
		return strcpy(buffer, "section=");
	}
	if (!*reader->rest || reader->result)
		return NULL;
	reader->line = reader->rest;
	length = strcspn(reader->rest, "\r\n");
	reader->rest += length;
	reader->rest += !strncmp(reader->rest, "\r\n", 2) ? 2 : *reader->rest != '\0';
	reader->line[length] = '\0';
	reader->line = without_comment(dm_trim(reader->line));
	reader->number++;
	reader->after_section = *reader->line == '[';
	if (reader->after_section && strcmp(strchrnul(reader->line, ']'), "]") != 0) {
		reader->result = dm_fail(reader->error, EINVAL, "a section's name must end in ]");
		return NULL;
	}
	if (reader->after_section && strlen(reader->line) > LONGEST_SECTION + 2) {
		reader->result = dm_fail(reader->error, EINVAL, "the section's name is too long");
		return NULL;
	}
	/* A switch may stand alone. */
	snprintf(buffer, (size_t)size, "%.*s%s", size / 2, reader->line,
		 *reader->line && !reader->after_section ? "=" : "");
	return buffer;
}

static int take_key(void *user, const char *section, const char *key, const char *short_value)
{
	struct reader *reader = user;
	DM_AUTO_FREE char *name = strdup(section);
	DM_AUTO_FREE char *word = strdup(key);
	char *value = reader->line ? strpbrk(reader->line, "=:") : NULL;

	if (!name || !word)
		reader->result = -ENOMEM;
	else
		reader->result = reader->visit(
			reader->context, dm_trim(name), reader->line ? dm_trim(word) : NULL,
			value ? without_quotes(dm_trim(value + 1)) : NULL, reader->error);
	return !reader->result;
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
		 struct dm_error *error)
{
	DM_AUTO_FREE char *copy = strdup(text);
	struct reader reader = { .rest = copy, .visit = visit, .context = context, .error = error };

	if (!copy)
		return -ENOMEM;
	if (ini_parse_stream(next_line, &reader, take_key, &reader) && !reader.result)
		reader.result = dm_fail(error, EINVAL, "neither [section] nor key = value");
	if (!reader.result)
		return 0;
	return dm_error_prefix(error, reader.result, "%s%sline %d", name ?: "", name ? ", " : "",
			       reader.number);
}
