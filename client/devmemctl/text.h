/* Strings. Whatever here allocates ends the program if there is no memory. */
#pragma once

#include <dm/text.h>

void *must(void *allocated);

/* The caller frees it. */
#define formatted(...) ((char *)must(dm_format(__VA_ARGS__)))

/* Makes room for one more item after `*count`, and returns it zeroed. */
#define APPEND(items, count)                                                                       \
	({                                                                                         \
		(items) = make_room(items, count, sizeof(*(items)));                               \
		&(items)[(count)++];                                                               \
	})
void *make_room(void *items, size_t count, size_t size);

/* Owns copies of its items. */
struct strings {
	char **items;
	size_t count;
};

void strings_add(struct strings *strings, const char *text);
bool strings_have(const struct strings *strings, const char *text);
void strings_free(struct strings *strings);
#define AUTO_STRINGS DM_CLEANUP(strings_free)

/* Adds the file's lines, without their newlines. Returns 0 or -errno. */
int strings_read(struct strings *lines, const char *path);

/* Text in memory that is written as a stream. */
struct page {
	FILE *out;
	char *text;
	size_t size;
};

FILE *page_open(struct page *page);
/* What has been written so far. It is the page's, and valid until the next write. */
char *page_text(struct page *page);
void page_free(struct page *page);
#define AUTO_PAGE DM_CLEANUP(page_free)

/* What follows `prefix` in `text`, or NULL. */
const char *after(const char *text, const char *prefix);

/* What follows `directory` in `path`: "" or "/more". NULL if `path` is not at or under it. */
const char *path_under(const char *path, const char *directory);

/* The caller frees it. */
char *path_join(const char *directory, const char *name);

/* The candidate that `word` is most likely a slip for, or NULL. */
const char *nearest(const char *word, const struct strings *candidates);
