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
	int file;   /* keeps the mount busy; -1 for private memory */
	int socket; /* keeps the hold; likewise */
	bool writable;
	int gpu;
	void *context; /* the GPU's, retained */
	pid_t pid;     /* a forked child must leave the GPU alone */
	uintptr_t base;
	uint64_t length; /* reserved at `base` */
	uint64_t start, size;
	size_t count; /* of the pieces mapped so far */
	uint64_t *lengths;
};

/* One kind of memory. `release` follows `begin`, even a failed one. */
struct dmc_memory_ops {
	/* Finds the device, and reserves `length` bytes of addresses. */
	int (*begin)(struct devmemfs_attachment *attachment, const char *uuid,
		     struct devmemfs_error *error);
	int (*map)(struct devmemfs_attachment *attachment, int fd, struct dm_range piece,
		   struct devmemfs_error *error);
	/* Optional: every piece is mapped. */
	int (*finish)(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
	void (*release)(struct devmemfs_attachment *attachment);
};

extern const struct dmc_memory_ops dmc_host_ops, dmc_cuda_ops;

/* Has one reference and nothing else; or NULL. */
struct devmemfs_attachment *dmc_attachment_new(void);

/* Give an attachment `size` bytes of private memory, on the host or on its `gpu`. */
int dmc_host_allocate(struct devmemfs_attachment *attachment, struct devmemfs_error *error);
int dmc_cuda_allocate(struct devmemfs_attachment *attachment, struct devmemfs_error *error);

/* At least one side is on a GPU, and not each on another. */
int dmc_cuda_copy(void *to, int to_gpu, const void *from, int from_gpu, uint64_t size,
		  struct devmemfs_error *error);
