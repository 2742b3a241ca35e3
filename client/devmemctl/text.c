#include "text.h"

#include <ctype.h>

#define LONGEST_SLIP 32

void *must(void *allocated)
{
	if (allocated)
		return allocated;
	fputs("devmemctl: out of memory\n", stderr);
	exit(EXIT_FAILURE);
}

void *make_room(void *items, size_t count, size_t size)
{
	/* It doubles at each power of two, so the room need not be kept anywhere. */
	if (!(count & (count - 1)))
		items = must(reallocarray(items, count ? 2 * count : 1, size));
	memset((char *)items + count * size, 0, size);
	return items;
}

void strings_add(struct strings *strings, const char *text)
{
	*APPEND(strings->items, strings->count) = must(strdup(text));
}

bool strings_have(const struct strings *strings, const char *text)
{
	for (size_t i = 0; i < strings->count; i++)
		if (!strcmp(strings->items[i], text))
			return true;
	return false;
}

void strings_free(struct strings *strings)
{
	for (size_t i = 0; i < strings->count; i++)
		free(strings->items[i]);
	free(strings->items);
	*strings = (struct strings){ 0 };
}

int strings_read(struct strings *lines, const char *path)
{
	FILE *file = fopen(path, "re");
	DM_AUTO_FREE char *line = NULL;
	size_t room = 0;
	int result;

	if (!file)
		return -errno;
	while (getline(&line, &room, file) > 0) {
		line[strcspn(line, "\n")] = '\0';
		strings_add(lines, line);
	}
	result = ferror(file) ? -errno : 0;
	fclose(file);
	return result;
}

FILE *page_open(struct page *page)
{
	return page->out = must(open_memstream(&page->text, &page->size));
}

char *page_text(struct page *page)
{
	return must(fflush(page->out) || ferror(page->out) ? NULL : page->text);
}

void page_free(struct page *page)
{
	if (page->out)
		fclose(page->out);
	free(page->text);
	*page = (struct page){ 0 };
}

const char *after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) != 0 ? NULL : text + strlen(prefix);
}

const char *path_under(const char *path, const char *directory)
{
	const char *rest = after(path, directory);

	if (!strcmp(directory, "/"))
		return rest && *rest ? path : rest;
	return rest && (!*rest || *rest == '/') ? rest : NULL;
}

char *path_join(const char *directory, const char *name)
{
	size_t length = strlen(directory);

	return formatted("%s%s%s", directory, length && directory[length - 1] == '/' ? "" : "/",
			 name);
}

/* Letters added, dropped, changed or swapped with a neighbour. */
static size_t slips_between(const char *typed, const char *meant)
{
	size_t cost[LONGEST_SLIP + 1][LONGEST_SLIP + 1];
	size_t rows = strnlen(typed, LONGEST_SLIP);
	size_t columns = strnlen(meant, LONGEST_SLIP);

	for (size_t i = 0; i <= rows; i++) {
		for (size_t j = 0; j <= columns; j++) {
			int letter = i ? tolower((unsigned char)typed[i - 1]) : 0;

			cost[i][j] = i + j;
			if (!i || !j)
				continue;
			cost[i][j] = dm_min(dm_min(cost[i - 1][j], cost[i][j - 1]) + 1,
					    cost[i - 1][j - 1] + (letter != meant[j - 1]));
			if (i > 1 && j > 1 && letter == meant[j - 2] &&
			    typed[i - 2] == meant[j - 1])
				cost[i][j] = dm_min(cost[i][j], cost[i - 2][j - 2] + 1);
		}
	}
	return cost[rows][columns];
}

const char *nearest(const char *word, const struct strings *candidates)
{
	size_t length = strlen(word);
	size_t fewest = length > 4 ? 3 : 2;
	const char *best = NULL;

	for (size_t i = 0; i < candidates->count; i++) {
		const char *candidate = candidates->items[i];
		bool shortened = length >= 3 && !strncasecmp(word, candidate, length);
		size_t slips = shortened ? 1 : slips_between(word, candidate);

		if (slips < fewest) {
			fewest = slips;
			best = candidate;
		}
	}
	return best;
}
