/* What the terminal can show, and text that is safe to show on it. */
#pragma once

#include "text.h"

enum color_choice {
	COLOR_AUTO,
	COLOR_ALWAYS,
	COLOR_NEVER,
};

/* Call it after setlocale(). */
void terminal_init(enum color_choice choice);

/* Whether `fd` is a terminal that takes escape sequences. */
bool terminal_is_capable(int fd);

struct size {
	unsigned columns, rows;
};

/* Of the terminal on `fd`; otherwise COLUMNS, or 100, by 24. */
struct size terminal_size(int fd);

enum style {
	PLAIN,
	BOLD,
	FAINT,
	RED,
	GREEN,
	YELLOW,
	CYAN,
};

/* The sequence that selects it, or "" if `fd` gets no colour. */
const char *style_on(int fd, enum style style);
#define STYLE(style) style_on(STDOUT_FILENO, style)

/* The first in a UTF-8 locale, else the second. */
const char *glyph(const char *unicode_text, const char *ascii);

/* `text` on one line, with \xNN for each byte that this locale cannot print. It lasts for seven
 * more calls, and is for the main thread. */
const char *shown(const char *text);

/* These take text that is already safe, and in which styles take no room. */

unsigned text_width(const char *text);

/* Prints as much of the start as fits in `columns`, and marks a cut. */
void print_start(FILE *out, const char *text, unsigned columns);

/* Likewise the end. The text has no styles. */
void print_end(FILE *out, const char *text, unsigned columns);

/* Prints the rest of a line that is at column `indent`. If standard output is a terminal, it breaks
 * at spaces and goes on at that column. */
void print_wrapped(FILE *out, const char *text, unsigned indent);
