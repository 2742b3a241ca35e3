/* Makes the back end of any open memory fail on demand. */
#pragma once

#include <dm/backend.h>

enum faulty_call {
	FAULTY_CREATE,
	FAULTY_RESIZE,
	FAULTY_POPULATE,
	FAULTY_RELEASE,
	FAULTY_READ,
	FAULTY_WRITE,
	FAULTY_EXPORT,
	FAULTY_CALLS,
};

/* Wraps `memory`, which nobody else is using yet, until it is closed. With `hide_host`, the memory
 * no longer offers pointers or files, so that every byte passes through `read` and `write`. */
void faulty_wrap(struct dm_memory *memory, bool hide_host);

/* The `nth` call of that kind from now, counting from 1, does nothing and returns `result`. An
 * `nth` of 0 takes the order back. */
void faulty_fail(struct dm_memory *memory, enum faulty_call call, unsigned nth, int result);
