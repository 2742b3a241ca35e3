/* The FUSE session: mounting, and the kernel's side of the engine. */
#pragma once

#include "../config/config.h"
#include "../fs.h"

/* Sets up `fs` and its engine, with no session yet. It starts out zeroed. */
void dm_fs_init(struct dm_fs *fs);

/* Mounts, and agrees with the kernel on the best access. Serves nothing else yet. */
int dm_session_open(struct dm_fs *fs, const char *source, const struct dm_strings *options,
		    enum dm_access *best, struct dm_error *error);

/* Unmounts, if that is still to do. No worker and no job is left. */
void dm_session_close(struct dm_fs *fs);

/* To be called about once a second: rewinddir(3) reads the kernel's listing with no request. */
void dm_expire_open_listings(struct dm_fs *fs);
