/* Attachments of an NVIDIA GPU's memory. They live in its primary context, which is the CUDA
 * runtime's, and leave the calling thread's context as they found it. */
#include "../../engine/memory/cuda/libcuda.h"
#include "library.h"

#include <stdatomic.h>

/* As many as a word has bits for. */
#define MOST_GPUS 64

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

static bool is_capture_error(CUresult result)
{
	return result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED ||
	       result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED ||
	       result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

static int check(CUresult result, const char *action, struct devmemfs_error *error)
{
	const char *advice = "";

	if (!result)
		return 0;
	/* The driver has been started, so only a fork can have undone that. */
	if (result == CUDA_ERROR_NOT_INITIALIZED)
		return dmc_fail(
			error, ENODEV,
			"cannot %s: this process was forked after CUDA started; spawn it instead",
			action);
	if (dm_libcuda_is_sticky(result))
		advice = "; after such a fault, as from a write to read-only memory, this process "
			 "cannot use CUDA again";
	return dmc_fail(error, result == CUDA_ERROR_OUT_OF_MEMORY ? ENOMEM : EIO, "cannot %s: %s%s",
			action, dm_libcuda_describe(driver(), result), advice);
}

static void leave(const CUresult *entered)
{
	CUcontext context;

	if (!*entered)
		driver()->cuCtxPopCurrent(&context);
}

/* Makes `context` current until the end of the block, unless it sets `entered` to a failure. */
#define ENTER(context) DM_CLEANUP(leave) CUresult entered = driver()->cuCtxPushCurrent(context)

static int explain_no_context(int gpu, CUresult result, struct devmemfs_error *error)
{
	const char *action = "start a context on the GPU";
	const char *cause;

	if (result != CUDA_ERROR_DEVICE_UNAVAILABLE)
		return check(result, action, error);
	switch (dm_libcuda_attribute(driver(), gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)) {
	case CU_COMPUTEMODE_EXCLUSIVE_PROCESS:
		cause = "it is in exclusive-process compute mode, and another process, such as the "
			"devmemfs daemon, has it; run `nvidia-smi -c DEFAULT`, or share it through "
			"MPS";
		break;
	case CU_COMPUTEMODE_PROHIBITED:
		cause = "its compute mode is prohibited; run `nvidia-smi -c DEFAULT`";
		break;
	default:
		cause = dm_libcuda_describe(driver(), result);
	}
	return dmc_fail(error, ENODEV, "cannot %s: %s", action, cause);
}

/* The driver destroys a context with its last reference, and takes long to make one, so the first
 * use of a GPU takes a second reference for good. Each use still takes its own, which revives a
 * context that the program has reset. */
static int retain(int gpu, void **context, struct devmemfs_error *error)
{
	static _Atomic uint64_t kept;
	const uint64_t bit = (unsigned)gpu < MOST_GPUS ? UINT64_C(1) << gpu : 0;
	CUcontext retained;
	CUresult result;
	int loaded = load(error);

	if (loaded)
		return loaded;
	result = driver()->cuDevicePrimaryCtxRetain(&retained, gpu);
	if (result)
		return explain_no_context(gpu, result, error);
	*context = retained;
	if (bit & ~atomic_fetch_or(&kept, bit) &&
	    driver()->cuDevicePrimaryCtxRetain(&retained, gpu))
		kept &= ~bit;
	return 0;
}

static int find(const char *uuid, int *gpu, struct devmemfs_error *error)
{
	CUresult result = dm_libcuda_find(driver(), uuid, gpu);

	if (result != CUDA_ERROR_NO_DEVICE)
		return check(result, "find the GPU", error);
	return dmc_fail(error, ENODEV,
			"it is on %s, which this process cannot see; check "
			"CUDA_VISIBLE_DEVICES, or the container's GPUs",
			uuid);
}

static int cuda_begin(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	CUdeviceptr base = 0;
	int result = load(error) ?: find(attachment->uuid, &attachment->gpu, error) ?: retain(attachment->gpu, &attachment->context, error);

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

	/* The file has grown, and another process has kept the daemon from splitting the piece. */
	if (dm_end(piece) > attachment->length)
		return dmc_fail(error, EBUSY,
				"its memory no longer fits the addresses that it had");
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

static CUresult grant(const struct devmemfs_attachment *attachment, int gpu)
{
	const CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, gpu },
					 attachment->writable ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
							      : CU_MEM_ACCESS_FLAGS_PROT_READ };
	CUresult result = CUDA_SUCCESS;

	/* One call for each run of pieces, since a call may not span a gap. */
	for (size_t i = 0; i < attachment->count && !result;) {
		struct dm_range run = attachment->pieces[i++];

		while (i < attachment->count && attachment->pieces[i].offset == dm_end(run))
			run.length += attachment->pieces[i++].length;
		result = driver()->cuMemSetAccess(attachment->base + run.offset, run.length,
						  &access, 1);
	}
	return result;
}

/* Enabling peer access, as frameworks do, does not cover memory that was mapped by cuMemMap. A peer
 * that refuses is no reason to fail: the memory is still of use on its own GPU. */
static void grant_peers(struct devmemfs_attachment *attachment, int count)
{
	for (int gpu = 0; gpu < count && gpu < MOST_GPUS; gpu++) {
		int can = 0;

		if (gpu != attachment->gpu &&
		    !driver()->cuDeviceCanAccessPeer(&can, gpu, attachment->gpu) && can &&
		    !grant(attachment, gpu))
			attachment->peers |= UINT64_C(1) << gpu;
	}
}

static int cuda_finish(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	int count = 0;
	CUresult result;

	ENTER(attachment->context);
	result = entered ?: grant(attachment, attachment->gpu) ?: driver()->cuDeviceGetCount(&count);
	if (!result)
		grant_peers(attachment, count);
	return check(result, "give the GPU access to its memory", error);
}

