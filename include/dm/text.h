/* Text as people type it, and text that is safe to show them. */
#pragma once

#include <dm/error.h>

#include <limits.h>

/* What text that was copied from a web page has in place of some spaces. */
#define DM_NO_BREAK_SPACE "\xc2\xa0"

/* A number of bytes, or a share of something that is known later. */
struct dm_amount {
	enum {
		DM_UNSET,
		DM_BYTES,
		DM_PERCENT
	} unit;
	uint64_t bytes;
	double percent;
};

/* Reads 4096, 0x1000, 4k, 4KB, 4KiB or 1.5G, up to DM_SIZE_MAX. Returns 0 or -EINVAL. */
int dm_parse_size(const char *text, uint64_t *size, struct dm_error *error);

/* Reads a size, or a percentage up to 100%. */
int dm_parse_amount(const char *text, struct dm_amount *amount, struct dm_error *error);
uint64_t dm_amount_of(struct dm_amount amount, uint64_t whole);

/* Reads a whole number in `base`, up to `max`. */
int dm_parse_number(const char *text, int base, uint64_t max, uint64_t *number,
		    struct dm_error *error);

/* Whether `word` is one of the words of `list`, in any case. */
bool dm_is_among(const char *word, const char *list);

/* Cuts white space, no-break spaces and a byte-order mark from both ends, in place. */
char *dm_trim(char *text);

/* Cuts the next word off `*cursor`, in place, with the shell's quotes and backslashes. Sets
 * `*word` to NULL at the end of the text or at a comment. */
int dm_next_word(char **cursor, char **word, struct dm_error *error);

/* How far a line has been read, in the terms of dm_next_word(). All zeros is its start. */
struct dm_line_scan {
	char quote;
	bool begun, in_word, escaped, in_comment;
};

/* How many of the bytes belong to the line. It ends at a LF, or at a CR that is not quoted. */
size_t dm_scan_line(struct dm_line_scan *scan, const char *bytes, size_t size);

/* printf(3) into a string that the caller frees; NULL without memory. */
char *dm_format(const char *format, ...) DM_PRINTF(1, 2);

/* Likewise, but valid until the end of the statement. A path that is cut is too long to open. */
#define DM_TEXT(...) (dm_text(__VA_ARGS__).text)
struct dm_text {
	char text[PATH_MAX + 1];
};
struct dm_text dm_text(const char *format, ...) DM_PRINTF(1, 2);

/* "14.0 GiB", valid until the end of the statement. */
#define DM_HUMAN(bytes) (dm_human_size(bytes).text)
struct dm_human {
	char text[24];
};
struct dm_human dm_human_size(uint64_t bytes);

/* Decodes one character of UTF-8. Returns its length, or 0 if the bytes are not one. */
size_t dm_utf8_decode(const char *text, uint32_t *code);

/* Whether the character could move the cursor, or reorder the line that it is in. */
bool dm_is_control(uint32_t code);

/* Writes `text` as printable UTF-8 on one line. Other bytes become \xNN. */
void dm_print_text(FILE *out, const char *text);

/* Likewise, and as one word: spaces, quotes and backslashes become \xNN too. */
void dm_print_word(FILE *out, const char *text);

/* Closes a stream from open_memstream(). Gives -ENOMEM, and frees the text, if it is not whole. */
int dm_close_text(FILE *out, char **text);
