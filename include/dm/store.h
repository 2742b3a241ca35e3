/* A store: where files last. It knows an inode only by its owner, an opaque pointer that it passes
 * to the upcalls. Each kind of store fills in dm_store_ops: a folder of engine/store/, or a tier.
 *
 * Operations and upcalls may wait, and hold no mutex, unless they say otherwise. */
#pragma once

#include <dm/inode.h>
#include <dm/lease.h>
#include <dm/source.h>

#include <sys/statvfs.h>

/* Our own files, at the top of the store and hidden from the mount. */
#define DM_STORE_PRIVATE ".devmemfs"

struct dm_node;

struct dm_store_stats {
	_Atomic uint64_t read_bytes, write_bytes, checksum_errors;
};

struct dm_store_config {
	const char *path, *mountpoint;
	const char *name; /* for the log */
	bool readonly;
	const struct dm_store_upcalls *upcalls;
	struct dm_store_stats *stats;
};

struct dm_store {
	const struct dm_store_ops *ops;
	struct dm_store_config config;
	struct stat root;  /* when it was opened */
	unsigned lag_ms;   /* how long its caches may give outdated answers */
	bool splits_links; /* it may take each hard link for a file of its own */
	bool by_path;      /* a file is whatever has its path, and inode numbers identify nothing */
	_Atomic uint64_t renames;  /* by_path: ours so far */
	bool read_revalidates;     /* a file's `read` looks for changes afterwards by itself */
	pthread_rwlock_t paths;    /* shared to follow a route, exclusive to rename */
	struct dm_lease names[61]; /* by hash: one name, across its lookup or change */
};

/* What others have done to a store file, as far as we know. Only DM_RACY is ever left for an
 * earlier state. docs/internals.md has the diagram. */
enum dm_coherence {
	DM_CURRENT, /* nothing: its version identifies its bytes */
	DM_RACY,    /* its times are coarse and recent, and a change could leave them as they are */
	DM_TOUCHED, /* its mode, owner or links were changed, which could hide a rewrite */
	DM_AMBIGUOUS, /* renamed, or rewritten with its mtime put back */
	/* In the last two it is stale. */
	DM_DETACHED,  /* replaced, removed or given up, but not known to have other bytes */
	DM_REWRITTEN, /* in place, though perhaps only appended to */
};

/* One regular file. It is in use during every call that does I/O. As a source it has no checksums:
 * those are a filter over it. */
struct dm_store_file {
	struct dm_source source;
	struct dm_store *store;
	struct dm_node *owner;
	/* Held from a look at the inode until the version agrees with it, and while its times are
	 * set. */
	struct dm_lease inode_lease;
	_Atomic enum dm_coherence coherence;
	pthread_mutex_t lock;
	_Atomic uint64_t generation;   /* from 1: rises with each new version */
	_Atomic uint64_t data_changes; /* ours, with those that failed halfway */
	_Atomic uint64_t outside_size; /* in the store, when we last looked */
};

/* What a store file was when we last saw or changed it. */
struct dm_version {
	uint8_t opaque[48];
	uint64_t tiebreak; /* where two files may have the same `opaque`; otherwise 0 */
	uint64_t size, generation;
};

enum dm_store_purpose {
	DM_TO_LOOK,
	DM_TO_USE_NAMES, /* in a directory, with `paths` held until the handle is put */
	DM_TO_CHANGE,    /* so that the change is not taken for someone else's */
	DM_TO_UNLINK,    /* a change that may take a name */
};

/* An inode, held for one operation whatever becomes of its names. */
struct dm_store_handle {
	struct dm_store *store;
	struct dm_node *owner;
	struct dm_store_file *file; /* if it is a regular one */
	enum dm_store_purpose purpose;
	int id;        /* means something to the store alone; or -errno */
	bool unlinked; /* set by the caller once it has taken a name */
	bool removing; /* set by the store: that name would be its last */
	/* Set by the caller of a lookup or a creation: where a tier puts a reference to its node.
	 */
	struct dm_node **found;
};

