#include "terminal.h"

#include <ctype.h>
#include <langinfo.h>
#include <sys/ioctl.h>
#include <wchar.h>

#define KEPT_BRIEFLY 8
#define MOST_COLUMNS 1000

static bool unicode;
static bool colored[STDERR_FILENO + 1];

bool terminal_is_capable(int fd)
{
	const char *type = getenv("TERM");

	return type && *type && strcmp(type, "dumb") != 0 && isatty(fd);
}

void terminal_init(enum color_choice choice)
{
	const char *refusal = getenv("NO_COLOR");

	unicode = !strcmp(nl_langinfo(CODESET), "UTF-8");
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		colored[fd] = choice == COLOR_AUTO
				      ? !(refusal && *refusal) && terminal_is_capable(fd)
				      : choice == COLOR_ALWAYS;
}

struct size terminal_size(int fd)
{
	struct winsize window = { 0 };
	uint64_t columns = 0;

	ioctl(fd, TIOCGWINSZ, &window);
	dm_parse_number(getenv("COLUMNS") ?: "", 10, MOST_COLUMNS, &columns, NULL);
	return (struct size){ dm_min(window.ws_col ?: columns ?: 100, MOST_COLUMNS),
			      window.ws_row ?: 24 };
}

const char *style_on(int fd, enum style style)
{
	static const char *const sequences[] = {
		[PLAIN] = "\033[0m",   [BOLD] = "\033[0;1m",   [FAINT] = "\033[0;2m",
		[RED] = "\033[0;31m",  [GREEN] = "\033[0;32m", [YELLOW] = "\033[0;33m",
		[CYAN] = "\033[0;36m",
	};

	return colored[fd] ? sequences[style] : "";
}

const char *glyph(const char *unicode_text, const char *ascii)
{
	return unicode ? unicode_text : ascii;
}

const char *shown(const char *text)
{
	static char *kept[KEPT_BRIEFLY];
	static size_t next;
	AUTO_PAGE struct page page = { 0 };
	FILE *out = page_open(&page);

	while (*text) {
		uint32_t code;
		size_t length = dm_utf8_decode(text, &code);

		if (length && !dm_is_control(code) &&
		    (length == 1 || (unicode && wcwidth((wchar_t)code) >= 0)))
			text += fwrite(text, 1, length, out) ?: length;
		else
			fprintf(out, "\\x%02x", (unsigned char)*text++);
	}
	next = (next + 1) % KEPT_BRIEFLY;
	free(kept[next]);
	return kept[next] = must(strdup(page_text(&page)));
}

/* The length of the character or style at `text`, and the columns that it takes. */
static size_t next_piece(const char *text, unsigned *columns)
{
	uint32_t code;
	size_t length = dm_utf8_decode(text, &code);
	int width = length > 1 ? wcwidth((wchar_t)code) : 1;

	*columns = code == '\033' || width < 0 ? 0 : (unsigned)width;
	return code == '\033' ? strcspn(text, "m") + 1 : length ?: 1;
}

unsigned text_width(const char *text)
{
	unsigned width = 0;

	for (unsigned columns; *text; width += columns)
		text += next_piece(text, &columns);
	return width;
}

void print_start(FILE *out, const char *text, unsigned columns)
{
	bool cut = text_width(text) > columns;
	unsigned room = columns - (cut && columns);
	unsigned used = 0;

	for (size_t length; *text; text += length) {
		unsigned width;

		length = next_piece(text, &width);
		if (columns && used <= room && used + width > room)
			fputs(glyph("…", "~"), out);
		used += width;
		/* Later styles still count, since one of them ends the last. */
		if (used <= room || *text == '\033')
			fwrite(text, 1, length, out);
	}
}

void print_end(FILE *out, const char *text, unsigned columns)
{
	unsigned left = text_width(text);

	if (left > columns && columns) {
		fputs(glyph("…", "~"), out);
		columns--;
	}
	for (unsigned width; left > columns; left -= width)
		text += next_piece(text, &width);
	fputs(text, out);
}

/* A size and its unit count as one. */
static const char *next_word(char **rest)
{
	char *word = strsep(rest, " ");
	const char *unit = *rest;
	size_t length = strlen(word);

	if (unit && length && isdigit((unsigned char)word[length - 1]) &&
	    (after(unit, "B") || (*unit && after(unit + 1, "iB")))) {
		word[length] = ' ';
		strsep(rest, " ");
	}
	return word;
}

void print_wrapped(FILE *out, const char *text, unsigned indent)
{
	unsigned columns = terminal_size(STDOUT_FILENO).columns;
	DM_AUTO_FREE char *copy = must(strdup(text));
	bool wraps = isatty(STDOUT_FILENO);
	unsigned at = indent;
	bool first = true;

	/* A narrow terminal has no room for a deep margin. */
	indent = indent + 24 > columns ? dm_min(indent, columns / 4) : indent;
	for (char *rest = copy; rest; first = false) {
		const char *word = next_word(&rest);

		if (wraps && at > indent && at + !first + text_width(word) > columns) {
			fprintf(out, "\n%*s", (int)indent, "");
			at = indent;
		} else if (!first) {
			fputc(' ', out);
			at++;
		}
		fputs(word, out);
		at += text_width(word);
	}
	fputc('\n', out);
}
