/* What the library's files share. */
#pragma once

#include <devmemfs.h>
#include <dm/base.h>
#include <dm/wire.h>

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

struct devmemfs_attachment {
	_Atomic unsigned references;
	const struct dmc_memory_ops *ops;
	int file;      /* keeps the mount busy; -1 for private memory */
	int socket;    /* keeps the hold; likewise */
	bool writable; /* its stores reach the file */
	bool copies_on_write;
	int gpu;
	void *context;  /* the GPU's, retained */
	uint64_t peers; /* a bit for each other GPU that was given access */
	pid_t pid;      /* a forked child must leave the GPU alone */
	uintptr_t base;
	uint64_t length; /* reserved at `base` */
	uint64_t start, size;
	size_t count; /* of the pieces mapped so far */
	uint64_t *lengths;
	struct devmemfs_attachment *next_deferred;
	bool needs_direct;
	/* Under the lock of direct.c. */
	struct devmemfs_attachment *next_writer;
	bool clears_direct;
};

static inline bool dmc_may_write(const struct devmemfs_attachment *attachment)
{
	return attachment->writable || attachment->copies_on_write;
}

/* One kind of memory. `release` follows `begin`, even a failed one. */
struct dmc_memory_ops {
	/* Finds the device, and reserves `length` bytes of addresses. */
	int (*begin)(struct devmemfs_attachment *attachment, const char *uuid,
		     struct devmemfs_error *error);
	int (*map)(struct devmemfs_attachment *attachment, int fd, struct dm_range piece,
		   struct devmemfs_error *error);
	/* Optional: every piece is mapped. */
	int (*finish)(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
	/* Returns false, having changed nothing, if it must be tried again later. */
	bool (*release)(struct devmemfs_attachment *attachment);
};

extern const struct dmc_memory_ops dmc_host_ops, dmc_cuda_ops;

/* Has one reference and nothing else; or NULL. */
struct devmemfs_attachment *dmc_attachment_new(void);

/* Ends an attachment that has no reference left; or returns false, as `release` may. */
bool dmc_try_destroy(struct devmemfs_attachment *attachment);
/* Has a thread call dmc_try_destroy() until it succeeds. */
void dmc_defer(struct devmemfs_attachment *attachment);

/* Set O_DIRECT on a writable attachment's file, and restore it. */
void dmc_direct_begin(struct devmemfs_attachment *attachment);
void dmc_direct_end(struct devmemfs_attachment *attachment);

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
