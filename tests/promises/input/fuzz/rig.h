/* An engine with no kernel, for the targets whose input takes effect. It has `ram0`, with the banks
 * of a PVA, and `card`, with those of a V80. */
#pragma once

#include "../../../../fs/control/files.h"
#include "fuzz.h"

/* The caller is a process of our own that has nothing open but these. */
enum {
	CALLERS_MEMORY = 3,
	CALLERS_SOCKET
};

struct rig {
	struct dm_engine engine;
	struct dm_device *ram, *card;
	pid_t caller;
	int sockets[2]; /* the first is the caller's too */
};

struct rig *rig(void);
struct dm_command_context rig_context(void);

/* Makes buffers/{a,pool} and regions/{view,mirror,flat,deep} on `ram0`. */
void rig_furnish(void);
/* Removes every file, and requires that no memory and no pin is left. */
void rig_clear(void);
/* Every file with its size and kind, and what regions are made of. The caller frees it. */
char *rig_state(void);
/* Returns a reference. */
struct dm_node *rig_find(const char *path);
/* Writes to a control file of `ram0` in one piece, and closes it. */
int rig_write(const char *control, const char *data, size_t size);
