/* A store: a directory of ordinary files. Others may write it, so everything in it is reached by
 * descriptor, beneath its root, and through no symbolic link. */
#pragma once

#include <dm/node.h>
#include <dm/source.h>

/* Our own files, at the top of the store and hidden from the mount. */
#define DM_STORE_PRIVATE ".devmemfs"

/* How long we wait for a remote store's client to give up what it has cached. */
#define DM_STORE_LAG_MS 1500

/* For opening by name what should be a regular file, but may have been replaced by anything. */
#define DM_OPEN_WARILY (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW | O_CLOEXEC)

struct dm_store {
	int root;
	int lock; /* a writer's lock file, or negative */
	dev_t filesystem;
	bool readonly;
	/* Not a local filesystem that we know. Its names and attributes may be out of date, an
	 * O_PATH descriptor does not keep a file there, a flush may change times, and an inode may
	 * get another number once the kernel has forgotten it. */
	bool remote;
	pthread_rwlock_t paths;
	pthread_mutex_t names[61];
};

/* Takes the right to write, unless `readonly`. Waits for a daemon that is still saving. */
int dm_store_open(const char *path, bool readonly, const char *mountpoint, struct dm_store **opened,
		  struct dm_error *error);
/* Tells new mounts to wait for us, rather than give up. */
void dm_store_announce_leaving(struct dm_store *store);
void dm_store_close(struct dm_store *store);

bool dm_store_is_remote(int root);

/* The status of `name` in the directory `fd`, or with "", of `fd` itself: from the server, where
 * there is one. A file that is no longer there gives -ESTALE. */
int dm_store_examine(const struct dm_store *store, int fd, const char *name, struct stat *status);

/* After an answer that an outdated cache would explain: pauses, and says whether to ask again.
 * `*since_ms` is 0 the first time. */
bool dm_store_lags(const struct dm_store *store, uint64_t *since_ms);

/* fsync(), on a store that may have none for directories. */
int dm_store_sync_directory(int fd);

/* Opens `route` from the root, with O_NOFOLLOW added. */
int dm_store_open_route(struct dm_store *store, const char *route, int flags);

/* A node is one inode. A directory is also any other that takes its path and has the same rights,
 * so that the pins below it carry over. */
bool dm_store_is_node(struct dm_node *node, const struct stat *status);

/* An O_PATH descriptor for the node, or -ESTALE if none of its names leads to it any more. The
 * second form holds the `paths` lock. */
int dm_store_reach(struct dm_node *node);
int dm_store_reach_locked(struct dm_node *node);
/* The same, but open for reading, which makes a remote store check the name with its server. */
int dm_store_open_node(struct dm_node *node);

/* Opens the file behind `fd` again in spite of its mode, if we own it. A daemon without privilege
 * needs this: data is written back after its writer has made the file read-only, as git does. */
int dm_store_force_open(int fd, int flags);

/* Until the end of the block, what this thread creates belongs to `uid` and `gid`. */
#define DM_CREATE_AS(uid, gid)                                                                     \
	DM_CLEANUP(dm_store_act_as_self) bool acting = dm_store_act_as(uid, gid)
bool dm_store_act_as(uid_t uid, gid_t gid);
void dm_store_act_as_self(const bool *acting);

/* Creates NAME.conflict-N beside the node, and returns a descriptor to write it. It is for the
 * node's owner alone, since the old file may have had an ACL that went with it. */
int dm_store_create_conflict(struct dm_node *node, char *name, size_t size);

/* Shows the mode, owner and link count in `status`. Holds the node's lock. */
void dm_store_show_identity(struct dm_node *node, const struct stat *status);
