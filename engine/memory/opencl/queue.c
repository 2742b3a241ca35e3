#include "queue.h"

#include <sys/mman.h>

#define HUGE_PAGE (2 * DM_MIB)
#define WORTH_FETCHING (64 * DM_KIB)

static int failure(struct dm_cl_queue *queue, int32_t result, const char *action,
		   struct dm_error *error)
{
	struct dm_error cause;

	if (!result)
		return 0;
	dm_explain(&cause, "the OpenCL driver cannot %s: error %d", action, result);
	if (queue->broken)
		dm_memory_set_failed(&queue->pool.memory, cause.text);
	return dm_fail(error, EIO, "%s", cause.text);
}

int dm_cl_queue_open(struct dm_cl_queue *queue, cl_device_id device, struct dm_error *error)
{
	DM_AUTO_FREE char *staging = aligned_alloc(HUGE_PAGE, DM_CL_STAGING_SIZE);
	int32_t result;

	if (!staging)
		return -ENOMEM;
	queue->context = queue->cl->clCreateContext(NULL, 1, &device, NULL, NULL, &result);
	if (result)
		return failure(queue, result, "open the device", error);
	queue->handle = queue->cl->clCreateCommandQueue(queue->context, device, 0, &result);
	if (result) {
		queue->cl->clReleaseContext(queue->context);
		return failure(queue, result, "make a queue", error);
	}
	pthread_mutex_init(&queue->lock, NULL);
	madvise(staging, DM_CL_STAGING_SIZE, MADV_HUGEPAGE);
	for (size_t i = 0; i < DM_CL_SLOTS; i++) {
		queue->writes[i].bytes = staging + i * DM_CL_SLOT_SIZE;
		queue->reads[i].bytes = staging + (DM_CL_SLOTS + i) * DM_CL_SLOT_SIZE;
	}
	queue->staging = DM_TAKE(staging);
	return 0;
}

/* The driver's calls, cl_read() and its like, take the lock. Their helpers hold it. */

static int32_t await(struct dm_cl_queue *queue, struct dm_cl_slot *slot)
{
	int32_t result = slot->event ? queue->cl->clWaitForEvents(1, &slot->event) : 0;

	if (slot->event)
		queue->cl->clReleaseEvent(DM_TAKE(slot->event));
	return result;
}

static int32_t await_write(struct dm_cl_queue *queue, struct dm_cl_slot *slot)
{
	int32_t result = await(queue, slot);

	queue->broken = queue->broken ?: result;
	return queue->broken;
}

static struct dm_cl_slot *next_write_slot(struct dm_cl_queue *queue)
{
	queue->next_write = (queue->next_write + 1) % DM_CL_SLOTS;
	return &queue->writes[queue->next_write];
}

static int32_t await_writes(struct dm_cl_queue *queue)
{
	for (size_t i = 0; i < DM_CL_SLOTS; i++)
		await_write(queue, &queue->writes[i]);
	return queue->broken;
}

/* Refused at the end of a buffer, which only means that there is nothing to fetch. */
static void fetch(struct dm_cl_queue *queue, uint64_t length)
{
	struct dm_cl_slot *slot = &queue->reads[queue->next_read];

	await(queue, slot);
	if (queue->cl->clEnqueueReadBuffer(queue->handle, queue->expected.allocation, false,
					   queue->expected.offset, length, slot->bytes, 0, NULL,
					   &slot->event))
		return;
	queue->cl->clFlush(queue->handle);
	queue->fetched = length;
}

static int32_t read_now(struct dm_cl_queue *queue, struct dm_spot from, uint64_t length, void *data)
{
	return queue->cl->clEnqueueReadBuffer(queue->handle, from.allocation, CL_TRUE, from.offset,
					      length, data, 0, NULL, NULL);
}

static bool is_expected(const struct dm_cl_queue *queue, struct dm_spot from)
{
	return from.allocation == queue->expected.allocation &&
	       from.offset == queue->expected.offset;
}

/* Notes a read, and if it continues the last, fetches the next. */
static void follow(struct dm_cl_queue *queue, struct dm_spot from, uint64_t length)
{
	bool sequential = is_expected(queue, from);

	queue->expected = dm_spot_plus(from, length);
	queue->fetched = 0;
	queue->next_read = (queue->next_read + 1) % DM_CL_SLOTS;
	if (sequential)
		fetch(queue, length);
}

/* The bytes, if they were fetched ahead. They last until the lock is released. */
static const void *take_fetched(struct dm_cl_queue *queue, struct dm_spot from, uint64_t length)
{
	struct dm_cl_slot *slot = &queue->reads[queue->next_read];

	if (!is_expected(queue, from) || length > queue->fetched || queue->broken)
		return NULL;
	if (await(queue, slot)) {
		queue->fetched = 0;
		return NULL;
	}
	follow(queue, from, length);
	return slot->bytes;
}

static bool cl_lend(struct dm_pool *pool, struct dm_spot from, uint64_t length, dm_sink *sink,
		    void *context)
{
	struct dm_cl_queue *queue = dm_cl_queue_from(pool);
	const void *bytes;

	DM_LOCK(&queue->lock);
	bytes = take_fetched(queue, from, length);
	if (bytes)
		sink(context, bytes, length);
	return bytes;
}

