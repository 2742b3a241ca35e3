/* The table of a device's holds, which hold.c keeps and hold_account.c reads. All of this holds the
 * lock of the holds. */
#pragma once

#include <dm/file.h>

TAILQ_HEAD(holders, dm_holder);

/* A file and its holders. */
struct dm_held {
	struct dm_file *file;
	struct holders holders;
	UT_hash_handle hh;
};

static inline struct dm_holds *dm_holds_of(const struct dm_file *file)
{
	return &dm_file_device(file)->holds;
}

static inline struct dm_held *dm_held_find(const struct dm_file *file)
{
	struct dm_held *held;

	HASH_FIND_PTR(dm_holds_of(file)->by_file, &file, held);
	return held;
}

/* dm_holds_admit(), for a caller that has the lock. */
int dm_held_admit(struct dm_file *file, uid_t uid, const struct dm_ranges *pages,
		  struct dm_error *error);
