/* The parts of the FUSE protocol that depend on the version of libfuse or of the kernel:
 * passthrough, shared mappings with direct I/O, O_TMPFILE, and set-id bits that the daemon clears.
 */
#pragma once

#include "../fs.h"

#if defined FUSE_CAP_PASSTHROUGH && defined HAVE_FUSE_CUSTOM_IO
#define DM_LIBFUSE_3_17 1
#else
#define DM_LIBFUSE_3_17 0
#endif

/* Before mounting: keeps libfuse from answering INIT by itself, ahead of the next call. */
void dm_kernel_defer_init(struct fuse_session *session);

/* Steps in between libfuse and the kernel, before the first request. */
int dm_kernel_intercept(struct fuse_session *session);

/* Ends the INIT handler: asks for those parts, where the kernel has them. */
void dm_kernel_negotiate(struct fuse_conn_info *connection);

/* Looks at a request before libfuse does, on the thread that will serve it. */
void dm_kernel_observe(const struct fuse_buf *request);

/* The best access that the kernel agreed to, once INIT has been served. */
enum dm_access dm_kernel_best_access(struct dm_kernel_ops *kernel);

/* Linux 6.6 to 6.8 offer shared mappings with direct I/O, but could not write them back until
 * commit 9511176bbaee. Nothing shows whether one of them has had that fix. */
bool dm_kernel_may_lose_mapped_writes(void);
/* Whether close(2) can be told to send no FLUSH. */
bool dm_kernel_skips_flush(void);
/* Whether a page counts as being written back until we have answered its WRITE. */
bool dm_kernel_writes_back_in_place(void);

/* Whether this thread's WRITE or SETATTR must clear the set-id bits. */
bool dm_kernel_drops_set_id(void);

/* Whether this thread's CREATE is really for O_TMPFILE, as before libfuse 3.17. */
bool dm_kernel_wants_tmpfile(void);

/* For this thread's next reply, to an OPEN or a CREATE. `backing_id` may be 0. */
void dm_kernel_amend_open(struct fuse_file_info *info, int backing_id, bool skip_flush);

/* For dm_kernel_ops. */
int dm_kernel_expose(struct dm_kernel_ops *kernel, int fd);
void dm_kernel_withdraw(struct dm_kernel_ops *kernel, int backing_id);
