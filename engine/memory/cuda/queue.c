#include "queue.h"

#include <dm/tasks.h>

#define STAGES 8
#define STAGE_SIZE DM_MIB
#define WORTH_FETCHING (64 * DM_KIB)

static struct dm_cuda_queue *queue_from(struct dm_pool *pool)
{
	return DM_CONTAINER(pool, struct dm_cuda_queue, pool);
}

static CUdeviceptr address_of(struct dm_spot spot)
{
	return ((const struct dm_cuda_allocation *)spot.allocation)->address + spot.offset;
}

int dm_cuda_check(struct dm_cuda_queue *queue, CUresult result, const char *action,
		  struct dm_error *error)
{
	struct dm_error cause;

	if (!result)
		return 0;
	dm_explain(&cause, "the NVIDIA driver cannot %s: %s", action,
		   dm_libcuda_describe(queue->cuda, result));
	if (dm_libcuda_is_sticky(result) || queue->broken)
		dm_memory_set_failed(&queue->pool.memory, cause.text);
	return dm_fail(error, EIO, "%s", cause.text);
}

CUresult dm_cuda_enter(struct dm_cuda_queue *queue)
{
	return queue->cuda->cuCtxSetCurrent(queue->context) ?: queue->broken;
}

CUresult dm_cuda_queue_open(struct dm_cuda_queue *queue, CUcontext context, uint64_t cache_size)
{
	const struct dm_libcuda *cuda = queue->cuda;
	unsigned loads = dm_min(dm_div_up(cache_size, DM_FILL_SIZE), DM_CUDA_MOST_STAGES);

	queue->context = context;
	queue->pool.memory.staging_bytes = STAGES * STAGE_SIZE + loads * DM_FILL_SIZE;
	return dm_cuda_enter(queue)
		       ?: cuda->cuStreamCreate(&queue->stream, CU_STREAM_NON_BLOCKING)
		       ?: dm_cuda_stages_open(&queue->stages, cuda, STAGES, STAGE_SIZE)
		       ?: dm_cuda_stages_open(&queue->loads, cuda, loads, DM_FILL_SIZE);
}

void dm_cuda_queue_close(struct dm_cuda_queue *queue)
{
	if (!queue->stream)
		return;
	dm_cuda_finish(&queue->pool, NULL);
	queue->cuda->cuStreamDestroy(queue->stream);
	dm_cuda_stages_close(&queue->stages, queue->cuda);
	dm_cuda_stages_close(&queue->loads, queue->cuda);
}

/* Notes the outcome of waiting for queued work. */
static CUresult waited(struct dm_cuda_queue *queue, CUresult result)
{
	CUresult none = CUDA_SUCCESS;

	if (result)
		atomic_compare_exchange_strong(&queue->broken, &none, result);
	return result;
}

int dm_cuda_finish(struct dm_pool *pool, struct dm_error *error)
{
	struct dm_cuda_queue *queue = queue_from(pool);
	CUresult entered = dm_cuda_enter(queue);
	CUresult result = waited(queue, queue->cuda->cuStreamSynchronize(queue->stream));

	return dm_cuda_check(queue, result ?: entered, "finish a copy", error);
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

/* Reads at most a stage's worth. An importer's writes do not pass through our queue, so its memory
 * is never fetched ahead. */
static CUresult read_piece(struct dm_cuda_queue *queue, struct dm_spot spot, uint64_t length,
			   dm_sink *sink, void *context)
{
	const struct dm_cuda_allocation *allocation = spot.allocation;
	CUdeviceptr limit = allocation->was_exported ? 0 : allocation->address + allocation->length;
	struct dm_range from = { address_of(spot), length };
	struct dm_range next = dm_clip((struct dm_range){ dm_end(from), length }, limit);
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

bool dm_cuda_lend(struct dm_pool *pool, struct dm_spot from, uint64_t length, dm_sink *sink,
		  void *context)
{
	struct dm_cuda_queue *queue = queue_from(pool);

	return length <= STAGE_SIZE &&
	       !dm_cuda_check(queue, read_piece(queue, from, length, sink, context), "read", NULL);
}

static void copy_out(void *into, const void *data, size_t size)
{
	memcpy(into, data, size);
}

int dm_cuda_read(struct dm_pool *pool, struct dm_spot from, uint64_t length, void *data,
		 struct dm_error *error)
{
	CUresult result = CUDA_SUCCESS;

	for (uint64_t done = 0; done < length && !result; done += STAGE_SIZE)
		result = read_piece(queue_from(pool), dm_spot_plus(from, done),
				    dm_min(length - done, STAGE_SIZE), copy_out,
				    (char *)data + done);
	return dm_cuda_check(queue_from(pool), result, "read", error);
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

int dm_cuda_write(struct dm_pool *pool, struct dm_spot to, uint64_t length, const void *data,
		  struct dm_error *error)
{
	struct dm_cuda_queue *queue = queue_from(pool);
	struct dm_cuda_stage *load = dm_cuda_stages_find(&queue->loads, data);
	struct dm_range range = { address_of(to), length };
	CUresult result = dm_cuda_enter(queue);

	if (load)
		result = result ?: start_write(queue, load, range, data);
	for (uint64_t done = 0; !load && done < length && !result; done += STAGE_SIZE) {
		struct dm_range piece = { range.offset + done, dm_min(length - done, STAGE_SIZE) };

		result = write_piece(queue, piece, (const char *)data + done);
	}
	dm_cuda_forget(queue, range);
	return dm_cuda_check(queue, result, "write", error);
}

int dm_cuda_zero(struct dm_pool *pool, struct dm_spot to, uint64_t length, struct dm_error *error)
{
	struct dm_cuda_queue *queue = queue_from(pool);
	CUresult result = dm_cuda_enter(queue);

	result = result ?: queue->cuda->cuMemsetD8Async(address_of(to), 0, length, queue->stream);
	dm_cuda_forget(queue, (struct dm_range){ address_of(to), length });
	return dm_cuda_check(queue, result, "zero memory", error);
}

int dm_cuda_copy(struct dm_pool *pool, struct dm_spot to, struct dm_spot from, uint64_t length,
		 struct dm_error *error)
{
	struct dm_cuda_queue *queue = queue_from(pool);
	CUresult result = dm_cuda_enter(queue);

	if (!result)
		result = queue->cuda->cuMemcpyDtoDAsync(address_of(to), address_of(from), length,
							queue->stream);
	dm_cuda_forget(queue, (struct dm_range){ address_of(to), length });
	return dm_cuda_check(queue, result, "copy", error);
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

void *dm_cuda_take_staging(struct dm_memory *memory)
{
	struct dm_cuda_queue *queue = queue_from(dm_pool_from(memory));
	CUresult result = dm_cuda_enter(queue);
	struct dm_cuda_stage *stage = result ? NULL : take_unless_stalled(&queue->loads);

	if (stage && (result = await(queue, stage)))
		put_stage(&queue->loads, DM_TAKE(stage));
	dm_cuda_check(queue, result, "write", NULL);
	return stage ? stage->host : NULL;
}

void dm_cuda_return_staging(struct dm_memory *memory, void *buffer)
{
	struct dm_cuda_stages *loads = &queue_from(dm_pool_from(memory))->loads;

	put_stage(loads, dm_cuda_stages_find(loads, buffer));
}
