/* Any OpenCL device. */
#include "../backends.h"
#include "../signals.h"
#include "../sparse/sparse.h"
#include "devices.h"
#include "queue.h"

#define LARGEST_GRANULE (2 * DM_MIB)
#define SMALLEST_GRANULE (64 * DM_KIB)
#define FEWEST_GRANULES 64

static void describe_device(struct dm_cl_queue *queue, cl_device_id device)
{
	struct dm_memory *memory = &queue->pool.memory;
	char name[1024] = "OpenCL device";

	memory->total = dm_opencl_number(queue->cl, device, CL_DEVICE_GLOBAL_MEM_SIZE);
	memory->is_integrated = dm_opencl_is_integrated(queue->cl, device);
	memory->staging_bytes = DM_CL_STAGING_SIZE;
	queue->cl->clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof(name), name, NULL);
	snprintf(memory->model, sizeof(memory->model), "%.*s", (int)sizeof(memory->model) - 1,
		 name);
	dm_opencl_uuid(queue->cl, device, memory->uuid);
}

/* OpenCL has no granule of its own, but many small buffers are slow and waste memory. */
static uint64_t granule_for(uint64_t capacity)
{
	uint64_t granule = LARGEST_GRANULE;

	while (granule > SMALLEST_GRANULE && granule > capacity / FEWEST_GRANULES)
		granule /= 2;
	return granule;
}

static int opencl_open(const struct dm_memory_config *config, struct dm_memory **memory,
		       struct dm_error *error)
{
	DM_BLOCK_SIGNALS;
	DM_AUTO_FREE struct dm_cl_queue *queue = calloc(1, sizeof(*queue));
	const char *why;
	const struct dm_libopencl *cl = dm_libopencl_load(&why);
	cl_device_id device;
	int result;

	if (!cl)
		return dm_fail(error, ENODEV, "%s", why);
	result = queue ? dm_opencl_choose(cl, config->index ?: "0", &device, error) : -ENOMEM;
	if (result)
		return result;
	queue->cl = cl;
	result = dm_cl_queue_open(queue, device, error);
	if (result)
		return result;
	describe_device(queue, device);
	dm_pool_init(&queue->pool, &dm_cl_driver,
		     granule_for(dm_amount_of(config->size, queue->pool.memory.total)), config);
	*memory = &DM_TAKE(queue)->pool.memory;
	return 0;
}

static void opencl_close(struct dm_memory *memory)
{
	struct dm_cl_queue *queue = dm_cl_queue_from(dm_pool_from(memory));

	dm_pool_destroy(&queue->pool);
	dm_cl_queue_close(queue);
	free(queue);
}

const struct dm_backend dm_opencl_backend = {
	.type = "opencl",
	.size_percent = 90,
	.pin_percent = 100,
	.is_gpu = true,
	.open = opencl_open,
	.close = opencl_close,
	.discover = dm_opencl_discover,
	.set_capacity = dm_pool_check_capacity,
	DM_SPARSE_CALLS,
};