struct dm_store_ops {
	/* Tells new mounts to wait for us, rather than give up. */
	void (*announce_leaving)(struct dm_store *store);
	void (*close)(struct dm_store *store);
	int (*statfs)(struct dm_store *store, struct statvfs *status);
	int (*sync_all)(struct dm_store *store);

	/* Sets the handle's `id`: to -ESTALE if no name leads to the inode any more, or for a
	 * change, if the file is stale. Every handle is put, but only a good one is passed on. */
	void (*get)(struct dm_store_handle *handle);
	void (*put)(struct dm_store_handle *handle);

	/* Names. */
	/* Sets `*same` if the name still leads to the inode of `owner` and `file`, which may be
	 * NULL. A stale file is never the same. */
	int (*lookup)(const struct dm_store_handle *directory, const char *name,
		      struct dm_node *owner, struct dm_store_file *file, struct stat *status,
		      bool *same);
	/* The same question, for a new name whose `status` has the number of an inode we know.
	 * Gives 1 or 0; or -ENOENT for a name under which the store keeps a file that we have
	 * removed. */
	int (*is_link)(const struct dm_store_handle *directory, const char *name,
		       struct dm_node *owner, struct dm_store_file *file,
		       const struct stat *status);
	/* Visits with inode numbers for ids. */
	int (*list)(const struct dm_store_handle *directory, dm_entry_visitor *visit,
		    void *context);
	int (*create)(const struct dm_store_handle *directory, const char *name,
		      const struct dm_create_args *args, struct stat *status);
	int (*create_unnamed)(const struct dm_store_handle *directory,
			      const struct dm_create_args *args, struct stat *status,
			      struct dm_store_file **file);
	int (*link)(const struct dm_store_handle *directory, const char *name,
		    const struct dm_store_handle *inode);
	int (*remove)(const struct dm_store_handle *directory, const char *name, mode_t type);
	int (*rename)(const struct dm_store_handle *source, const char *from,
		      const struct dm_store_handle *target, const char *to, unsigned flags);

	/* Attributes, with the system calls' results. */
	int (*stat)(const struct dm_store_handle *inode, struct stat *status);
	int (*set_attributes)(const struct dm_store_handle *inode,
			      const struct dm_attributes *change);
	int (*read_link)(const struct dm_store_handle *inode, char **target);
	/* A NULL name lists them. */
	int (*get_xattr)(const struct dm_store_handle *inode, const char *name, void *value,
			 size_t size);
	/* A NULL value removes it. */
	int (*set_xattr)(const struct dm_store_handle *inode, const char *name, const void *value,
			 size_t size, int flags);
	/* Makes a file's attributes, or a directory's names, durable. */
	int (*sync)(const struct dm_store_handle *inode);

	/* Files. Their bytes are reached through `source`. */
	/* Returns NULL without memory. The caller sets the `owner`. */
	struct dm_store_file *(*new_file)(struct dm_store *store, const struct stat *status);
	void (*free_file)(struct dm_store_file *file);
	/* An open must get the file that has the name now, and keep it; or -ESTALE. */
	int (*open_file)(struct dm_store_file *file, bool writable);
	/* Whether the store will keep the file for us without a name. */
	bool (*outlives_names)(struct dm_store_file *file);
	/* Nobody is using the file. This never waits, and is called under the lock that keeps new
	 * users out. Then, with no lock, `close_idle` gives up what none of them has claimed. */
	void (*idle)(struct dm_store_file *file, bool has_pages, bool has_changes);
	void (*close_idle)(struct dm_store_file *file);
	/* As `source`'s read, but from the medium itself. */
	int (*read_uncached)(struct dm_store_file *file, struct dm_range range, void *data,
			     struct dm_error *error);
	/* These two, like `source`'s peek, see a stale file as it is now, past its old size too. */
	int (*stat_now)(struct dm_store_file *file, struct stat *status);
	uint64_t (*next_data)(struct dm_store_file *file, uint64_t offset);

