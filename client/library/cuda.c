/* Attachments of an NVIDIA GPU's memory. They live in its primary context, which is the CUDA
 * runtime's, and leave the calling thread's context as they found it. */
#include "../../engine/backends/cuda/libcuda.h"
#include "library.h"

/* The driver, for code that runs only after load() has succeeded. */
static const struct dm_libcuda *driver(void)
{
	const char *why;

	return dm_libcuda_load(&why);
}

static int load(struct devmemfs_error *error)
{
	const char *why;

	return dm_libcuda_load(&why) ? 0 : dmc_fail(error, ENODEV, "it is on a GPU, but %s", why);
}

static int check(CUresult result, const char *action, struct devmemfs_error *error)
{
	if (!result)
		return 0;
	return dmc_fail(error, result == CUDA_ERROR_OUT_OF_MEMORY ? ENOMEM : EIO, "cannot %s: %s",
			action, dm_libcuda_describe(driver(), result));
}

static void leave(const CUresult *entered)
{
	CUcontext context;

	if (!*entered)
		driver()->cuCtxPopCurrent(&context);
}

/* Makes `context` current until the end of the block, unless it sets `entered` to a failure. */
#define ENTER(context) DM_CLEANUP(leave) CUresult entered = driver()->cuCtxPushCurrent(context)

static int retain(int gpu, void **context, struct devmemfs_error *error)
{
	CUcontext retained;
	int result = load(error)
			     ?: check(driver()->cuDevicePrimaryCtxRetain(&retained, gpu),
				      "start a context on the GPU", error);

	if (!result)
		*context = retained;
	return result;
}

static int cuda_begin(struct devmemfs_attachment *attachment, const char *uuid,
		      struct devmemfs_error *error)
{
	CUdeviceptr base = 0;
	int result = load(error);

	if (!result && dm_libcuda_find(driver(), uuid, &attachment->gpu))
		return dmc_fail(error, ENODEV,
				"it is on %s, which this process cannot see; check "
				"CUDA_VISIBLE_DEVICES, or the container's GPUs",
				uuid);
	result = result ?: retain(attachment->gpu, &attachment->context, error);
	if (result || !attachment->length)
		return result;
	ENTER(attachment->context);
	result = check(entered ?: driver()->cuMemAddressReserve(&base, attachment->length, 0, 0, 0),
		       "reserve addresses on the GPU", error);
	attachment->base = result ? 0 : (uintptr_t)base;
	return result;
}

static int cuda_map(struct devmemfs_attachment *attachment, int fd, struct dm_range piece,
		    struct devmemfs_error *error)
{
	const struct dm_libcuda *cuda = driver();
	CUmemGenericAllocationHandle handle;
	CUresult result;

	ENTER(attachment->context);
	result = entered
			 ?: cuda->cuMemImportFromShareableHandle(
				    &handle, (void *)(intptr_t)fd,
				    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
	if (result)
		return check(result, "import the GPU's memory", error);
	result = cuda->cuMemMap(attachment->base + piece.offset, piece.length, 0, handle, 0);
	cuda->cuMemRelease(handle);
	return check(result, "map the GPU's memory", error);
}

static int cuda_finish(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	const CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, attachment->gpu },
					 attachment->writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
							      : CU_MEM_ACCESS_FLAGS_PROT_READ };

	ENTER(attachment->context);
	return check(entered
			     ?: driver()->cuMemSetAccess(attachment->base, attachment->length,
							 &access, 1),
		     "give the GPU access to its memory", error);
}

static void unmap(struct devmemfs_attachment *attachment)
{
	uint64_t at = 0;

	for (size_t i = 0; i < attachment->count; at += attachment->lengths[i++])
		driver()->cuMemUnmap(attachment->base + at, attachment->lengths[i]);
	driver()->cuMemAddressFree(attachment->base, attachment->length);
}

static void give_back(struct devmemfs_attachment *attachment)
{
	ENTER(attachment->context);
	/* Unmapping does not wait for kernels that are still using the memory. */
	driver()->cuCtxSynchronize();
	if (attachment->socket >= 0)
		unmap(attachment);
	else
		driver()->cuMemFree(attachment->base);
}

static void cuda_release(struct devmemfs_attachment *attachment)
{
	if (!attachment->context || attachment->pid != getpid())
		return;
	if (attachment->base)
		give_back(attachment);
	driver()->cuDevicePrimaryCtxRelease(attachment->gpu);
}

const struct dmc_memory_ops dmc_cuda_ops = { cuda_begin, cuda_map, cuda_finish, cuda_release };

int dmc_cuda_allocate(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	int result = retain(attachment->gpu, &attachment->context, error);
	CUdeviceptr base = 0;

	attachment->ops = &dmc_cuda_ops;
	if (result || !attachment->size)
		return result;
	ENTER(attachment->context);
	result = check(entered ?: driver()->cuMemAlloc(&base, attachment->size),
		       "allocate GPU memory", error);
	attachment->base = result ? 0 : (uintptr_t)base;
	return result;
}

static CUresult copy(void *to, int to_gpu, const void *from, int from_gpu, uint64_t size)
{
	if (to_gpu == DEVMEMFS_HOST)
		return driver()->cuMemcpyDtoH(to, (uintptr_t)from, size);
	if (from_gpu == DEVMEMFS_HOST)
		return driver()->cuMemcpyHtoD((uintptr_t)to, from, size);
	return driver()->cuMemcpyDtoD((uintptr_t)to, (uintptr_t)from, size);
}

int dmc_cuda_copy(void *to, int to_gpu, const void *from, int from_gpu, uint64_t size,
		  struct devmemfs_error *error)
{
	int gpu = to_gpu == DEVMEMFS_HOST ? from_gpu : to_gpu;
	void *context = NULL;
	int result = retain(gpu, &context, error);

	if (result)
		return result;
	{
		/* The source may still be being computed, on any stream. */
		ENTER(context);
		result = check(entered ?: driver()->cuCtxSynchronize()
				       ?: copy(to, to_gpu, from, from_gpu, size)
				       ?: driver()->cuCtxSynchronize(),
			       "copy GPU memory", error);
	}
	driver()->cuDevicePrimaryCtxRelease(gpu);
	return result;
}
