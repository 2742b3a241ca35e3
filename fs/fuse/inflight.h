/* Write-back requests that a worker has read and not yet answered. Before Linux 6.16 the kernel
 * copies a page and calls it written, so only the daemon can wait for those. */
#pragma once

#include "../fs.h"

/* read(2) of the next request. It may be interrupted by SIGUSR1, which workers handle. */
ssize_t dm_inflight_read(int fd, void *buffer, size_t size);
/* This thread has answered its request. */
void dm_inflight_done(void);

/* Waits for the write-back of `id` that has left the kernel's queue. */
void dm_inflight_await(fuse_ino_t id);
