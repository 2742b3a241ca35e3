/* The encodings that editors save text in. */
#pragma once

#include <dm/error.h>

/* Converts UTF-16 to UTF-8, leaves any other bytes as they are, and drops a byte-order mark.
 * Refuses a NUL. The caller frees `*decoded`. */
int dm_decode_text(const char *bytes, size_t size, char **decoded, struct dm_error *error);
