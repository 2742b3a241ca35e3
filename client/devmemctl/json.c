#include "json.h"

#include <inttypes.h>

static unsigned depth;
static bool needs_comma;

static void print_string(const char *text)
{
	putchar('"');
	for (size_t length; *text; text += length ?: 1) {
		uint32_t code;

		length = dm_utf8_decode(text, &code);
		if (!length)
			printf("\\\\x%02x", (unsigned char)*text);
		else if (code == '"' || code == '\\')
			printf("\\%c", *text);
		else if (dm_is_control(code))
			printf("\\u%04" PRIx32, code);
		else
			fwrite(text, 1, length, stdout);
	}
	putchar('"');
}

static void begin_value(const char *key)
{
	if (needs_comma)
		putchar(',');
	needs_comma = true;
	if (key) {
		print_string(key);
		putchar(':');
	}
}

void json_open(const char *key, char bracket)
{
	begin_value(key);
	putchar(bracket);
	needs_comma = false;
	depth++;
}

void json_close(char bracket)
{
	putchar(bracket);
	needs_comma = --depth;
	if (!depth) {
		putchar('\n');
		fflush(stdout);
	}
}

void json_string(const char *key, const char *text)
{
	begin_value(key);
	if (text)
		print_string(text);
	else
		fputs("null", stdout);
}

void json_number(const char *key, uint64_t number)
{
	begin_value(key);
	printf("%" PRIu64, number);
}

void json_real(const char *key, double number)
{
	begin_value(key);
	printf("%.3f", number);
}

void json_bool(const char *key, bool value)
{
	begin_value(key);
	fputs(value ? "true" : "false", stdout);
}

void json_outcome(int result, const char *sentence)
{
	json_bool("ok", !result);
	if (!result)
		return;
	json_string("errno", dm_errno_name(result));
	json_string("error", sentence);
}
