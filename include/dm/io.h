/* Whole transfers on descriptors. */
#pragma once

#include <dm/base.h>

/* Reads all of `range`, with zeros for what lies past the end of the file. */
int dm_read_at(int fd, struct dm_range range, void *data);
int dm_write_at(int fd, struct dm_range range, const void *data);

/* A path for whatever `fd` refers to, valid until the end of the statement. It serves calls that
 * refuse an O_PATH descriptor, and opens the same file again with other flags. */
#define DM_FD_PATH(fd) (dm_fd_path(fd).text)
struct dm_fd_path {
	char text[32];
};
struct dm_fd_path dm_fd_path(int fd);
