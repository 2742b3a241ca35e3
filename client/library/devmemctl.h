/* What devmemctl needs beyond devmemfs.h. This call is private, and changes with it. */
#pragma once

#include <devmemfs.h>

/* devmemfs_command_at(), or with no `name` devmemfs_command(). Whatever the result, `note` gets
 * what the command has to remark, such as that `verify` found no checksums; or "". */
int devmemfs_private_command(int fd, const char *verb, const char *name, int source,
			     const char *arguments, struct devmemfs_error *note,
			     struct devmemfs_error *error);
