/* What /proc says of the process behind a request. */
#pragma once

#include <dm/base.h>

#define DM_SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))

struct dm_process {
	pid_t pid; /* of the whole process */
	pid_t parent;
	bool is_uninterruptible; /* it sleeps in the kernel, as for the lock of a page */
	bool has_program;        /* false while it exits, and in the middle of an exec */
	char name[16];
	mode_t umask;
	uint64_t capabilities; /* the effective ones, in its own user namespace */
	uint64_t pending;      /* signals that are waiting and not blocked; as DM_SIGNAL_BIT() */
};

/* `thread` is a request's pid. On failure, `process` has that pid and the name "?". */
int dm_process_read(pid_t thread, struct dm_process *process);

/* The mode of a file that a command makes for that thread: 0644, less its umask. */
mode_t dm_process_file_mode(pid_t thread);

/* Whether that thread has CAP_FOWNER or CAP_CHOWN over the files of `owner`. */
bool dm_process_overrides_owner(pid_t thread, uid_t owner);

/* Whether that thread's process, or an ancestor that it may have inherited it from, has a
 * descriptor of the FUSE inode `node_id`, whose path contains `name`. Gives 1 or 0, or -errno for a
 * thread that we cannot see. */
int dm_process_has_open(pid_t thread, const char *name, uint64_t node_id);

/* A copy of the descriptor `fd` of that thread's process. Gives -EBADF if it has none such, -EPERM
 * without the right to trace it, and -ESRCH for a process that we cannot see. */
int dm_process_take_fd(pid_t thread, int fd);
