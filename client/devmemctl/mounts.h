/* Finding devmemfs mounts, and where a path lies in one. */
#pragma once

#include "text.h"

#define NOTHING_MOUNTED "no devmemfs is mounted; devmemctl doctor says what this machine offers"

enum place {
	PLACE_TOP,    /* of a mount */
	PLACE_DEVICE, /* a device's own directory */
	PLACE_DIRECTORY,
	PLACE_FILE,
};

/* Follows links, and opens no buffer. Gives -ENOTTY for a path on another filesystem, and
 * -ENODATA for a control file or a special one. */
int place_of(const char *path, enum place *place);

/* Adds the directory of each device under the top of a mount. */
int list_devices(const char *top, struct strings *paths);

/* Adds the directory of every mounted device, once. Where that cannot be reached, as in a
 * container or after the daemon's death, it adds the mount point. Other users' mounts are left out,
 * and so is anything outside DEVMEMCTL_ROOT. */
void find_devices(struct strings *paths);

/* The mounts are read once, unless this is called. */
void forget_mounts(void);

/* These take a path from realpath(), and return NULL or a string for the caller to free. */

/* What the daemon calls it: "/ram0/buffers/x", or "/" for the top. */
char *inner_path(const char *real);

/* The directory of the device that it is on, through any mount that has it. */
char *device_directory(const char *real);

/* That; or else the highest directory above it on the same mount. */
char *widest_directory(const char *real);