static int cl_read(struct dm_pool *pool, struct dm_spot from, uint64_t length, void *data,
		   struct dm_error *error)
{
	struct dm_cl_queue *queue = dm_cl_queue_from(pool);
	const void *bytes;
	int32_t result;

	DM_LOCK(&queue->lock);
	bytes = take_fetched(queue, from, length);
	if (bytes) {
		memcpy(data, bytes, length);
		return 0;
	}
	result = await_writes(queue) ?: read_now(queue, from, length, data);
	if (!result && length >= WORTH_FETCHING && length <= DM_CL_SLOT_SIZE)
		follow(queue, from, length);
	return failure(queue, result, "read", error);
}

static int cl_write(struct dm_pool *pool, struct dm_spot to, uint64_t length, const void *data,
		    struct dm_error *error)
{
	struct dm_cl_queue *queue = dm_cl_queue_from(pool);
	int32_t result = 0;

	DM_LOCK(&queue->lock);
	queue->fetched = 0;
	DM_FOR_PIECES(piece, dm_span(0, length), DM_CL_SLOT_SIZE) {
		struct dm_cl_slot *slot = next_write_slot(queue);

		result = await_write(queue, slot);
		if (result)
			break;
		memcpy(slot->bytes, (const char *)data + piece.offset, piece.length);
		result = queue->cl->clEnqueueWriteBuffer(queue->handle, to.allocation, false,
							 to.offset + piece.offset, piece.length,
							 slot->bytes, 0, NULL, &slot->event)
				 ?: queue->cl->clFlush(queue->handle);
		if (result)
			break;
	}
	return failure(queue, result, "write", error);
}

/* A command's failure is in its event, and clFinish need not tell of it. So a copy takes a slot. */
static int cl_copy(struct dm_pool *pool, struct dm_spot to, struct dm_spot from, uint64_t length,
		   struct dm_error *error)
{
	struct dm_cl_queue *queue = dm_cl_queue_from(pool);
	struct dm_cl_slot *slot;
	int32_t result;

	DM_LOCK(&queue->lock);
	queue->fetched = 0;
	slot = next_write_slot(queue);
	result = await_write(queue, slot)
			 ?: queue->cl->clEnqueueCopyBuffer(queue->handle, from.allocation,
							   to.allocation, from.offset, to.offset,
							   length, 0, NULL, &slot->event);
	return failure(queue, result, "copy", error);
}

static int32_t drain(struct dm_cl_queue *queue)
{
	queue->broken = await_writes(queue) ?: queue->cl->clFinish(queue->handle);
	return queue->broken;
}

static int cl_finish(struct dm_pool *pool, struct dm_error *error)
{
	struct dm_cl_queue *queue = dm_cl_queue_from(pool);

	DM_LOCK(&queue->lock);
	return failure(queue, drain(queue), "finish a copy", error);
}

static bool is_out_of_memory(struct dm_cl_queue *queue, int32_t result)
{
	/* A device that has faulted may give this too, but then its queue no longer works. */
	if (result == CL_OUT_OF_RESOURCES)
		return !drain(queue);
	return result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY ||
	       result == CL_INVALID_BUFFER_SIZE;
}

static int cl_allocate(struct dm_pool *pool, uint64_t length, struct dm_spot *spot,
		       struct dm_error *error)
{
	struct dm_cl_queue *queue = dm_cl_queue_from(pool);
	const struct dm_libopencl *cl = queue->cl;
	cl_mem buffer;
	int32_t result;

	DM_LOCK(&queue->lock);
	buffer = cl->clCreateBuffer(queue->context, CL_MEM_READ_WRITE, length, NULL, &result);
	if (!result) {
		/* Drivers take the memory at first use, and only then find that there is none. */
		result = cl->clEnqueueWriteBuffer(queue->handle, buffer, CL_TRUE, 0, 1, "", 0, NULL,
						  NULL);
		if (result)
			cl->clReleaseMemObject(buffer);
	}
	*spot = (struct dm_spot){ buffer, 0 };
	return is_out_of_memory(queue, result) ? -ENOSPC
					       : failure(queue, result, "allocate memory", error);
}

static void cl_free(struct dm_pool *pool, struct dm_spot spot, uint64_t length)
{
	struct dm_cl_queue *queue = dm_cl_queue_from(pool);

	DM_LOCK(&queue->lock);
	/* The next buffer may get the same handle. */
	queue->expected.allocation = NULL;
	queue->cl->clReleaseMemObject(spot.allocation);
}

const struct dm_driver dm_cl_driver = {
	.allocate = cl_allocate,
	.free = cl_free,
	.read = cl_read,
	.write = cl_write,
	.lend = cl_lend,
	.copy = cl_copy,
	.finish = cl_finish,
};

void dm_cl_queue_close(struct dm_cl_queue *queue)
{
	drain(queue);
	for (size_t i = 0; i < DM_CL_SLOTS; i++)
		await(queue, &queue->reads[i]);
	queue->cl->clReleaseCommandQueue(queue->handle);
	queue->cl->clReleaseContext(queue->context);
	free(queue->staging);
}
