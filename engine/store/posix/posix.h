/* A store that is a directory of ordinary files. Others may write it, so everything in it is
 * reached by descriptor, beneath its root, and through no symbolic link. A handle's id is an O_PATH
 * descriptor. */
#pragma once

#include <dm/io.h>
#include <dm/store.h>

#include <fcntl.h>

/* For opening by name what should be a regular file, but may have been replaced by anything. */
#define OPEN_UNTRUSTED (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW | O_CLOEXEC)

struct posix_store {
	struct dm_store base;
	int root;
	int lock; /* the writer's lock file, or negative */
	/* Not a local filesystem that we know. Its names and attributes may be out of date, an
	 * O_PATH descriptor does not keep a file there, a flush may change times, and an inode may
	 * get another number once the kernel has forgotten it. */
	bool remote;
};

#define STREAMS 4

enum posix_fd {
	FD_PATH,
	FD_READ,
	FD_DIRECT,
	FD_WRITE,
	FD_CONFLICT,
	FD_STREAM, /* the first of STREAMS */
	FD_COUNT = FD_STREAM + STREAMS
};

/* The inode when we last saw or changed it. Its size and times are the file's version. */
struct known_inode {
	uint64_t size;
	struct timespec mtime, ctime;
	mode_t mode;
	uid_t uid;
	gid_t gid;
	uint32_t nlink;
};

struct posix_file {
	struct dm_store_file base;
	uint64_t number; /* of its inode */

	/* These change under both the inode lease and the lock, and are read under either. */
	struct known_inode known;
	uint16_t changing; /* our own changes under way, which `known` is yet to show */
	bool outdated;     /* the inode could not be examined after the last of them */
	bool removed;      /* remote: by us, though the store may keep it under a hidden name */

	/* Under the lock. */
	int fds[FD_COUNT];
	struct stream *streams; /* NULL, or one for each FD_STREAM */
	uint64_t racy_until_ms; /* when a change can no longer leave its times as they are; or 0 */
	enum __attribute__((packed)) {
		FDS_IN_USE,
		FDS_UNWANTED,
		PATH_FD_OPTIONAL, /* the others are unwanted, as with the next */
		PATH_FD_PREFERRED
	} demand;
	bool path_fd_claimed; /* from the daemon's budget of descriptors */
	uint16_t removing;    /* our changes under way that may take its last name */

	/* Remote: data of ours is on its way, and may set the times when it arrives. */
	atomic_bool unflushed;
	atomic_bool unsynced, no_direct, may_have_record;
	atomic_bool written; /* since FD_WRITE was opened */
	/* The kernel reports a failed flush once, and the next sync must still fail. */
	atomic_int flush_failure;
	_Atomic uint64_t renames; /* in the store, when FD_PATH was last looked up again */
};

/* Each takes a pointer to the generic part. */
#define POSIX_STORE(generic) DM_CONTAINER(generic, struct posix_store, base)
#define POSIX_FILE(generic) DM_CONTAINER(generic, struct posix_file, base)
#define SOURCE_FILE(generic) DM_CONTAINER(generic, struct posix_file, base.source)

static inline struct posix_store *store_of(const struct posix_file *file)
{
	return POSIX_STORE(file->base.store);
}

static inline const struct dm_store_upcalls *upcalls_of(const struct posix_file *file)
{
	return file->base.store->config.upcalls;
}

static inline bool has_our_number(const struct posix_file *file, const struct stat *status)
{
	return status->st_ino == file->number || file->base.store->by_path;
}

/* remote.c */

bool dm_posix_is_remote(int root);
/* Whether it is an object store's client. Those go by path, and are read through streams.c. */
bool dm_posix_is_object_store(dev_t device);
/* The status of `name` in the directory `fd`, or with "", of `fd` itself: from the server, where
 * there is one. A file that is no longer there gives -ESTALE. */
int dm_posix_examine(const struct posix_store *store, int fd, const char *name,
		     struct stat *status);
/* After an answer that an outdated cache would explain: pauses, and says whether to ask again.
 * `*since_ms` is 0 the first time. */
bool dm_posix_lags(const struct posix_store *store, uint64_t *since_ms);
/* fsync(), on a store that may have none for directories. */
int dm_posix_sync_directory(int fd);

