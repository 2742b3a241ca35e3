/* A tier's file as a store file. The owner of each of that store's inodes is a node. */
#pragma once

#include <dm/store.h>

/* Keeps the tier's file in use until the store file is next idle. False if it is gone. */
bool dm_tier_file_use(struct dm_store_file *base);
/* Compares the tier's file with the version, without asking the tier's own store, and shows its
 * attributes. Returns whether the store file is still not stale. */
bool dm_tier_file_compare(struct dm_store_file *base);

/* dm_store_ops. */
void dm_tier_free_file(struct dm_store_file *base);
int dm_tier_open_file(struct dm_store_file *base, bool writable);
bool dm_tier_outlives_names(struct dm_store_file *base);
void dm_tier_idle(struct dm_store_file *base, bool has_pages, bool has_changes);
void dm_tier_close_idle(struct dm_store_file *base);
int dm_tier_stat_now(struct dm_store_file *base, struct stat *status);
uint64_t dm_tier_next_data(struct dm_store_file *base, uint64_t offset);
bool dm_tier_get_version(struct dm_store_file *base, struct dm_version *version);
