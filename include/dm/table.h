/* uthash, set to report a lack of memory instead of exiting. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* Whether the last HASH_ADD of `item` worked. */
#define DM_HASH_ADDED(item) ((item)->hh.tbl != NULL)