/* identity.c. A daemon that is not root's is always itself. */

/* What a thread was before it borrowed ids or groups. All zeros: it has borrowed none. */
struct posix_identity {
	bool has_ids;
	uid_t uid;
	gid_t gid;
	gid_t *groups;
	int group_count;
};

/* `name` in the directory `fd`, or with "", `fd` itself. */
struct posix_at {
	int fd;
	const char *name;
};

#define MOST_OWNERS 3
#define AUTO_IDENTITY DM_CLEANUP(dm_posix_restore_identity) struct posix_identity

/* Until the end of the block, this thread is `uid` and `gid`, and what it creates is theirs. */
#define ACT_AS(uid, gid) AUTO_IDENTITY acting = dm_posix_act_as(uid, gid)

/* Evaluates `call`, which creates something in `directory` or gives -errno, as `uid` and `gid`. If
 * that is refused, the user's right came from the directory's group, and it is tried with that. */
#define CREATE_AS(uid, gid, directory, call)                                                       \
	({                                                                                         \
		ACT_AS(uid, gid);                                                                  \
		int made_ = (call);                                                                \
		made_ == -EACCES && (uid) && dm_posix_join_group(&acting, directory) ? (call)      \
										     : made_;      \
	})

/* Evaluates `call`, which gives -errno on failure. For as long as the store refuses, evaluates it
 * again as the owner of each posix_at that follows, with the groups of them all. */
#define AS_OWNERS(call, ...)                                                                       \
	({                                                                                         \
		const struct posix_at inodes_[] = { __VA_ARGS__ };                                 \
		AUTO_IDENTITY saved_ = { 0 };                                                      \
		int result_ = (call);                                                              \
		_Static_assert(DM_COUNT(inodes_) <= MOST_OWNERS, "too many inodes");               \
		for (size_t i_ = 0; i_ < DM_COUNT(inodes_) && is_refusal(result_); i_++)           \
			if (dm_posix_act_as_owner(&saved_, inodes_, DM_COUNT(inodes_), i_))        \
				result_ = (call);                                                  \
		result_;                                                                           \
	})
/* The same for a system call that concerns one inode. */
#define AS_OWNER(fd, system_call) AS_OWNERS(dm_sys(system_call), { fd, "" })

static inline bool is_refusal(int result)
{
	return result == -EACCES || result == -EPERM;
}

struct posix_identity dm_posix_act_as(uid_t uid, gid_t gid);
bool dm_posix_join_group(struct posix_identity *saved, int directory);
bool dm_posix_act_as_owner(struct posix_identity *saved, const struct posix_at *inodes,
			   size_t count, size_t which);
void dm_posix_restore_identity(struct posix_identity *saved);

/* routes.c */

/* Opens the store's directory, at a `path` that may have symbolic links. */
int dm_posix_open_root(const char *path);
/* Opens `route` from the root, with O_NOFOLLOW added. */
int dm_posix_open_route(struct posix_store *store, const char *route, int flags);
/* Opens the owner's inode, or gives -ESTALE if none of its names leads to it any more. The second
 * form holds `paths`. */
int dm_posix_reach(struct posix_store *store, struct dm_node *owner, int flags);
int dm_posix_reach_locked(struct posix_store *store, struct dm_node *owner, int flags);

/* writer_lease.c */

/* Waits for a writer that is still saving; then, unless `readonly`, takes the lease or gives
 * -EBUSY. */
int dm_posix_take_writer_lease(struct posix_store *store, struct dm_error *error);
void dm_posix_end_writer_lease(struct posix_store *store);
void dm_posix_announce_leaving(struct dm_store *base);

/* descriptors.c */

