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

/* Starts zeroed, but for `cl`. */
struct dm_cl_queue {
	struct dm_pool pool;
	const struct dm_libopencl *cl;
	cl_context context;
	cl_command_queue handle;
	char *staging;
	_Atomic int32_t broken; /* the first late failure; set under the lock */

	pthread_mutex_t lock; /* for the members below */
	struct dm_cl_slot writes[DM_CL_SLOTS], reads[DM_CL_SLOTS];
	unsigned next_write, next_read;
	struct dm_spot expected; /* where the last large read ended */
	uint64_t fetched; /* bytes from there that are in reads[next_read], or on their way */
};

static inline struct dm_cl_queue *dm_cl_queue_from(struct dm_pool *pool)
{
	return DM_CONTAINER(pool, struct dm_cl_queue, pool);
}

extern const struct dm_driver dm_cl_driver;

/* Only a queue that has opened is closed. */
int dm_cl_queue_open(struct dm_cl_queue *queue, cl_device_id device, struct dm_error *error);
void dm_cl_queue_close(struct dm_cl_queue *queue);
