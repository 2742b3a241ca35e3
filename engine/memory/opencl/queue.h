/* Transfers to and from an OpenCL device. One in-order queue carries everything, since OpenCL does
 * not define what two queues do to one buffer. One lock covers every call, since not every driver
 * is as thread-safe as it should be.
 *
 * The device works while the kernel moves the neighbouring request: a write is staged and
 * completes late, and a sequential reader's next piece is fetched ahead. Once a late write or
 * copy has failed, nobody knows what the memory holds, so every later call fails too. */
#pragma once

#include "../sparse/pool.h"
#include "libopencl.h"

#define DM_CL_SLOTS 2
#define DM_CL_SLOT_SIZE DM_MIB
#define DM_CL_STAGING_SIZE (2 * DM_CL_SLOT_SIZE * DM_CL_SLOTS)

struct dm_cl_slot {
	char *bytes;
	cl_event event; /* of the transfer that is using them, or NULL */
};

struct dm_cl_queue {
	const struct dm_libopencl *cl;
	cl_command_queue handle;
	char *staging;
	_Atomic int32_t broken; /* the first late failure; set under the lock */

	pthread_mutex_t lock; /* for the rest */
	struct dm_cl_slot writes[DM_CL_SLOTS], reads[DM_CL_SLOTS];
	unsigned next_write, next_read;
	struct dm_spot expected; /* where the last large read ended */
	uint64_t fetched; /* bytes from there that are in reads[next_read], or on their way */
};

/* Each returns OpenCL's status. */
int32_t dm_cl_queue_open(struct dm_cl_queue *queue, const struct dm_libopencl *cl,
			 cl_context context, cl_device_id device);
int32_t dm_cl_queue_allocate(struct dm_cl_queue *queue, cl_context context, uint64_t length,
			     cl_mem *buffer);
int32_t dm_cl_queue_read(struct dm_cl_queue *queue, struct dm_spot from, uint64_t length,
			 void *data);
int32_t dm_cl_queue_write(struct dm_cl_queue *queue, struct dm_spot to, uint64_t length,
			  const void *data);
int32_t dm_cl_queue_copy(struct dm_cl_queue *queue, struct dm_spot to, struct dm_spot from,
			 uint64_t length);
int32_t dm_cl_queue_finish(struct dm_cl_queue *queue);

/* Hands `sink` the bytes if they were fetched ahead, or returns false. */
bool dm_cl_queue_lend(struct dm_cl_queue *queue, struct dm_spot from, uint64_t length,
		      dm_sink *sink, void *context);

void dm_cl_queue_free(struct dm_cl_queue *queue, cl_mem buffer);
void dm_cl_queue_close(struct dm_cl_queue *queue);
