/* The life of the daemon, from its configuration to the last byte saved. */
#pragma once

#include "config/config.h"

/* Mounts, calls `ready`, and serves until the unmount or a signal. Then saves, and returns. */
int dm_daemon_run(const struct dm_config *config, const char *source, const char *mountpoint,
		  void (*ready)(void), struct dm_error *error);