/* A wait during a capture fails, and invalidates the capture. That of a blocking stream can be
 * noticed beforehand. */
static CUresult synchronize(CUcontext context)
{
	CUstreamCaptureStatus status;
	CUresult result;

	ENTER(context);
	result = entered ?: driver()->cuStreamIsCapturing(NULL, &status);
	return entered || is_capture_error(result) ? result : driver()->cuCtxSynchronize();
}

/* A GPU on which the process has no context has no work, and is not given a context here. */
static CUresult synchronize_peer(int gpu)
{
	CUcontext context;
	CUresult result;
	unsigned flags;
	int is_active = 0;

	if (driver()->cuDevicePrimaryCtxGetState(gpu, &flags, &is_active) || !is_active ||
	    driver()->cuDevicePrimaryCtxRetain(&context, gpu))
		return CUDA_SUCCESS;
	result = synchronize(context);
	driver()->cuDevicePrimaryCtxRelease(gpu);
	return result;
}

/* Waits for every kernel that may be using the memory; or returns false if a capture prevents that.
 * After any other failure, no kernel is running. */
static bool wait_for_users(const struct devmemfs_attachment *attachment)
{
	for (int gpu = 0; gpu < MOST_GPUS; gpu++)
		if (attachment->peers >> gpu & 1 && is_capture_error(synchronize_peer(gpu)))
			return false;
	return !is_capture_error(synchronize(attachment->context));
}

static int cuda_quiesce(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	if (attachment->pid != getpid())
		return check(CUDA_ERROR_NOT_INITIALIZED, "unmap the GPU's memory", error);
	if (!wait_for_users(attachment))
		return dmc_fail(error, EBUSY,
				"cannot wait for the GPU while a graph is being captured");
	return 0;
}

static void cuda_unmap(struct devmemfs_attachment *attachment)
{
	if (!attachment->count)
		return;
	ENTER(attachment->context);
	for (size_t i = 0; i < attachment->count; i++)
		driver()->cuMemUnmap(attachment->base + attachment->pieces[i].offset,
				     attachment->pieces[i].length);
}

static bool give_back(struct devmemfs_attachment *attachment)
{
	/* Unmapping does not wait for kernels that are still using the memory. */
	if (!attachment->is_asleep && !wait_for_users(attachment))
		return false;
	ENTER(attachment->context);
	if (!attachment->ops->unmap)
		return !is_capture_error(driver()->cuMemFree(attachment->base));
	cuda_unmap(attachment);
	driver()->cuMemAddressFree(attachment->base, attachment->length);
	return true;
}

static bool cuda_release(struct devmemfs_attachment *attachment)
{
	if (!attachment->context || attachment->pid != getpid())
		return true;
	if (attachment->base && !give_back(attachment))
		return false;
	driver()->cuDevicePrimaryCtxRelease(attachment->gpu);
	return true;
}

const struct dmc_memory_ops dmc_cuda_ops = { .begin = cuda_begin,
					     .map = cuda_map,
					     .finish = cuda_finish,
					     .quiesce = cuda_quiesce,
					     .unmap = cuda_unmap,
					     .release = cuda_release };

int dmc_cuda_allocate(struct devmemfs_attachment *attachment, struct devmemfs_error *error)
{
	static const struct dmc_memory_ops private_ops = { .release = cuda_release };
	int result = retain(attachment->gpu, &attachment->context, error);
	CUdeviceptr base = 0;

	attachment->ops = &private_ops;
	if (result || !attachment->size)
		return result;
	ENTER(attachment->context);
	result = check(entered ?: driver()->cuMemAlloc(&base, attachment->size),
		       "allocate GPU memory", error);
	attachment->base = result ? 0 : (uintptr_t)base;
	return result;
}

int dmc_cuda_wait(int gpu, struct devmemfs_error *error)
{
	void *context = NULL;
	int result = retain(gpu, &context, error);

	if (result)
		return result;
	result = check(synchronize(context), "wait for the GPU", error);
	driver()->cuDevicePrimaryCtxRelease(gpu);
	return result;
}

static CUresult start_copy(const struct dmc_copy *copy, int to_gpu, int from_gpu)
{
	if (!copy->size)
		return CUDA_SUCCESS;
	if (to_gpu == DEVMEMFS_HOST)
		return driver()->cuMemcpyDtoH((void *)(uintptr_t)copy->to, copy->from, copy->size);
	if (from_gpu == DEVMEMFS_HOST)
		return driver()->cuMemcpyHtoD(copy->to, (void *)(uintptr_t)copy->from, copy->size);
	return driver()->cuMemcpyDtoD(copy->to, copy->from, copy->size);
}

static CUresult copy_all(CUcontext context, const struct dmc_copy *copies, uint64_t count,
			 int to_gpu, int from_gpu)
{
	ENTER(context);
	CUresult result = entered;

	for (uint64_t i = 0; i < count && !result; i++)
		result = start_copy(&copies[i], to_gpu, from_gpu);
	return result ?: driver()->cuCtxSynchronize();
}

int dmc_cuda_copy(const struct dmc_copy *copies, uint64_t count, int to_gpu, int from_gpu,
		  struct devmemfs_error *error)
{
	int gpu = to_gpu == DEVMEMFS_HOST ? from_gpu : to_gpu;
	void *context = NULL;
	int result = retain(gpu, &context, error);

	if (result)
		return result;
	result =
		check(copy_all(context, copies, count, to_gpu, from_gpu), "copy GPU memory", error);
	driver()->cuDevicePrimaryCtxRelease(gpu);
	return result;
}
