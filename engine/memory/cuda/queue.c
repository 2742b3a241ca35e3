#include "queue.h"

#include <dm/tasks.h>

#define STAGES 8
#define WORTH_FETCHING (64 * DM_KIB)

CUresult dm_cuda_enter(struct dm_cuda_queue *queue)
{
	return queue->cuda->cuCtxSetCurrent(queue->context) ?: queue->broken;
}

CUresult dm_cuda_queue_open(struct dm_cuda_queue *queue, CUcontext context, uint64_t cache_size)
{
	const struct dm_libcuda *cuda = queue->cuda;
	unsigned loads = dm_min(dm_div_up(cache_size, DM_FILL_SIZE), DM_CUDA_MOST_STAGES);

	queue->context = context;
	return dm_cuda_enter(queue)
		       ?: cuda->cuStreamCreate(&queue->stream, CU_STREAM_NON_BLOCKING)
		       ?: dm_cuda_stages_open(&queue->stages, cuda, STAGES, DM_CUDA_STAGE_SIZE)
		       ?: dm_cuda_stages_open(&queue->loads, cuda, loads, DM_FILL_SIZE);
}

void dm_cuda_queue_close(struct dm_cuda_queue *queue)
{
	if (!queue->stream)
		return;
	dm_cuda_finish(queue);
	queue->cuda->cuStreamDestroy(queue->stream);
	dm_cuda_stages_close(&queue->stages, queue->cuda);
	dm_cuda_stages_close(&queue->loads, queue->cuda);
}

