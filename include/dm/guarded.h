/* Copying to or from a mapping that may be taken away, as when its file shrinks, its filesystem
 * fills or its memory is poisoned. */
#pragma once

#include <dm/base.h>

/* memcpy(), but returns -EIO where that would raise SIGBUS. The first call installs a handler for
 * the process; any other SIGBUS is dealt with as it was before. */
int dm_guarded_copy(void *to, const void *from, size_t length);

/* The same from or to I/O memory, like the kernel's memcpy_fromio() and memcpy_toio(): each of its
 * bytes is touched once, by a naturally aligned access. On arm64 any other access to it faults. */
int dm_guarded_read_io(void *to, const void *from, size_t length);
int dm_guarded_write_io(void *to, const void *from, size_t length);

/* dm_guarded_copy() with stores that go round the processor's cache, and so need not read each line
 * first. That pays for a part of something larger than DM_BEYOND_CACHE. */
int dm_guarded_stream(void *to, const void *from, size_t length);

#define DM_BEYOND_CACHE (32 * DM_MIB)
