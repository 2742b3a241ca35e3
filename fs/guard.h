/* A small process that aborts the FUSE connection if the daemon dies.
 *
 * The kernel does that by itself once /dev/fuse is closed. But a thread that is waiting for the
 * kernel to write mapped pages back cannot be killed, and keeps it open: it would wait for the dead
 * workers for ever, and every client with it. */
#pragma once

#include <sys/types.h>

/* Runs on the main thread, before any file has memory for the guard to inherit. Returns the guard's
 * pid, or 0 if the connection's `abort` file cannot be had. */
pid_t dm_guard_start(const char *mountpoint);
void dm_guard_dismiss(pid_t guard);
