/* Transfers to and from one GPU. There is one stream, so everything happens in the order in which
 * it was queued, and a write need not be waited for. The GPU works while the kernel moves the
 * neighbouring request: a sequential reader's next piece is fetched ahead.
 *
 * Loads from a store have stages of their own. The store is read straight into those, so a store
 * that stalls may keep them all. */
#pragma once

#include "stages.h"

#include <dm/backend.h>

/* The longest that dm_cuda_lend() takes. */
#define DM_CUDA_STAGE_SIZE DM_MIB

/* Starts zeroed, but for `cuda`. */
struct dm_cuda_queue {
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
uint64_t dm_cuda_pinned_bytes(const struct dm_cuda_queue *queue);

/* Drops what was fetched ahead of these device addresses, once they may change without us. */
void dm_cuda_forget(struct dm_cuda_queue *queue, struct dm_range range);
void dm_cuda_return_load(struct dm_cuda_queue *queue, void *buffer);

/* Each of the rest makes the context current on the calling thread. Ranges are of device
 * addresses, and nothing is fetched ahead at or past `limit`. */
CUresult dm_cuda_enter(struct dm_cuda_queue *queue);
CUresult dm_cuda_read(struct dm_cuda_queue *queue, struct dm_range from, CUdeviceptr limit,
		      char *data);
CUresult dm_cuda_lend(struct dm_cuda_queue *queue, struct dm_range from, CUdeviceptr limit,
		      dm_sink *sink, void *context);
CUresult dm_cuda_write(struct dm_cuda_queue *queue, struct dm_range to, const char *data);
CUresult dm_cuda_zero(struct dm_cuda_queue *queue, struct dm_range to);
CUresult dm_cuda_copy(struct dm_cuda_queue *queue, struct dm_range to, CUdeviceptr from);
CUresult dm_cuda_finish(struct dm_cuda_queue *queue);
/* As `take_staging` in struct dm_backend. `*buffer` is left alone if there is none. */
CUresult dm_cuda_take_load(struct dm_cuda_queue *queue, void **buffer);
