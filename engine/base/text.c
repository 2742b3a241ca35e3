#include <dm/text.h>

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACES " \t\r\n\v\f"
#define DIGITS "0123456789"

/* Reads "12" or "1.5", and none of the signs, exponents and names that strtod() takes. */
static const char *scan_decimal(const char *text, long double *value)
{
	size_t length = strspn(text, DIGITS);
	char *end;

	if (text[length] == '.')
		length += 1 + strspn(text + length + 1, DIGITS);
	*value = strtold(text, &end);
	return length && end == text + length ? end + strspn(end, " \t") : NULL;
}

/* The power of two that a unit stands for, or -1. */
static int unit_shift(const char *unit)
{
	static const char letters[] = "kmgtp";
	const char *letter = *unit ? strchr(letters, tolower((unsigned char)*unit)) : NULL;

	if (!letter)
		return !*unit || !strcasecmp(unit, "b") ? 0 : -1;
	if (unit[1] && strcasecmp(unit + 1, "b") != 0 && strcasecmp(unit + 1, "ib") != 0)
		return -1;
	return 10 * (int)(letter - letters + 1);
}

int dm_parse_number(const char *text, int base, uint64_t max, uint64_t *number,
		    struct dm_error *error)
{
	char *end;
	uint64_t value = strtoull(text, &end, base);

	if (!isdigit((unsigned char)*text) || *end)
		return dm_fail(error, EINVAL, "'%.64s' is not %s number", text,
			       base == 8 ? "an octal" : "a whole");
	if (value > max || value == UINT64_MAX)
		return dm_fail(error, EINVAL,
			       base == 8 ? "'%.64s' is too large: at most %" PRIo64
					 : "'%.64s' is too large: at most %" PRIu64,
			       text, max);
	*number = value;
	return 0;
}

int dm_parse_size(const char *text, uint64_t *size, struct dm_error *error)
{
	long double value;
	const char *unit;
	int shift;

	if (!strncasecmp(text, "0x", 2))
		return dm_parse_number(text, 16, DM_SIZE_MAX, size, error);
	unit = scan_decimal(text, &value);
	shift = unit ? unit_shift(unit) : -1;
	if (shift < 0)
		return dm_fail(error, EINVAL,
			       "'%.64s' is not a size such as 4096, 0x1000, 4K or 1.5G", text);
	value *= (long double)(UINT64_C(1) << shift);
	if (value > (long double)DM_SIZE_MAX)
		return dm_fail(error, EINVAL, "'%.64s' is too large: a size is below 8 EiB", text);
	if (!shift && value != (long double)(uint64_t)value)
		return dm_fail(error, EINVAL, "'%.64s' is not a whole number of bytes", text);
	*size = (uint64_t)value;
	return 0;
}

int dm_parse_amount(const char *text, struct dm_amount *amount, struct dm_error *error)
{
	long double percent;
	const char *unit = scan_decimal(text, &percent);
	uint64_t bytes = 0;
	int result;

	if (unit && !strcmp(unit, "%")) {
		if (percent > 100)
			return dm_fail(error, EINVAL, "'%.64s' is more than 100%%", text);
		*amount = (struct dm_amount){ .unit = DM_PERCENT, .percent = (double)percent };
		return 0;
	}
	result = dm_parse_size(text, &bytes, error);
	if (!result)
		*amount = (struct dm_amount){ .unit = DM_BYTES, .bytes = bytes };
	return result;
}

uint64_t dm_amount_of(struct dm_amount amount, uint64_t whole)
{
	if (amount.unit == DM_PERCENT)
		return (uint64_t)((long double)whole * amount.percent / 100);
	return amount.bytes;
}

bool dm_is_among(const char *word, const char *list)
{
	for (size_t length; (length = strcspn(list, " ")); list += length + (list[length] == ' '))
		if (!strncasecmp(word, list, length) && !word[length])
			return true;
	return false;
}

/* The length of the space at `text`, or 0. */
static size_t space_length(const char *text)
{
	if (!strncmp(text, DM_NO_BREAK_SPACE, strlen(DM_NO_BREAK_SPACE)))
		return strlen(DM_NO_BREAK_SPACE);
	return *text && strchr(SPACES, *text);
}

char *dm_trim(char *text)
{
	char *end;

	if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		text += strlen(BYTE_ORDER_MARK);
	while (space_length(text))
		text += space_length(text);
	for (end = text + strlen(text); end > text; *end = '\0') {
		if (space_length(end - 1))
			end--;
		else if (end - text >= 2 && space_length(end - 2) == 2)
			end -= 2;
		else
			break;
	}
	return text;
}