/* One of the file's descriptors if it is open, or -1. It lasts while the file is in use. */
int dm_posix_held_fd(struct posix_file *file, enum posix_fd which);
/* Keeps the result of an open, unless another thread was quicker, and returns the one kept. */
int dm_posix_keep_fd(struct posix_file *file, enum posix_fd which, int opened);
/* The O_PATH descriptor, which holds on to the file whatever becomes of its names; or -ESTALE. */
int dm_posix_find(struct posix_file *file);
/* A new descriptor of the inode of `fd`, which may be an O_PATH one. */
int dm_posix_reopen(int fd, int flags);
/* Any other of the file's descriptors, opened as needed. */
int dm_posix_fd(struct posix_file *file, enum posix_fd which);
int dm_posix_open_file(struct dm_store_file *base, bool writable);
bool dm_posix_outlives_names(struct dm_store_file *base);
void dm_posix_idle(struct dm_store_file *base, bool has_pages, bool has_changes);
void dm_posix_close_idle(struct dm_store_file *base);

/* coherence.c */

void dm_posix_init_coherence(struct posix_file *file, const struct stat *status);
/* Looks for changes from outside, and gives -ESTALE if there are any. */
int dm_posix_revalidate(struct dm_source *source);
/* Whether `name` in `directory`, which had `status` a moment ago, is still this file. */
bool dm_posix_is_at(struct posix_file *file, int directory, const char *name,
		    const struct stat *status);
/* The store has said that the file is gone. */
void dm_posix_note_loss(struct posix_file *file);
/* Brackets a change of our own, so that it is not taken for someone else's. Beginning returns the
 * O_PATH descriptor, or -ESTALE; only a change that began is ended. */
int dm_posix_begin_change(struct posix_file *file);
void dm_posix_end_change(struct posix_file *file, bool data_changed);
/* Within a change, brackets an attempt to take a name. It begins only for the last name. */
bool dm_posix_begin_removal(struct posix_file *file);
void dm_posix_end_removal(struct posix_file *file, bool removed);
/* Whether we took its last name on a remote store. Waits for an attempt that is under way. */
bool dm_posix_was_removed(struct dm_source *source);
/* Whether we did so on a store that keeps nothing without its name. */
bool dm_posix_is_lost(struct posix_file *file);
/* All that we wrote has reached the store. */
void dm_posix_flushed(struct posix_file *file);
bool dm_posix_is_recordable(struct dm_store_file *base);
bool dm_posix_get_version(struct dm_store_file *base, struct dm_version *version);

/* read.c */

int dm_posix_read(struct dm_source *source, struct dm_range range, void *data,
		  struct dm_error *error);
int dm_posix_read_uncached(struct dm_store_file *base, struct dm_range range, void *data,
			   struct dm_error *error);
int dm_posix_peek(struct dm_source *source, struct dm_range range, void *data);
uint64_t dm_posix_seek(struct dm_source *source, uint64_t offset, bool hole);
uint64_t dm_posix_next_data(struct dm_store_file *base, uint64_t offset);
int dm_posix_stat_now(struct dm_store_file *base, struct stat *status);

/* streams.c */

int dm_posix_read_object(struct posix_file *file, struct dm_range range, void *data);

/* write.c */

extern const struct dm_source_ops dm_posix_source_ops;

/* records.c */

int dm_posix_read_record(struct dm_store_file *base, void **record, size_t *size);
int dm_posix_write_record(struct dm_store_file *base, const void *record, size_t size);
int dm_posix_remove_record(struct posix_file *file, bool durably);

/* names.c */

int dm_posix_lookup(const struct dm_store_handle *directory, const char *name,
		    struct dm_node *owner, struct dm_store_file *file, struct stat *status,
		    bool *same);
int dm_posix_is_link(const struct dm_store_handle *directory, const char *name,
		     struct dm_node *owner, struct dm_store_file *file, const struct stat *status);
int dm_posix_list(const struct dm_store_handle *directory, dm_entry_visitor *visit, void *context);
int dm_posix_create(const struct dm_store_handle *directory, const char *name,
		    const struct dm_create_args *args, struct stat *status);
int dm_posix_create_unnamed(const struct dm_store_handle *directory,
			    const struct dm_create_args *args, struct stat *status,
			    struct dm_store_file **file);
int dm_posix_link(const struct dm_store_handle *directory, const char *name,
		  const struct dm_store_handle *inode);
int dm_posix_remove(const struct dm_store_handle *directory, const char *name, mode_t type);
int dm_posix_rename(const struct dm_store_handle *source, const char *from,
		    const struct dm_store_handle *target, const char *to, unsigned flags);
