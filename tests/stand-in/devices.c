/* Starting the driver, devices and contexts. */
#include "stand-in.h"

#define MOST_GPUS 8
#define DEEPEST_STACK 16

pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;
unsigned objects;

static pid_t started_in;
static struct CUctx_st contexts[MOST_GPUS];
static __thread CUcontext stack[DEEPEST_STACK];
static __thread unsigned depth;

static unsigned calls_until_failure;
static CUresult planned_failure;

static uint64_t setting(const char *name, uint64_t usual)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : usual;
}

static int gpu_count(void)
{
	return (int)dm_min(setting("STAND_IN_CUDA_GPUS", 1), MOST_GPUS);
}

uint64_t device_size(void)
{
	return setting("STAND_IN_CUDA_MIB", 1024) * DM_MIB;
}

bool is_device(CUdevice device)
{
	return device >= 0 && device < gpu_count();
}

CUcontext current_context(void)
{
	return depth ? stack[depth - 1] : NULL;
}

bool stand_in_fail(unsigned nth, CUresult result)
{
	bool was_carried_out;

	DM_LOCK(&big_lock);
	was_carried_out = !calls_until_failure;
	calls_until_failure = nth;
	planned_failure = result;
	return was_carried_out;
}

unsigned stand_in_objects(void)
{
	DM_LOCK(&big_lock);
	return objects;
}

CUresult admit(enum needs needs)
{
	CUcontext context = current_context();

	/* That includes a child of the process that started it. */
	if (started_in != getpid())
		return CUDA_ERROR_NOT_INITIALIZED;
	if (needs & NEEDS_CONTEXT && (!context || !context->references))
		return CUDA_ERROR_INVALID_CONTEXT;
	if (needs & GIVES_BACK)
		return CUDA_SUCCESS;
	if (calls_until_failure && !--calls_until_failure)
		return planned_failure;
	return needs & NEEDS_CONTEXT ? context->fault : CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
	DM_LOCK(&big_lock);
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (!gpu_count())
		return CUDA_ERROR_NO_DEVICE;
	started_in = started_in ?: getpid();
	return admit(GIVES_BACK);
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
	static const char *const texts[] = {
		[CUDA_SUCCESS] = "no error",
		[CUDA_ERROR_INVALID_VALUE] = "invalid argument",
		[CUDA_ERROR_OUT_OF_MEMORY] = "out of memory",
		[CUDA_ERROR_NOT_INITIALIZED] = "initialization error",
		[CUDA_ERROR_NO_DEVICE] = "no CUDA-capable device is detected",
		[CUDA_ERROR_INVALID_DEVICE] = "invalid device ordinal",
		[CUDA_ERROR_INVALID_CONTEXT] = "invalid device context",
		[CUDA_ERROR_OPERATING_SYSTEM] = "OS call failed",
		[CUDA_ERROR_INVALID_HANDLE] = "invalid resource handle",
		[CUDA_ERROR_ILLEGAL_ADDRESS] = "an illegal memory access was encountered",
		[CUDA_ERROR_NOT_SUPPORTED] = "operation not supported",
	};

	*text = result < DM_COUNT(texts) ? texts[result] : NULL;
	return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

#define ENTER_DEVICE(needs, device)                                                                \
	ENTER(needs);                                                                              \
	if (!is_device(device))                                                                    \
	return CUDA_ERROR_INVALID_DEVICE

static int pci_position(CUdevice device)
{
	return gpu_count() - 1 - device;
}

CUresult cuDeviceGetCount(int *count)
{
	ENTER(NEEDS_DRIVER);
	*count = gpu_count();
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	ENTER_DEVICE(NEEDS_DRIVER, ordinal);
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
	ENTER_DEVICE(NEEDS_DRIVER, device);
	snprintf(name, (size_t)length, "Stand-in GPU %d", pci_position(device));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	ENTER_DEVICE(NEEDS_DRIVER, device);
	memset(uuid->bytes, 0xa0 + pci_position(device), sizeof(uuid->bytes));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int length, CUdevice device)
{
	ENTER_DEVICE(NEEDS_DRIVER, device);
	snprintf(text, (size_t)length, "0000:%02X:00.0", 9 + pci_position(device));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	ENTER_DEVICE(NEEDS_DRIVER, device);
	*value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
		 attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
	return *value ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
	ENTER_DEVICE(NEEDS_DRIVER, device);
	*bytes = device_size();
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	ENTER_DEVICE(NEEDS_DRIVER, device);
	*context = &contexts[device];
	if (!contexts[device].references)
		contexts[device] = (struct CUctx_st){ .device = device };
	contexts[device].references++;
	objects++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	ENTER_DEVICE(GIVES_BACK, device);
	if (!contexts[device].references)
		return CUDA_ERROR_INVALID_CONTEXT;
	contexts[device].references--;
	objects--;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	ENTER(GIVES_BACK);
	if (context && !context->references)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (depth)
		depth--;
	if (context)
		stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	ENTER(NEEDS_DRIVER);
	*context = current_context();
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	ENTER(NEEDS_DRIVER);
	if (!context || !context->references || depth == DEEPEST_STACK)
		return CUDA_ERROR_INVALID_CONTEXT;
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
	ENTER(GIVES_BACK);
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	depth--;
	if (context)
		*context = stack[depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	ENTER(NEEDS_CONTEXT);
	return drain_context(current_context());
}