	/* A file may have one record, which a filter keeps with it. The store removes that durably
	 * before the file's data changes. The first two never wait. */
	/* Whether a record of the version would be true and of use, once the file is synced. */
	bool (*is_recordable)(struct dm_store_file *file);
	/* Returns whether a record of it may be written now. */
	bool (*get_version)(struct dm_store_file *file, struct dm_version *version);
	/* Leaves `*record` NULL if there is none of at most `*size` bytes. The caller frees it. */
	int (*read_record)(struct dm_store_file *file, void **record, size_t *size);
	int (*write_record)(struct dm_store_file *file, const void *record, size_t size);
};

enum dm_store_event {
	DM_STORE_WILL_CHANGE, /* we are about to give the file a new version */
	DM_STORE_MODIFIED,    /* we have resized it or punched it, so its mtime is now */
	DM_STORE_CHANGED,     /* it may need syncing or sealing */
	DM_STORE_AMBIGUOUS,   /* degrade it to DM_DETACHED, if a reload would lose nothing */
	DM_STORE_GREW,        /* it has been appended to from outside */
};

/* What a store needs of the owners of its inodes. These never wait for the store, except as they
 * say, and may be called with the file's `inode_lease`. */
struct dm_store_upcalls {
	/* "./a/b", through the inode's name number `which`. Gives -ENOENT if it has no such name,
	 * and -ESTALE if that name is in a removed directory. */
	int (*route)(struct dm_node *owner, unsigned which, char **route);
	/* Its path for people, even after its removal, or NULL. The caller frees it. */
	char *(*path)(struct dm_node *owner);
	/* Gets a handle to look at the directory that it is or was in. Holds no lease. */
	struct dm_store_handle (*get_parent)(struct dm_node *owner);
	/* Whether `status` is of the owner's inode. */
	bool (*matches)(struct dm_node *owner, const struct stat *status);
	/* What the owner shows. Returns its count of changes to that, for `synced`. */
	uint32_t (*get_attributes)(struct dm_node *owner, struct dm_attributes *attributes);
	void (*synced)(struct dm_node *owner, uint32_t changes);
	/* The file has this mode, owner and link count; and if `touched`, this ctime, and while it
	 * is empty, this mtime. */
	void (*show)(struct dm_node *owner, const struct stat *status, bool touched);
	/* DM_STORE_WILL_CHANGE holds no lease, and may wait for the store. */
	void (*notify)(struct dm_node *owner, enum dm_store_event event);
	void (*report_conflict)(struct dm_node *owner, struct dm_error *note);
};

/* A directory, local or remote. Takes the writer's lease unless it is `readonly`, and waits for a
 * daemon that is still saving. */
int dm_posix_store_open(const struct dm_store_config *config, struct dm_store **opened,
			struct dm_error *error);

/* Moves a file on to `state`, unless it is further already. Takes no lock. */
void dm_store_file_degrade(struct dm_store_file *file, enum dm_coherence state);
/* Shows the sizes in the file's source and its filters. Holds the file's lock. */
void dm_store_file_set_size(struct dm_store_file *file, uint64_t size, uint64_t allocated);
/* Explains -ESTALE from a read. */
int dm_store_fail_stale(struct dm_error *error);

static inline bool dm_store_file_is_stale(const struct dm_store_file *file)
{
	return file->coherence >= DM_DETACHED;
}

static inline int dm_store_file_revalidate(struct dm_store_file *file)
{
	return DM_SOURCE_CALL(&file->source, revalidate);
}

static inline void dm_store_file_notify(struct dm_store_file *file, enum dm_store_event event)
{
	file->store->config.upcalls->notify(file->owner, event);
}

static inline void dm_store_put(struct dm_store_handle *handle)
{
	if (handle->store)
		handle->store->ops->put(handle);
}
#define DM_AUTO_STORE_HANDLE DM_CLEANUP(dm_store_put)
