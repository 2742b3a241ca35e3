#include "device.h"

#include "mounts.h"

#include <ctype.h>

int device_read(struct device *device, const char *path)
{
	static const char *const names[DM_COUNT(device->files)] = { "info",  "stats",   "state",
								    "jobs",  "clients", "banks",
								    "errors" };
	DM_AUTO_FREE char *real = realpath(path, NULL);
	DM_AUTO_FREE char *inner = real ? inner_path(real) : NULL;
	int result = 0;

	*device = (struct device){ .path = must(strdup(real ?: path)), .read_ms = dm_clock_ms() };
	device->name = must(strdup(basename(inner ?: device->path)));
	for (size_t i = 0; i < DM_COUNT(names) && !result; i++) {
		DM_AUTO_FREE char *file = path_join(path, names[i]);

		result = strings_read(&device->files[i], file);
	}
	return result;
}

void device_free(struct device *device)
{
	for (size_t i = 0; i < DM_COUNT(device->files); i++)
		strings_free(&device->files[i]);
	free(DM_TAKE(device->path));
	free(DM_TAKE(device->name));
}

const char *value_of(const struct strings *lines, const char *key)
{
	for (size_t i = 0; i < lines->count; i++) {
		const char *rest = after(lines->items[i], key);

		if (rest && *rest == ' ')
			return rest + 1;
	}
	return "";
}

uint64_t device_stat(const struct device *device, const char *key)
{
	return strtoull(value_of(&device->stats, key), NULL, 10);
}

/* Outside a word the daemon leaves backslashes alone, so there \x41 was never an escape. */
static char *unescaped(const char *text, size_t length, bool is_word)
{
	char *copy = must(strndup(text, length));
	char *out = copy;

	for (const char *in = copy; *in;) {
		bool escaped = after(in, "\\x") && isxdigit((unsigned char)in[2]) &&
			       isxdigit((unsigned char)in[3]);
		long byte = escaped ? strtol((char[]){ in[2], in[3], '\0' }, NULL, 16) : 0;

		if (byte && (is_word || byte < ' ' || byte >= 0x7f)) {
			*out++ = (char)byte;
			in += strlen("\\xNN");
		} else {
			*out++ = *in++;
		}
	}
	*out = '\0';
	return copy;
}

char *unescaped_value(const char *text)
{
	return unescaped(text, strlen(text), false);
}

bool device_is(const struct device *device, const char *key)
{
	return !strcmp(value_of(&device->info, key), "1");
}

const char *device_info(const struct device *device, const char *key)
{
	const char *value = value_of(&device->info, key);

	return *value && strcmp(value, "none") != 0 ? value : NULL;
}

char *device_store(const struct device *device)
{
	return device_info(device, "store") ? unescaped_value(device_info(device, "store")) : NULL;
}

char *field_text(const char *line, const char *key)
{
	DM_AUTO_FREE char *mark = key ? formatted(" %s=", key) : NULL;
	const char *value = mark ? strstr(line, mark) : line;

	if (!value)
		return NULL;
	value += mark ? strlen(mark) : 0;
	return unescaped(value, strcspn(value, " "), true);
}

uint64_t field_number(const char *line, const char *key)
{
	DM_AUTO_FREE char *text = field_text(line, key);

	return text ? strtoull(text, NULL, 10) : 0;
}

struct failure failure_of(const char *line)
{
	struct failure failure;
	size_t length;
	char *rest;

	failure.serial = strtoull(line, &rest, 10);
	rest += *rest == ' ';
	length = strcspn(rest, " ");
	snprintf(failure.name, sizeof(failure.name), "%.*s", (int)length, rest);
	failure.text = rest + length + (rest[length] == ' ');
	return failure;
}

uint64_t device_failures(const struct device *device)
{
	const struct strings *errors = &device->errors;

	return errors->count ? failure_of(errors->items[errors->count - 1]).serial : 0;
}
