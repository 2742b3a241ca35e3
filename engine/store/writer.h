/* The right to write a store. */
#pragma once

#include <dm/store.h>

/* Waits for a writer that is still saving; then, unless the store is `readonly`, takes its place or
 * gives -EBUSY. `path` is for the sentence. */
int dm_store_take_turn(struct dm_store *store, const char *path, struct dm_error *error);
void dm_store_end_turn(struct dm_store *store);
