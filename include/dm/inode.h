/* What a tree and a store say to each other about inodes. */
#pragma once

#include <dm/base.h>

#include <sys/stat.h>

struct dm_inode_key {
	uint64_t device, number;
};

/* What a new inode is to be. */
struct dm_create_args {
	mode_t mode; /* with the type */
	dev_t rdev;
	const char *target; /* of a symbolic link */
	uid_t uid;
	gid_t gid;
};

/* What to change. Set `uid` and `gid` to -1, and a time to UTIME_OMIT, to leave it. */
struct dm_attributes {
	bool has_mode;
	mode_t mode;
	uid_t uid;
	gid_t gid;
	struct timespec times[2]; /* access, modification */
};

#define DM_NO_ATTRIBUTES                                                                           \
	((struct dm_attributes){                                                                   \
		.uid = (uid_t)-1,                                                                  \
		.gid = (gid_t)-1,                                                                  \
		.times = { { .tv_nsec = UTIME_OMIT }, { .tv_nsec = UTIME_OMIT } } })

typedef int dm_entry_visitor(void *context, const char *name, uint64_t id, mode_t type);
