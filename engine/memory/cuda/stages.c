#include "stages.h"

#define ALIGNMENT (4 * DM_KIB)
#define TAKEN UINT64_MAX

CUresult dm_cuda_stages_open(struct dm_cuda_stages *stages, const struct dm_libcuda *cuda,
			     unsigned count, uint64_t size)
{
	CUresult result;
	char *first;

	pthread_mutex_init(&stages->lock, NULL);
	pthread_cond_init(&stages->returned, NULL);
	if (!count)
		return CUDA_SUCCESS;
	result = cuda->cuMemHostAlloc(&stages->memory, count * size + ALIGNMENT, 0);
	if (result)
		return result;
	first = (char *)stages->memory + -(uintptr_t)stages->memory % ALIGNMENT;
	stages->count = count;
	stages->size = size;
	for (unsigned i = 0; i < count && !result; i++) {
		stages->items[i].host = first + i * size;
		result = cuda->cuEventCreate(&stages->items[i].done, CU_EVENT_DISABLE_TIMING);
	}
	return result;
}

void dm_cuda_stages_close(struct dm_cuda_stages *stages, const struct dm_libcuda *cuda)
{
	for (unsigned i = 0; i < stages->count; i++)
		if (stages->items[i].done)
			cuda->cuEventDestroy(stages->items[i].done);
	if (stages->memory)
		cuda->cuMemFreeHost(stages->memory);
}

struct dm_cuda_stage *dm_cuda_stages_find(struct dm_cuda_stages *stages, const void *host)
{
	uint64_t offset = (uintptr_t)host - (uintptr_t)stages->items[0].host;

	return offset < stages->count * stages->size ? &stages->items[offset / stages->size] : NULL;
}

static struct dm_cuda_stage *take(struct dm_cuda_stage *stage)
{
	stage->rested = TAKEN;
	stage->read_end = 0;
	stage->ahead = (struct dm_range){ 0 };
	return stage;
}

struct dm_cuda_stage *dm_cuda_stages_try_take(struct dm_cuda_stages *stages)
{
	struct dm_cuda_stage *best = stages->items;

	for (unsigned i = 1; i < stages->count; i++)
		if (stages->items[i].rested < best->rested)
			best = &stages->items[i];
	return stages->count && best->rested != TAKEN ? take(best) : NULL;
}

struct dm_cuda_stage *dm_cuda_stages_take_fetched(struct dm_cuda_stages *stages,
						  struct dm_range range)
{
	for (struct dm_cuda_stage *stage = stages->items; stage < stages->items + stages->count;
	     stage++)
		if (stage->ahead.offset == range.offset && stage->ahead.length >= range.length)
			return take(stage);
	return NULL;
}

void dm_cuda_stages_put(struct dm_cuda_stages *stages, struct dm_cuda_stage *stage)
{
	stage->rested = ++stages->clock;
	pthread_cond_signal(&stages->returned);
}
