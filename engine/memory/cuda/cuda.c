/* NVIDIA GPUs, through the driver's virtual memory API. */
#include "../backends.h"
#include "../signals.h"
#include "../sparse/sparse.h"
#include "gpus.h"
#include "queue.h"

#include <fcntl.h>

struct gpu {
	struct dm_cuda_queue queue;
	const struct dm_libcuda *cuda;
	CUdevice device;
	CUmemAllocationProp properties;
};

static struct gpu *gpu_from(struct dm_pool *pool)
{
	return DM_CONTAINER(pool, struct gpu, queue.pool);
}

static CUresult map_allocation(struct gpu *gpu, struct dm_cuda_allocation *allocation,
			       uint64_t length)
{
	const struct dm_libcuda *cuda = gpu->cuda;
	CUmemAccessDesc access = { gpu->properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUresult result = cuda->cuMemAddressReserve(&allocation->address, length, 0, 0, 0);

	if (result)
		return result;
	result = cuda->cuMemMap(allocation->address, length, 0, allocation->handle, 0);
	if (!result) {
		result = cuda->cuMemSetAccess(allocation->address, length, &access, 1);
		if (result)
			cuda->cuMemUnmap(allocation->address, length);
	}
	if (result)
		cuda->cuMemAddressFree(allocation->address, length);
	return result;
}

static int gpu_allocate(struct dm_pool *pool, uint64_t length, struct dm_spot *spot,
			struct dm_error *error)
{
	struct gpu *gpu = gpu_from(pool);
	DM_AUTO_FREE struct dm_cuda_allocation *allocation = calloc(1, sizeof(*allocation));
	CUresult result;

	if (!allocation)
		return -ENOMEM;
	allocation->length = length;
	result =
		dm_cuda_enter(&gpu->queue)
			?: gpu->cuda->cuMemCreate(&allocation->handle, length, &gpu->properties, 0);
	if (!result) {
		result = map_allocation(gpu, allocation, length);
		if (result)
			gpu->cuda->cuMemRelease(allocation->handle);
	}
	if (result == CUDA_ERROR_OUT_OF_MEMORY && !gpu->queue.broken)
		return -ENOSPC;
	if (!result)
		*spot = (struct dm_spot){ DM_TAKE(allocation), 0 };
	return dm_cuda_check(&gpu->queue, result, "allocate memory", error);
}

static void gpu_free(struct dm_pool *pool, struct dm_spot spot, uint64_t length)
{
	struct gpu *gpu = gpu_from(pool);
	DM_AUTO_FREE struct dm_cuda_allocation *allocation = spot.allocation;

	dm_cuda_forget(&gpu->queue, (struct dm_range){ allocation->address, length });
	/* Unmapping does not wait for copies that are still on their way. */
	dm_cuda_finish(pool, NULL);
	gpu->cuda->cuMemUnmap(allocation->address, length);
	gpu->cuda->cuMemAddressFree(allocation->address, length);
	gpu->cuda->cuMemRelease(allocation->handle);
}

static int gpu_export(struct dm_pool *pool, void *exported, struct dm_error *error)
{
	struct gpu *gpu = gpu_from(pool);
	struct dm_cuda_allocation *allocation = exported;
	CUresult result = dm_cuda_enter(&gpu->queue);
	int fd = -1;

	allocation->was_exported = true;
	dm_cuda_forget(&gpu->queue, (struct dm_range){ allocation->address, allocation->length });
	if (!result)
		result = gpu->cuda->cuMemExportToShareableHandle(
			&fd, allocation->handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
	if (result)
		return dm_cuda_check(&gpu->queue, result, "export memory", error);
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	return fd;
}

static const struct dm_driver gpu_driver = {
	.allocate = gpu_allocate,
	.free = gpu_free,
	.read = dm_cuda_read,
	.write = dm_cuda_write,
	.lend = dm_cuda_lend,
	.zero = dm_cuda_zero,
	.copy = dm_cuda_copy,
	.finish = dm_cuda_finish,
	.export = gpu_export,
};

static bool has(const struct gpu *gpu, CUdevice_attribute attribute)
{
	return dm_libcuda_attribute(gpu->cuda, gpu->device, attribute);
}

static CUresult describe_gpu(struct gpu *gpu, size_t *granule)
{
	const struct dm_libcuda *cuda = gpu->cuda;
	struct dm_memory *memory = &gpu->queue.pool.memory;
	size_t total = 0;
	CUresult result = cuda->cuDeviceTotalMem(&total, gpu->device);

	memory->total = total;
	memory->is_integrated = has(gpu, CU_DEVICE_ATTRIBUTE_INTEGRATED);
	memory->is_exclusive = dm_cuda_is_exclusive(cuda, gpu->device);
	gpu->properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
	gpu->properties.location = (CUmemLocation){ CU_MEM_LOCATION_TYPE_DEVICE, gpu->device };
	/* Only the allocator can make memory fit for an importer's RDMA. */
	gpu->properties.allocFlags.gpuDirectRDMACapable =
		has(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
	if (has(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
		gpu->properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
		memory->exports = DM_EXPORT_CUDA;
	}
	result = result ?: cuda->cuDeviceGetName(memory->model, sizeof(memory->model), gpu->device);
	result = result ?: dm_libcuda_uuid(cuda, gpu->device, memory->uuid);
	return result
		       ?: cuda->cuMemGetAllocationGranularity(granule, &gpu->properties,
							      CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
}

static int cuda_available(struct dm_memory *memory, uint64_t *bytes)
{
	struct gpu *gpu = gpu_from(dm_pool_from(memory));
	size_t available = 0, total;
	CUresult result = dm_cuda_enter(&gpu->queue) ?: gpu->cuda->cuMemGetInfo(&available, &total);

	*bytes = available;
	return dm_cuda_check(&gpu->queue, result, "reach the GPU", NULL);
}

static void cuda_close(struct dm_memory *memory)
{
	struct gpu *gpu = gpu_from(dm_pool_from(memory));

	dm_pool_destroy(&gpu->queue.pool);
	dm_cuda_queue_close(&gpu->queue);
	gpu->cuda->cuCtxSetCurrent(NULL);
	gpu->cuda->cuDevicePrimaryCtxRelease(gpu->device);
	free(gpu);
}

static int retain_context(struct gpu *gpu, CUcontext *context, struct dm_error *error)
{
	CUresult result = gpu->cuda->cuDevicePrimaryCtxRetain(context, gpu->device);

	if (result == CUDA_ERROR_DEVICE_UNAVAILABLE && dm_cuda_is_exclusive(gpu->cuda, gpu->device))
		return dm_fail(error, EBUSY,
			       "the GPU is in exclusive-process compute mode, and another process "
			       "is using it");
	return dm_cuda_check(&gpu->queue, result, "open the GPU", error);
}

static CUresult prepare_gpu(struct gpu *gpu, CUcontext context,
			    const struct dm_memory_config *config, size_t *granule)
{
	struct dm_memory *memory = &gpu->queue.pool.memory;
	CUresult result = gpu->cuda->cuCtxSetCurrent(context) ?: describe_gpu(gpu, granule);
	uint64_t cache_size = config->page_size ? dm_amount_of(config->size, memory->total) : 0;

	return result ?: dm_cuda_queue_open(&gpu->queue, context, cache_size);
}

static int cuda_open(const struct dm_memory_config *config, struct dm_memory **memory,
		     struct dm_error *error)
{
	DM_BLOCK_SIGNALS;
	DM_AUTO_FREE struct gpu *gpu = calloc(1, sizeof(*gpu));
	size_t granule = 0;
	CUcontext context;
	const char *why;
	int result;

	if (!gpu)
		return -ENOMEM;
	gpu->cuda = gpu->queue.cuda = dm_libcuda_load(&why);
	if (!gpu->cuda)
		return dm_fail(error, ENODEV, "%s", why);
	result = dm_cuda_choose(gpu->cuda, config->index ?: "0", &gpu->device, error)
			 ?: retain_context(gpu, &context, error);
	if (result)
		return result;
	result = dm_cuda_check(&gpu->queue, prepare_gpu(gpu, context, config, &granule),
			       "prepare the GPU", error);
	dm_pool_init(&gpu->queue.pool, &gpu_driver, granule, config);
	*memory = &DM_TAKE(gpu)->queue.pool.memory;
	if (result)
		cuda_close(*memory);
	return result;
}

const struct dm_backend dm_cuda_backend = {
	.type = "cuda",
	.size_percent = 90,
	.pin_percent = 100,
	.is_gpu = true,
	.open = cuda_open,
	.close = cuda_close,
	.discover = dm_cuda_discover,
	.set_capacity = dm_pool_check_capacity,
	.available = cuda_available,
	.take_staging = dm_cuda_take_staging,
	.return_staging = dm_cuda_return_staging,
	DM_SPARSE_CALLS,
};
