#include "queue.h"

#define STAGE_SIZE DM_MIB
#define TAKEN UINT64_MAX

CUresult dm_cuda_enter(struct dm_cuda_queue *queue)
{
	return queue->cuda->cuCtxSetCurrent(queue->context) ?: queue->broken;
}

CUresult dm_cuda_queue_open(struct dm_cuda_queue *queue, CUcontext context)
{
	const struct dm_libcuda *cuda = queue->cuda;
	CUresult result;

	pthread_mutex_init(&queue->lock, NULL);
	pthread_cond_init(&queue->has_stage, NULL);
	queue->context = context;
	result = dm_cuda_enter(queue)
			 ?: cuda->cuStreamCreate(&queue->stream, CU_STREAM_NON_BLOCKING);
	for (size_t i = 0; i < DM_CUDA_STAGES && !result; i++) {
		struct dm_cuda_stage *stage = &queue->stages[i];

		result = cuda->cuMemHostAlloc((void **)&stage->host, STAGE_SIZE, 0)
				 ?: cuda->cuEventCreate(&stage->done, CU_EVENT_DISABLE_TIMING);
	}
	return result;
}

void dm_cuda_queue_close(struct dm_cuda_queue *queue)
{
	const struct dm_libcuda *cuda = queue->cuda;

	if (queue->stream) {
		dm_cuda_finish(queue);
		cuda->cuStreamDestroy(queue->stream);
	}
	for (size_t i = 0; i < DM_CUDA_STAGES; i++) {
		if (queue->stages[i].done)
			cuda->cuEventDestroy(queue->stages[i].done);
		if (queue->stages[i].host)
			cuda->cuMemFreeHost(queue->stages[i].host);
	}
	pthread_cond_destroy(&queue->has_stage);
	pthread_mutex_destroy(&queue->lock);
}

/* Notes the outcome of waiting for queued work. */
static CUresult waited(struct dm_cuda_queue *queue, CUresult result)
{
	CUresult none = CUDA_SUCCESS;

	if (result)
		atomic_compare_exchange_strong(&queue->broken, &none, result);
	return result;
}

CUresult dm_cuda_finish(struct dm_cuda_queue *queue)
{
	CUresult entered = dm_cuda_enter(queue);

	return waited(queue, queue->cuda->cuStreamSynchronize(queue->stream)) ?: entered;
}

/* The stage that has rested longest is the likeliest to be done with its last copy. */
static struct dm_cuda_stage *take_stage(struct dm_cuda_queue *queue)
{
	DM_LOCK(&queue->lock);
	for (;;) {
		struct dm_cuda_stage *best = queue->stages;

		for (size_t i = 1; i < DM_CUDA_STAGES; i++)
			if (queue->stages[i].rested < best->rested)
				best = &queue->stages[i];
		if (best->rested != TAKEN) {
			best->rested = TAKEN;
			return best;
		}
		pthread_cond_wait(&queue->has_stage, &queue->lock);
	}
}

static void put_stage(struct dm_cuda_queue *queue, struct dm_cuda_stage *stage)
{
	DM_LOCK(&queue->lock);
	stage->rested = ++queue->clock;
	pthread_cond_signal(&queue->has_stage);
}

static CUresult mark(struct dm_cuda_queue *queue, struct dm_cuda_stage *stage)
{
	/* Without its event, nothing would say when the stage is safe to use again. */
	return waited(queue, queue->cuda->cuEventRecord(stage->done, queue->stream));
}

static CUresult await(struct dm_cuda_queue *queue, struct dm_cuda_stage *stage)
{
	return waited(queue, queue->cuda->cuEventSynchronize(stage->done));
}

CUresult dm_cuda_read(struct dm_cuda_queue *queue, CUdeviceptr from, uint64_t length, char *data)
{
	CUresult result = dm_cuda_enter(queue);

	for (uint64_t done = 0; done < length && !result; done += STAGE_SIZE) {
		uint64_t count = dm_min(length - done, STAGE_SIZE);
		struct dm_cuda_stage *stage = take_stage(queue);

		result = queue->cuda->cuMemcpyDtoHAsync(stage->host, from + done, count,
							queue->stream);
		result = result ?: mark(queue, stage) ?: await(queue, stage);
		if (!result)
			memcpy(data + done, stage->host, count);
		put_stage(queue, stage);
	}
	return result;
}

CUresult dm_cuda_write(struct dm_cuda_queue *queue, CUdeviceptr to, uint64_t length,
		       const char *data)
{
	CUresult result = dm_cuda_enter(queue);

	for (uint64_t done = 0; done < length && !result; done += STAGE_SIZE) {
		uint64_t count = dm_min(length - done, STAGE_SIZE);
		struct dm_cuda_stage *stage = take_stage(queue);

		result = await(queue, stage);
		if (!result) {
			memcpy(stage->host, data + done, count);
			result = queue->cuda->cuMemcpyHtoDAsync(to + done, stage->host, count,
								queue->stream)
					 ?: mark(queue, stage);
		}
		put_stage(queue, stage);
	}
	return result;
}
