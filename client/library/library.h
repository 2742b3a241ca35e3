/* What the library's files share. */
#pragma once

#include <devmemfs.h>
#include <dm/ranges.h>
#include <dm/wire.h>

#include <sys/queue.h>

/* Writes the sentence and returns -`code`. */
#define dmc_fail(error, code, ...) (dmc_explain(error, __VA_ARGS__), -(code))
void dmc_explain(struct devmemfs_error *error, const char *format, ...) DM_PRINTF(2, 3);

/* For a system call that has just failed: "cannot ACTION: CAUSE". Returns -errno. */
int dmc_fail_errno(struct devmemfs_error *error, const char *action);

/* A request of that kind with nothing else in it, for the caller to free; or NULL. */
union dm_wire_call *dmc_call_new(enum dm_wire_operation operation);

/* Sends the request, which the reply replaces. Returns the reply's result. `call` may be NULL for
 * want of memory. */
int dmc_call(int fd, union dm_wire_call *call, struct devmemfs_error *error);

struct dmc_memory_ops;

/* The pages that a copy-on-write attachment has made its own. All zeros is none. */
struct dmc_private_pages {
	struct dm_ranges runs; /* from the attachment's `base` */
	char *saved;           /* all of them, side by side */
};

/* What a sleeping attachment needs to wake. */
struct dmc_sleep {
	char *path;
	uint64_t file_size;
	struct dm_wire_stamp stamp;
	struct dmc_private_pages pages;
};

struct devmemfs_attachment {
	_Atomic unsigned references;
	const struct dmc_memory_ops *ops;
	bool writable; /* its stores reach the file */
	bool copies_on_write;
	char uuid[48];
	int gpu;
	void *context; /* the GPU's, retained */
	pid_t pid;     /* a forked child must leave the GPU alone */
	uintptr_t base;
	uint64_t length; /* reserved at `base` */
	uint64_t start, size;
	struct dm_ranges ranges; /* of the file's bytes, that may be touched */

	pthread_mutex_t lock; /* held to sleep or wake, which change the next group */
	atomic_bool is_asleep;
	struct dmc_sleep sleep;
	int file;       /* keeps the mount busy; -1 when asleep, and for private memory */
	int socket;     /* keeps the hold; likewise */
	uint64_t peers; /* a bit for each other GPU that was given access */
	size_t count;   /* of the pieces mapped so far */
	struct dm_range *pieces;
	bool needs_direct;

	struct devmemfs_attachment *next_deferred;
	LIST_ENTRY(devmemfs_attachment) link; /* under the lock of registry.c */
	/* Under the lock of direct.c. */
	struct devmemfs_attachment *next_writer;
	bool clears_direct;
};

static inline bool dmc_may_write(const struct devmemfs_attachment *attachment)
{
	return attachment->writable || attachment->copies_on_write;
}

/* One kind of memory. `release` follows `begin`, even a failed one. Private memory has only
 * `release`. */
struct dmc_memory_ops {
	/* Finds the device, and reserves `length` bytes of addresses. */
	int (*begin)(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
	int (*map)(struct devmemfs_attachment *attachment, int fd, struct dm_range piece,
		   struct devmemfs_error *error);
	/* Optional: every piece is mapped. */
	int (*finish)(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
	/* Optional: waits until the device is not using the memory. */
	int (*quiesce)(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
	/* Undoes every `map`, and keeps the addresses. */
	void (*unmap)(struct devmemfs_attachment *attachment);
	/* Returns false, having changed nothing, if it must be tried again later. */
	bool (*release)(struct devmemfs_attachment *attachment);
};

extern const struct dmc_memory_ops dmc_host_ops, dmc_cuda_ops;

/* Has one reference and nothing else; or NULL. */
struct devmemfs_attachment *dmc_attachment_new(void);

/* A request that has the attachment's flags and ranges, and what it knows from its sleep. */
union dm_wire_call *dmc_call_about(const struct devmemfs_attachment *attachment,
				   enum dm_wire_operation operation);
/* Has the daemon hold the attachment's `file`, and maps its memory: at new addresses, or if it is
 * asleep, at its own. dmc_disconnect() follows, even a failure. */
int dmc_connect(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
/* Ends the hold and closes the file. The memory has been unmapped. */
void dmc_disconnect(struct devmemfs_attachment *attachment);

/* The attachments of this process, by address. Removing one that was never added does nothing. */
void dmc_registry_add(struct devmemfs_attachment *attachment);
void dmc_registry_remove(struct devmemfs_attachment *attachment);

/* Finds an attachment's private pages and makes room to save them. Then they can be moved there,
 * and back into a new mapping. */
int dmc_private_pages_find(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
void dmc_private_pages_save(struct devmemfs_attachment *attachment);
void dmc_private_pages_restore(struct devmemfs_attachment *attachment);
void dmc_private_pages_free(struct dmc_private_pages *pages);

/* Frees the attachment's `sleep`. */
void dmc_sleep_forget(struct devmemfs_attachment *attachment);

/* Ends an attachment that has no reference left; or returns false, as `release` may. */
bool dmc_try_destroy(struct devmemfs_attachment *attachment);
/* Has a thread call dmc_try_destroy() until it succeeds. */
void dmc_defer(struct devmemfs_attachment *attachment);

/* Set O_DIRECT on a writable attachment's file, and restore it. */
void dmc_direct_begin(struct devmemfs_attachment *attachment);
void dmc_direct_end(struct devmemfs_attachment *attachment);

/* The pages, from a host attachment's `base`, in which a range of its file lies. */
struct dm_range dmc_host_pages(const struct devmemfs_attachment *attachment, struct dm_range range);

/* Give an attachment `size` bytes of private memory, on the host or on its `gpu`. */
int dmc_host_allocate(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
int dmc_cuda_allocate(struct devmemfs_attachment *attachment, struct devmemfs_error *error);

/* Waits for all of this process's work on a GPU. */
int dmc_cuda_wait(int gpu, struct devmemfs_error *error);

struct dmc_copy {
	uint64_t to, from, size;
};

/* At least one side is on a GPU, and not each on another. They have finished when it returns. */
int dmc_cuda_copy(const struct dmc_copy *copies, uint64_t count, int to_gpu, int from_gpu,
		  struct devmemfs_error *error);
