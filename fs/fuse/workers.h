/* The threads that serve requests. */
#pragma once

#include "../fs.h"

struct dm_workers;

/* Serves the kernel's INIT on this thread. */
int dm_workers_greet(struct fuse_session *session);

/* Writes to the eventfd `ended` once the filesystem has been unmounted. */
int dm_workers_start(struct fuse_session *session, int ended, struct dm_workers **started);
void dm_workers_stop(struct dm_workers *workers);
uint64_t dm_workers_requests(const struct dm_workers *workers);

/* DM_REQUEST_SIZE bytes that belong to the calling worker, for any request but a WRITE. */
void *dm_worker_scratch(void);

/* Lets the calling worker's request be answered early, should its caller be killed while it stalls.
 * The request must change nothing, and keep by itself the node and the handle that it uses. */
void dm_worker_allow_abandoning(void);