uint64_t dm_cuda_pinned_bytes(const struct dm_cuda_queue *queue)
{
	return queue->stages.count * queue->stages.size + queue->loads.count * queue->loads.size;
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

static CUresult mark(struct dm_cuda_queue *queue, struct dm_cuda_stage *stage)
{
	/* Without its event, nothing would say when the stage is safe to use again. */
	return waited(queue, queue->cuda->cuEventRecord(stage->done, queue->stream));
}

static CUresult await(struct dm_cuda_queue *queue, struct dm_cuda_stage *stage)
{
	return waited(queue, queue->cuda->cuEventSynchronize(stage->done));
}

/* Holds the set's lock. */
static struct dm_cuda_stage *wait_for_stage(struct dm_cuda_stages *stages)
{
	struct dm_cuda_stage *stage;

	while (!(stage = dm_cuda_stages_try_take(stages)))
		pthread_cond_wait(&stages->returned, &stages->lock);
	return stage;
}

static struct dm_cuda_stage *take_stage(struct dm_cuda_stages *stages)
{
	DM_LOCK(&stages->lock);
	return wait_for_stage(stages);
}

static void put_stage(struct dm_cuda_stages *stages, struct dm_cuda_stage *stage)
{
	DM_LOCK(&stages->lock);
	dm_cuda_stages_put(stages, stage);
}

/* The stream puts this behind the stage's last copy. */
static CUresult start_read(struct dm_cuda_queue *queue, struct dm_cuda_stage *stage,
			   struct dm_range from)
{
	return queue->cuda->cuMemcpyDtoHAsync(stage->host, from.offset, from.length, queue->stream)
		       ?: mark(queue, stage);
}

/* A change forgets its range after it is queued, and this queues and notes under one lock. So what
 * is fetched either has the change or is forgotten. */
static CUresult fetch_ahead(struct dm_cuda_queue *queue, struct dm_range range)
{
	struct dm_cuda_stage *stage;
	CUresult result;

	DM_LOCK(&queue->stages.lock);
	stage = dm_cuda_stages_try_take(&queue->stages);
	if (!stage)
		return CUDA_SUCCESS;
	result = start_read(queue, stage, range);
	if (!result)
		stage->ahead = range;
	dm_cuda_stages_put(&queue->stages, stage);
	return result;
}

void dm_cuda_forget(struct dm_cuda_queue *queue, struct dm_range range)
{
	struct dm_cuda_stages *stages = &queue->stages;

	DM_LOCK(&stages->lock);
	for (unsigned i = 0; i < stages->count; i++)
		if (dm_overlap(stages->items[i].ahead, range).length)
			stages->items[i].ahead = (struct dm_range){ 0 };
}

struct reading {
	struct dm_cuda_stage *stage;
	bool is_fetched, is_sequential;
};

/* The stages remember where their last reads ended, and so follow several readers at once. */
static struct reading begin_reading(struct dm_cuda_stages *stages, struct dm_range from)
{
	struct reading reading;

	DM_LOCK(&stages->lock);
	reading.stage = dm_cuda_stages_take_fetched(stages, from);
	reading.is_sequential = reading.is_fetched = reading.stage;
	for (unsigned i = 0; i < stages->count; i++)
		reading.is_sequential |= stages->items[i].read_end == from.offset;
	reading.stage = reading.stage ?: wait_for_stage(stages);
	reading.stage->read_end = dm_end(from);
	return reading;
}

CUresult dm_cuda_lend(struct dm_cuda_queue *queue, struct dm_range from, CUdeviceptr limit,
		      dm_sink *sink, void *context)
{
	struct dm_range next = dm_clip((struct dm_range){ dm_end(from), from.length }, limit);
	CUresult result = dm_cuda_enter(queue);
	struct reading reading;

	if (result)
		return result;
	reading = begin_reading(&queue->stages, from);
	if (!reading.is_fetched)
		result = start_read(queue, reading.stage, from);
	if (!result && reading.is_sequential && next.length >= WORTH_FETCHING)
		result = fetch_ahead(queue, next);
	result = result ?: await(queue, reading.stage);
	if (!result)
		sink(context, reading.stage->host, from.length);
	put_stage(&queue->stages, reading.stage);
	return result;
}

static void copy_out(void *into, const void *data, size_t size)
{
	memcpy(into, data, size);
}

/* The stage's worth of `range` that follows the first `done` bytes. */
static struct dm_range piece_of(struct dm_range range, uint64_t done)
{
	return dm_clip((struct dm_range){ range.offset + done, DM_CUDA_STAGE_SIZE }, dm_end(range));
}

CUresult dm_cuda_read(struct dm_cuda_queue *queue, struct dm_range from, CUdeviceptr limit,
		      char *data)
{
	CUresult result = CUDA_SUCCESS;

	for (uint64_t done = 0; done < from.length && !result; done += DM_CUDA_STAGE_SIZE)
		result = dm_cuda_lend(queue, piece_of(from, done), limit, copy_out, data + done);
	return result;
}

/* `data` lies in the stage. */
static CUresult start_write(struct dm_cuda_queue *queue, struct dm_cuda_stage *stage,
			    struct dm_range to, const char *data)
{
	return queue->cuda->cuMemcpyHtoDAsync(to.offset, data, to.length, queue->stream)
		       ?: mark(queue, stage);
}

static CUresult write_piece(struct dm_cuda_queue *queue, struct dm_range to, const char *data)
{
	struct dm_cuda_stage *stage = take_stage(&queue->stages);
	CUresult result = await(queue, stage);

	if (!result)
		result = start_write(queue, stage, to, memcpy(stage->host, data, to.length));
	put_stage(&queue->stages, stage);
	return result;
}

CUresult dm_cuda_write(struct dm_cuda_queue *queue, struct dm_range to, const char *data)
{
	struct dm_cuda_stage *load = dm_cuda_stages_find(&queue->loads, data);
	CUresult result = dm_cuda_enter(queue);

	if (load)
		result = result ?: start_write(queue, load, to, data);
	else
		for (uint64_t done = 0; done < to.length && !result; done += DM_CUDA_STAGE_SIZE)
			result = write_piece(queue, piece_of(to, done), data + done);
	dm_cuda_forget(queue, to);
	return result;
}

CUresult dm_cuda_zero(struct dm_cuda_queue *queue, struct dm_range to)
{
	CUresult result = dm_cuda_enter(queue);

	result = result ?: queue->cuda->cuMemsetD8Async(to.offset, 0, to.length, queue->stream);
	dm_cuda_forget(queue, to);
	return result;
}

CUresult dm_cuda_copy(struct dm_cuda_queue *queue, struct dm_range to, CUdeviceptr from)
{
	CUresult result = dm_cuda_enter(queue);

	if (!result)
		result = queue->cuda->cuMemcpyDtoDAsync(to.offset, from, to.length, queue->stream);
	dm_cuda_forget(queue, to);
	return result;
}

static struct dm_cuda_stage *take_unless_stalled(struct dm_cuda_stages *stages)
{
	struct dm_cuda_stage *stage;

	DM_LOCK(&stages->lock);
	while (!(stage = dm_cuda_stages_try_take(stages)) && stages->count) {
		uint64_t before = stages->clock;

		if (!dm_wait_ms(&stages->returned, &stages->lock, DM_STAGING_STALL_MS) &&
		    stages->clock == before)
			break;
	}
	return stage;
}

CUresult dm_cuda_take_load(struct dm_cuda_queue *queue, void **buffer)
{
	CUresult result = dm_cuda_enter(queue);
	struct dm_cuda_stage *stage = result ? NULL : take_unless_stalled(&queue->loads);

	if (!stage)
		return result;
	result = await(queue, stage);
	if (result)
		put_stage(&queue->loads, stage);
	else
		*buffer = stage->host;
	return result;
}

void dm_cuda_return_load(struct dm_cuda_queue *queue, void *buffer)
{
	put_stage(&queue->loads, dm_cuda_stages_find(&queue->loads, buffer));
}
