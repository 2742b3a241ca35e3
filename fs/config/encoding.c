#include "encoding.h"

#include <iconv.h>

#define UTF8_MARK "\xef\xbb\xbf"

/* Without a mark, the first character tells: it is ASCII in every file that we read. */
static const char *wide_encoding(const char *bytes, size_t size)
{
	if (size < 2)
		return NULL;
	if (!memcmp(bytes, "\xff\xfe", 2) || (bytes[0] && !bytes[1]))
		return "UTF-16LE";
	return !memcmp(bytes, "\xfe\xff", 2) || (!bytes[0] && bytes[1]) ? "UTF-16BE" : NULL;
}

/* Writes at most twice `*size` bytes, and sets `*size` to how many, also after a failure. */
static bool convert(const char *encoding, const char *bytes, size_t *size, char *text)
{
	iconv_t converter = iconv_open("UTF-8", encoding);
	size_t left = *size, room = 2 * *size;
	char *in = (char *)bytes, *out = text;

	if ((intptr_t)converter != -1) {
		iconv(converter, &in, &left, &out, &room);
		iconv_close(converter);
	}
	*size = (size_t)(out - text);
	return !left;
}

static unsigned last_line(const char *text)
{
	unsigned number = 1;

	for (; (text = strchr(text, '\n')); text++)
		number++;
	return number;
}

int dm_decode_text(const char *bytes, size_t size, char **decoded, struct dm_error *error)
{
	const char *encoding = wide_encoding(bytes, size);
	DM_AUTO_FREE char *text = calloc(2, size + 1);

	if (!text)
		return -ENOMEM;
	if (!encoding)
		memcpy(text, bytes, size);
	else if (!convert(encoding, bytes, &size, text))
		return dm_fail(error, EINVAL, "line %u: cannot be read as UTF-16: save it as UTF-8",
			       last_line(text));
	if (strlen(text) < size)
		return dm_fail(error, EINVAL,
			       "line %u: has a NUL byte in it: save it as UTF-8 text",
			       last_line(text));
	if (!strncmp(text, UTF8_MARK, strlen(UTF8_MARK)))
		memmove(text, text + strlen(UTF8_MARK), size - strlen(UTF8_MARK) + 1);
	*decoded = DM_TAKE(text);
	return 0;
}
