#include "queue.h"

#include <sys/mman.h>

#define HUGE_PAGE (2 * DM_MIB)
#define WORTH_FETCHING (64 * DM_KIB)

int32_t dm_cl_queue_open(struct dm_cl_queue *queue, const struct dm_libopencl *cl,
			 cl_context context, cl_device_id device)
{
	DM_AUTO_FREE char *staging = aligned_alloc(HUGE_PAGE, DM_CL_STAGING_SIZE);
	int32_t result = CL_OUT_OF_HOST_MEMORY;

	*queue = (struct dm_cl_queue){ .cl = cl, .lock = PTHREAD_MUTEX_INITIALIZER };
	if (staging)
		queue->handle = cl->clCreateCommandQueue(context, device, 0, &result);
	if (result)
		return result;
	madvise(staging, DM_CL_STAGING_SIZE, MADV_HUGEPAGE);
	for (size_t i = 0; i < DM_CL_SLOTS; i++) {
		queue->writes[i].bytes = staging + i * DM_CL_SLOT_SIZE;
		queue->reads[i].bytes = staging + (DM_CL_SLOTS + i) * DM_CL_SLOT_SIZE;
	}
	queue->staging = DM_TAKE(staging);
	return 0;
}

/* Static functions hold the lock. */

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

bool dm_cl_queue_lend(struct dm_cl_queue *queue, struct dm_spot from, uint64_t length,
		      dm_sink *sink, void *context)
{
	const void *bytes;

	DM_LOCK(&queue->lock);
	bytes = take_fetched(queue, from, length);
	if (bytes)
		sink(context, bytes, length);
	return bytes;
}

int32_t dm_cl_queue_read(struct dm_cl_queue *queue, struct dm_spot from, uint64_t length,
			 void *data)
{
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
	return result;
}

int32_t dm_cl_queue_write(struct dm_cl_queue *queue, struct dm_spot to, uint64_t length,
			  const void *data)
{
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
	return result;
}

/* A command's failure is in its event, and clFinish need not tell of it. So a copy takes a slot. */
int32_t dm_cl_queue_copy(struct dm_cl_queue *queue, struct dm_spot to, struct dm_spot from,
			 uint64_t length)
{
	struct dm_cl_slot *slot;

	DM_LOCK(&queue->lock);
	queue->fetched = 0;
	slot = next_write_slot(queue);
	return await_write(queue, slot)
		       ?: queue->cl->clEnqueueCopyBuffer(queue->handle, from.allocation,
							 to.allocation, from.offset, to.offset,
							 length, 0, NULL, &slot->event);
}

int32_t dm_cl_queue_finish(struct dm_cl_queue *queue)
{
	DM_LOCK(&queue->lock);
	queue->broken = await_writes(queue) ?: queue->cl->clFinish(queue->handle);
	return queue->broken;
}

int32_t dm_cl_queue_allocate(struct dm_cl_queue *queue, cl_context context, uint64_t length,
			     cl_mem *buffer)
{
	const struct dm_libopencl *cl = queue->cl;
	int32_t result;

	DM_LOCK(&queue->lock);
	*buffer = cl->clCreateBuffer(context, CL_MEM_READ_WRITE, length, NULL, &result);
	if (result)
		return result;
	/* Drivers take the memory at first use, and only then find that there is none. */
	result = cl->clEnqueueWriteBuffer(queue->handle, *buffer, CL_TRUE, 0, 1, "", 0, NULL, NULL);
	if (result)
		cl->clReleaseMemObject(*buffer);
	return result;
}

void dm_cl_queue_free(struct dm_cl_queue *queue, cl_mem buffer)
{
	DM_LOCK(&queue->lock);
	/* The next buffer may get the same handle. */
	queue->expected.allocation = NULL;
	queue->cl->clReleaseMemObject(buffer);
}

void dm_cl_queue_close(struct dm_cl_queue *queue)
{
	dm_cl_queue_finish(queue);
	for (size_t i = 0; i < DM_CL_SLOTS; i++)
		await(queue, &queue->reads[i]);
	queue->cl->clReleaseCommandQueue(queue->handle);
	free(queue->staging);
}
