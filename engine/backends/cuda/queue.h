/* One GPU's stream, and the pinned buffers through which bytes reach it. There is one stream, so
 * everything happens in the order in which it was queued, and a write need not be waited for. */
#pragma once

#include "libcuda.h"

#include <dm/error.h>

#define DM_CUDA_STAGES 8

struct dm_cuda_stage {
	char *host;
	CUevent done;    /* follows the last copy that used `host` */
	uint64_t rested; /* when it was last put back; UINT64_MAX while it is taken */
};

/* Starts zeroed, but for `cuda`. */
struct dm_cuda_queue {
	const struct dm_libcuda *cuda;
	CUcontext context;
	CUstream stream;
	/* The first failure of something that was queued. It may have lost a write that had already
	 * been acknowledged, so everything fails from then on. */
	_Atomic CUresult broken;

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t has_stage;
	uint64_t clock;
	struct dm_cuda_stage stages[DM_CUDA_STAGES];
};

/* Must be closed even if it fails. */
CUresult dm_cuda_queue_open(struct dm_cuda_queue *queue, CUcontext context);
void dm_cuda_queue_close(struct dm_cuda_queue *queue);

/* Each of these makes the context current on the calling thread. */
CUresult dm_cuda_enter(struct dm_cuda_queue *queue);
CUresult dm_cuda_read(struct dm_cuda_queue *queue, CUdeviceptr from, uint64_t length, char *data);
CUresult dm_cuda_write(struct dm_cuda_queue *queue, CUdeviceptr to, uint64_t length,
		       const char *data);
CUresult dm_cuda_finish(struct dm_cuda_queue *queue);
