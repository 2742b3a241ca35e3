/* Whole transfers on descriptors, and the small files of /proc and /sys. */
#pragma once

#include <dm/text.h>

#include <fcntl.h>

/* Reads all of `range`, with zeros for what lies past the end of the file. */
int dm_read_at(int fd, struct dm_range range, void *data);
int dm_write_at(int fd, struct dm_range range, const void *data);

/* The first run of `range` that is not in a hole, or an empty one; all, if the file cannot tell. */
struct dm_range dm_first_data(int fd, struct dm_range range);

/* A path for whatever `fd` refers to, valid until the end of the statement. It serves calls that
 * refuse an O_PATH descriptor, and opens the same file again with other flags. */
#define DM_FD_PATH(fd) DM_TEXT("/proc/self/fd/%d", fd)

/* A file's text, for the caller to free; NULL if it is empty or cannot be read. */
char *dm_read_text(int directory, const char *path);
/* The number after the first `label` in it, which may be ""; or else `otherwise`. */
uint64_t dm_read_number(int directory, const char *path, const char *label, uint64_t otherwise);
int dm_write_number(const char *path, uint64_t number);
