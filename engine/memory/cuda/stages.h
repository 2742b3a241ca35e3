/* A set of pinned host buffers. The one that has rested longest is handed out first, since it is
 * the likeliest to be done with its last copy. */
#pragma once

#include "libcuda.h"

#include <dm/base.h>

/* For loads: DM_LOADS_IN_FLIGHT being filled, and half as many again on their way to the GPU. */
#define DM_CUDA_MOST_STAGES 24

struct dm_cuda_stage {
	char *host;   /* aligned for direct I/O */
	CUevent done; /* follows the last copy that used `host` */

	/* Under the set's lock. */
	uint64_t rested;       /* when it was last put back; UINT64_MAX while it is taken */
	CUdeviceptr read_end;  /* of the read that it was last taken for, or 0 */
	struct dm_range ahead; /* device addresses that were fetched into it, and not read yet */
};

/* Starts zeroed. */
struct dm_cuda_stages {
	void *memory;
	uint64_t size; /* of each */
	unsigned count;

	pthread_mutex_t lock;
	pthread_cond_t returned;
	uint64_t clock;
	struct dm_cuda_stage items[DM_CUDA_MOST_STAGES];
};

/* These two need a current context. The set must be closed even if opening fails. */
CUresult dm_cuda_stages_open(struct dm_cuda_stages *stages, const struct dm_libcuda *cuda,
			     unsigned count, uint64_t size);
void dm_cuda_stages_close(struct dm_cuda_stages *stages, const struct dm_libcuda *cuda);

/* The stage that `host` points into, or NULL. */
struct dm_cuda_stage *dm_cuda_stages_find(struct dm_cuda_stages *stages, const void *host);

/* The rest hold the lock. */

/* NULL if all are taken. */
struct dm_cuda_stage *dm_cuda_stages_try_take(struct dm_cuda_stages *stages);
/* The stage that begins with `range`, fetched ahead; or NULL. */
struct dm_cuda_stage *dm_cuda_stages_take_fetched(struct dm_cuda_stages *stages,
						  struct dm_range range);
void dm_cuda_stages_put(struct dm_cuda_stages *stages, struct dm_cuda_stage *stage);
