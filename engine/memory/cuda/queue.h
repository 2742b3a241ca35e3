/* Transfers to and from one GPU. There is one stream, so everything happens in the order in which
 * it was queued, and a write need not be waited for. The GPU works while the kernel moves the
 * neighbouring request: a sequential reader's next piece is fetched ahead.
 *
 * Loads from a store have stages of their own. The store is read straight into those, so a store
 * that stalls may keep them all. */
#pragma once

#include "../sparse/pool.h"
#include "stages.h"

/* Physical memory, mapped at an address of its own. It is never reused, because a process that
 * once imported it may still reach it. */
struct dm_cuda_allocation {
	CUmemGenericAllocationHandle handle;
	CUdeviceptr address;
	uint64_t length;
	bool was_exported;
};

/* Starts zeroed, but for `cuda`. */
struct dm_cuda_queue {
	struct dm_pool pool;
	const struct dm_libcuda *cuda;
	CUcontext context;
	CUstream stream;
	/* The first failure of something that was queued. It may have lost a write that had already
	 * been acknowledged, so everything fails from then on. */
	_Atomic CUresult broken;
	struct dm_cuda_stages stages, loads;
};

/* Must be closed even if it fails. `cache_size` is 0 without a store. */
CUresult dm_cuda_queue_open(struct dm_cuda_queue *queue, CUcontext context, uint64_t cache_size);
void dm_cuda_queue_close(struct dm_cuda_queue *queue);

/* Drops what was fetched ahead of these device addresses, once they may change without us. */
void dm_cuda_forget(struct dm_cuda_queue *queue, struct dm_range range);

/* Makes the context current on the calling thread. */
CUresult dm_cuda_enter(struct dm_cuda_queue *queue);

/* 0, or -EIO with a sentence. Every result of the driver passes through here, so that no sticky
 * error goes unnoticed. */
int dm_cuda_check(struct dm_cuda_queue *queue, CUresult result, const char *action,
		  struct dm_error *error);

/* For struct dm_driver and struct dm_backend. */
int dm_cuda_read(struct dm_pool *pool, struct dm_spot from, uint64_t length, void *data,
		 struct dm_error *error);
bool dm_cuda_lend(struct dm_pool *pool, struct dm_spot from, uint64_t length, dm_sink *sink,
		  void *context);
int dm_cuda_write(struct dm_pool *pool, struct dm_spot to, uint64_t length, const void *data,
		  struct dm_error *error);
int dm_cuda_zero(struct dm_pool *pool, struct dm_spot to, uint64_t length, struct dm_error *error);
int dm_cuda_copy(struct dm_pool *pool, struct dm_spot to, struct dm_spot from, uint64_t length,
		 struct dm_error *error);
int dm_cuda_finish(struct dm_pool *pool, struct dm_error *error);
void *dm_cuda_take_staging(struct dm_memory *memory);
void dm_cuda_return_staging(struct dm_memory *memory, void *buffer);
