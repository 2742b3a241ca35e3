/* Any OpenCL device. */
#include "../backends.h"
#include "../signals.h"
#include "../sparse/sparse.h"
#include "devices.h"
#include "queue.h"

#define LARGEST_GRANULE (2 * DM_MIB)
#define SMALLEST_GRANULE (64 * DM_KIB)
#define FEWEST_GRANULES 64

struct opencl {
	struct dm_pool pool;
	const struct dm_libopencl *cl;
	cl_context context;
	struct dm_cl_queue queue;
};

static struct opencl *opencl_from(struct dm_pool *pool)
{
	return DM_CONTAINER(pool, struct opencl, pool);
}

static int failure(struct opencl *opencl, int32_t result, const char *action,
		   struct dm_error *error)
{
	struct dm_error cause;

	if (!result)
		return 0;
	dm_explain(&cause, "the OpenCL driver cannot %s: error %d", action, result);
	if (opencl->queue.broken)
		dm_memory_set_failed(&opencl->pool.memory, cause.text);
	return dm_fail(error, EIO, "%s", cause.text);
}

static bool is_out_of_memory(struct opencl *opencl, int32_t result)
{
	/* A device that has faulted may give this too, but then its queue no longer works. */
	if (result == CL_OUT_OF_RESOURCES)
		return !dm_cl_queue_finish(&opencl->queue);
	return result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY ||
	       result == CL_INVALID_BUFFER_SIZE;
}

static int opencl_allocate(struct dm_pool *pool, uint64_t length, struct dm_spot *place,
			   struct dm_error *error)
{
	struct opencl *opencl = opencl_from(pool);
	cl_mem buffer;
	int32_t result = dm_cl_queue_allocate(&opencl->queue, opencl->context, length, &buffer);

	*place = (struct dm_spot){ buffer, 0 };
	return is_out_of_memory(opencl, result) ? -ENOSPC
						: failure(opencl, result, "allocate memory", error);
}

static void opencl_free(struct dm_pool *pool, struct dm_spot place, uint64_t length)
{
	dm_cl_queue_free(&opencl_from(pool)->queue, place.allocation);
}

static int opencl_read(struct dm_pool *pool, struct dm_spot from, uint64_t length, void *data,
		       struct dm_error *error)
{
	return failure(opencl_from(pool),
		       dm_cl_queue_read(&opencl_from(pool)->queue, from, length, data), "read",
		       error);
}

static bool opencl_lend(struct dm_pool *pool, struct dm_spot from, uint64_t length, dm_sink *sink,
			void *context)
{
	return dm_cl_queue_lend(&opencl_from(pool)->queue, from, length, sink, context);
}

static int opencl_write(struct dm_pool *pool, struct dm_spot to, uint64_t length, const void *data,
			struct dm_error *error)
{
	return failure(opencl_from(pool),
		       dm_cl_queue_write(&opencl_from(pool)->queue, to, length, data), "write",
		       error);
}

static int opencl_copy(struct dm_pool *pool, struct dm_spot to, struct dm_spot from,
		       uint64_t length, struct dm_error *error)
{
	return failure(opencl_from(pool),
		       dm_cl_queue_copy(&opencl_from(pool)->queue, to, from, length), "copy",
		       error);
}

static int opencl_finish(struct dm_pool *pool, struct dm_error *error)
{
	return failure(opencl_from(pool), dm_cl_queue_finish(&opencl_from(pool)->queue),
		       "finish a copy", error);
}

static const struct dm_driver opencl_driver = {
	.allocate = opencl_allocate,
	.free = opencl_free,
	.read = opencl_read,
	.write = opencl_write,
	.lend = opencl_lend,
	.copy = opencl_copy,
	.finish = opencl_finish,
};

static void describe_device(struct opencl *opencl, cl_device_id device)
{
	struct dm_memory *memory = &opencl->pool.memory;
	char name[1024] = "OpenCL device";

	memory->total = dm_opencl_number(opencl->cl, device, CL_DEVICE_GLOBAL_MEM_SIZE);
	memory->is_integrated = dm_opencl_is_integrated(opencl->cl, device);
	memory->staging_bytes = DM_CL_STAGING_SIZE;
	opencl->cl->clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof(name), name, NULL);
	snprintf(memory->model, sizeof(memory->model), "%.*s", (int)sizeof(memory->model) - 1,
		 name);
	dm_opencl_uuid(opencl->cl, device, memory->uuid);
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
	DM_AUTO_FREE struct opencl *opencl = calloc(1, sizeof(*opencl));
	const char *why;
	const struct dm_libopencl *cl = dm_libopencl_load(&why);
	cl_device_id device;
	int32_t result;

	if (!cl)
		return dm_fail(error, ENODEV, "%s", why);
	result = opencl ? dm_opencl_choose(cl, config->index ?: "0", &device, error) : -ENOMEM;
	if (result)
		return result;
	opencl->cl = cl;
	opencl->context = cl->clCreateContext(NULL, 1, &device, NULL, NULL, &result);
	if (result)
		return failure(opencl, result, "open the device", error);
	result = dm_cl_queue_open(&opencl->queue, cl, opencl->context, device);
	if (result) {
		cl->clReleaseContext(opencl->context);
		return failure(opencl, result, "make a queue", error);
	}
	describe_device(opencl, device);
	dm_pool_init(&opencl->pool, &opencl_driver,
		     granule_for(dm_amount_of(config->size, opencl->pool.memory.total)), config);
	*memory = &DM_TAKE(opencl)->pool.memory;
	return 0;
}

static void opencl_close(struct dm_memory *memory)
{
	struct opencl *opencl = opencl_from(dm_pool_from(memory));

	dm_pool_destroy(&opencl->pool);
	dm_cl_queue_close(&opencl->queue);
	opencl->cl->clReleaseContext(opencl->context);
	free(opencl);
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