int dm_next_word(char **cursor, char **word, struct dm_error *error)
{
	char *in = *cursor + strspn(*cursor, SPACES);
	char *out = in;
	char quote = 0;

	*word = *in && *in != '#' ? in : NULL;
	if (!*word)
		return 0;
	for (; *in && (quote || !strchr(SPACES, *in)); in++) {
		if (*in == '\\' && !quote && !in[1])
			return dm_fail(error, EINVAL, "the line ends in a backslash");
		if (*in == '\\' && (!quote || (quote == '"' && in[1] && strchr("\"\\$`", in[1]))))
			*out++ = *++in;
		else if (*in == quote)
			quote = 0;
		else if (!quote && (*in == '"' || *in == '\''))
			quote = *in;
		else
			*out++ = *in;
	}
	if (quote)
		return dm_fail(error, EINVAL, "a %c quote is not closed", quote);
	*cursor = *in ? in + 1 : in;
	*out = '\0';
	return 0;
}

static void scan_byte(struct dm_line_scan *scan, char byte)
{
	bool is_space = byte && strchr(SPACES, byte) && !scan->quote && !scan->escaped;

	if (scan->escaped)
		scan->escaped = false;
	else if (byte == '\\' && scan->quote != '\'')
		scan->escaped = true;
	else if (byte == '"' || byte == '\'')
		scan->quote = !scan->quote ? byte : scan->quote == byte ? 0 : scan->quote;
	else if (byte == '#' && !scan->in_word)
		scan->in_comment = true;
	/* What dm_trim() takes from the start is no word. */
	scan->begun |= !is_space && isascii(byte);
	scan->in_word = scan->begun && !is_space;
}

size_t dm_scan_line(struct dm_line_scan *scan, const char *bytes, size_t size)
{
	size_t length = 0;

	for (; length < size && bytes[length] != '\n'; length++) {
		if (bytes[length] == '\r' && !scan->quote && !scan->escaped)
			break;
		if (!scan->in_comment)
			scan_byte(scan, bytes[length]);
	}
	return length;
}

char *dm_format(const char *format, ...)
{
	va_list arguments;
	char *text;
	int length;

	va_start(arguments, format);
	length = vasprintf(&text, format, arguments);
	va_end(arguments);
	return length < 0 ? NULL : text;
}

struct dm_text dm_text(const char *format, ...)
{
	struct dm_text made;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(made.text, sizeof(made.text), format, arguments);
	va_end(arguments);
	return made;
}

struct dm_human dm_human_size(uint64_t bytes)
{
	static const char *const units[] = { "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	struct dm_human human;
	double value = (double)bytes / 1024;
	size_t unit = 0;

	for (; value >= 1024; unit++)
		value /= 1024;
	if (bytes < 1024)
		snprintf(human.text, sizeof(human.text), "%" PRIu64 " B", bytes);
	else
		snprintf(human.text, sizeof(human.text), "%.1f %s", value, units[unit]);
	return human;
}

size_t dm_utf8_decode(const char *text, uint32_t *code)
{
	static const uint32_t smallest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	const unsigned char *bytes = (const unsigned char *)text;
	size_t length = *bytes >= 0xf0 ? 4 : *bytes >= 0xe0 ? 3 : 2;

	*code = *bytes;
	if (*bytes < 0xc0 || *bytes > 0xf4)
		return *bytes < 0x80;
	*code &= 0xffU >> (length + 1);
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (bytes[i] & 0x3f);
	}
	if (*code < smallest[length] || *code > 0x10ffff || (*code >= 0xd800 && *code < 0xe000))
		return 0;
	return length;
}

bool dm_is_control(uint32_t code)
{
	return code < ' ' || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
	       (code >= 0x2066 && code <= 0x2069);
}

static void print_escaped(FILE *out, const char *text, const char *special)
{
	while (*text) {
		uint32_t code;
		size_t length = dm_utf8_decode(text, &code);

		if (length && !dm_is_control(code) && !strchr(special, *text)) {
			fwrite(text, 1, length, out);
			text += length;
		} else {
			fprintf(out, "\\x%02x", (unsigned char)*text++);
		}
	}
}

void dm_print_text(FILE *out, const char *text)
{
	print_escaped(out, text, "");
}

void dm_print_word(FILE *out, const char *text)
{
	print_escaped(out, text, " \"'\\");
}

int dm_close_text(FILE *out, char **text)
{
	bool failed = ferror(out);

	if (!fclose(out) && !failed && *text)
		return 0;
	free(DM_TAKE(*text));
	return -ENOMEM;
}
