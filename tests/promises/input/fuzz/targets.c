/* What the targets and their drivers share. */
#include "fuzz.h"

#include <stdarg.h>

#define REFUSED "refused: "

static const struct target *const targets[] = {
	&line_target,    &script_target, &size_target,          &shape_target,
	&options_target, &ini_target,    &linker_config_target, &system_map_target,
	&bind_target,    &ioctl_target,  &sums_target,          &safetensors_target,
};

static struct seed current;

const struct target *target_start(const char *name)
{
	for (size_t i = 0; name && i < DM_COUNT(targets); i++) {
		if (strcmp(targets[i]->name, name) != 0)
			continue;
		/* Every refusal is logged there. Sanitizers write to the descriptor. */
		stderr = fopen("/dev/null", "we");
		return targets[i];
	}
	for (size_t i = 0; i < DM_COUNT(targets); i++)
		puts(targets[i]->name);
	exit(name ? EXIT_FAILURE : EXIT_SUCCESS);
}

bool target_run(const struct target *target, const void *data, size_t size)
{
	DM_AUTO_FREE char *copy = malloc(size + 1);

	*(char *)mempcpy(copy, data, size) = '\0';
	current = (struct seed){ data, size };
	return target->run(copy, size);
}

void broken(const char *file, int line, const char *first, const char *second)
{
	const unsigned char *bytes = current.data;

	dprintf(STDERR_FILENO, "%s:%d: broken:\n%s\n%s\ninput: ", file, line, first, second);
	for (size_t i = 0; i < current.size; i++)
		dprintf(STDERR_FILENO,
			bytes[i] < ' ' || bytes[i] > '~' || bytes[i] == '\\' ? "\\x%02x" : "%c",
			bytes[i]);
	dprintf(STDERR_FILENO, "\n");
	abort();
}

char *format(const char *pattern, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, pattern);
	REQUIRE(vasprintf(&text, pattern, arguments) >= 0);
	va_end(arguments);
	return text;
}

char *printed(void (*print)(FILE *out, const void *subject), const void *subject)
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	print(out, subject);
	REQUIRE(!dm_close_text(out, &text));
	return text;
}

bool is_refusal(const char *outcome)
{
	return !strncmp(outcome, REFUSED, strlen(REFUSED));
}

static void require_alike(reader *read, const char *text, const char *mark, bool wide,
			  const char *expected)
{
	DM_AUTO_FREE char *saved = calloc(4, strlen(text) + 1);
	DM_AUTO_FREE char *outcome = NULL;
	char *end = stpcpy(saved, mark);

	for (; *text; text++, end += 1 + wide) {
		if (*text == '\n') {
			*end = '\r';
			end += 1 + wide;
		}
		*end = *text;
	}
	outcome = read(saved, (size_t)(end - saved));
	/* XML has more than one way to say that it ends too soon. */
	if (strstr(expected, "bad XML"))
		REQUIRE(strstr(outcome, "bad XML"));
	else
		REQUIRE_SAME(expected, outcome);
}

bool reads_alike_however_saved(reader *read, const char *data, size_t size)
{
	DM_AUTO_FREE char *outcome = read(data, size);
	const char *line = is_refusal(outcome) ? strstr(outcome, "line ") : NULL;
	unsigned long lines = 1;
	bool is_plain = true;

	for (size_t i = 0; i < size; i++) {
		lines += data[i] == '\n' || data[i] == '\r';
		is_plain &= data[i] && data[i] != '\r' && !(data[i] & 0x80);
	}
	if (line && !memchr(outcome, '\'', (size_t)(line - outcome)))
		REQUIRE(strtoul(line + strlen("line "), NULL, 10) <= lines);
	if (is_plain) {
		require_alike(read, data, "\xef\xbb\xbf", false, outcome);
		require_alike(read, data, "\xff\xfe", true, outcome);
	}
	return !is_refusal(outcome);
}
