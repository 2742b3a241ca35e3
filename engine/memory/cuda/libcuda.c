#include "libcuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define GPU_PREFIX "GPU-"
#define MIG_PREFIX "MIG-"

static struct dm_libcuda driver;
static char failure[512];
/* The first version of cuDeviceGetUuid, which gives the whole GPU's UUID for a MIG instance too. */
static CUresult (*get_parent_uuid)(CUuuid *uuid, CUdevice device);

#define ABSENT(name, suffix, parameters)                                                           \
	static CUresult absent_##name parameters                                                   \
	{                                                                                          \
		return CUDA_ERROR_NOT_SUPPORTED;                                                   \
	}
DM_CUDA_OPTIONAL_CALLS(ABSENT)

static void *resolve(void *library, const char *symbol)
{
	void *address = dlsym(library, symbol);

	if (!address)
		snprintf(failure, sizeof(failure),
			 "the NVIDIA driver is too old: it has no %s (version 470 or later is "
			 "needed)",
			 symbol);
	return address;
}

static void load(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
	CUresult result;

	if (!library) {
		snprintf(failure, sizeof(failure), "no NVIDIA driver is installed (%s)", dlerror());
		return;
	}
#define RESOLVE(name, suffix, parameters) driver.name = resolve(library, #name #suffix);
	DM_CUDA_CALLS(RESOLVE)
#define RESOLVE_OPTIONAL(name, suffix, parameters)                                                 \
	driver.name = dlsym(library, #name #suffix) ?: (void *)absent_##name;
	DM_CUDA_OPTIONAL_CALLS(RESOLVE_OPTIONAL)
	get_parent_uuid = dlsym(library, "cuDeviceGetUuid") ?: (void *)driver.cuDeviceGetUuid;
	if (failure[0])
		return;
	result = driver.cuInit(0);
	if (result)
		snprintf(failure, sizeof(failure), "the NVIDIA driver cannot start: %s%s",
			 dm_libcuda_describe(&driver, result),
			 result == CUDA_ERROR_NOT_INITIALIZED
				 ? "; if this process was forked after CUDA started, spawn it "
				   "instead"
				 : "");
}

const struct dm_libcuda *dm_libcuda_load(const char **why)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	*why = failure;
	return failure[0] ? NULL : &driver;
}

const char *dm_libcuda_describe(const struct dm_libcuda *cuda, CUresult result)
{
	static __thread char number[32];
	const char *text = NULL;

	if (!cuda->cuGetErrorString(result, &text) && text)
		return text;
	if (result == CUDA_ERROR_STUB_LIBRARY)
		return "libcuda.so.1 is the CUDA toolkit's stub, not a driver (CUDA error 34)";
	snprintf(number, sizeof(number), "CUDA error %u", result);
	return number;
}

/* Those of which cuda.h says that the process or the context cannot go on, and an uncorrectable ECC
 * error, for which the driver ends the work of the process that met it. */
bool dm_libcuda_is_sticky(CUresult result)
{
	switch (result) {
	case CUDA_ERROR_ECC_UNCORRECTABLE:
	case CUDA_ERROR_CONTAINED:
	case CUDA_ERROR_ILLEGAL_ADDRESS:
	case CUDA_ERROR_LAUNCH_TIMEOUT:
	case CUDA_ERROR_ASSERT:
	case CUDA_ERROR_HARDWARE_STACK_ERROR:
	case CUDA_ERROR_ILLEGAL_INSTRUCTION:
	case CUDA_ERROR_MISALIGNED_ADDRESS:
	case CUDA_ERROR_INVALID_ADDRESS_SPACE:
	case CUDA_ERROR_INVALID_PC:
	case CUDA_ERROR_LAUNCH_FAILED:
	case CUDA_ERROR_TENSOR_MEMORY_LEAK:
	case CUDA_ERROR_MPS_CLIENT_TERMINATED:
	case CUDA_ERROR_EXTERNAL_DEVICE:
		return true;
	default:
		return false;
	}
}

int dm_libcuda_attribute(const struct dm_libcuda *cuda, CUdevice device,
			 CUdevice_attribute attribute)
{
	int value = 0;

	return cuda->cuDeviceGetAttribute(&value, attribute, device) ? 0 : value;
}

CUresult dm_libcuda_uuid(const struct dm_libcuda *cuda, CUdevice device,
			 char text[DM_CUDA_UUID_SIZE])
{
	CUuuid uuid, parent;
	CUresult result = cuda->cuDeviceGetUuid(&uuid, device) ?: get_parent_uuid(&parent, device);

	if (result)
		return result;
	text = stpcpy(text, memcmp(&uuid, &parent, sizeof(uuid)) ? MIG_PREFIX : GPU_PREFIX);
	for (size_t i = 0; i < sizeof(uuid.bytes); i++) {
		if (i == 4 || i == 6 || i == 8 || i == 10)
			*text++ = '-';
		text += snprintf(text, 3, "%02x", (unsigned char)uuid.bytes[i]);
	}
	return CUDA_SUCCESS;
}

static const char *without_prefix(const char *uuid)
{
	const size_t length = strlen(GPU_PREFIX);

	if (!strncasecmp(uuid, GPU_PREFIX, length) || !strncasecmp(uuid, MIG_PREFIX, length))
		return uuid + length;
	return uuid;
}

CUresult dm_libcuda_find(const struct dm_libcuda *cuda, const char *uuid, CUdevice *device)
{
	int count = 0;
	CUresult result = cuda->cuDeviceGetCount(&count);

	for (int i = 0; i < count && !result; i++) {
		char text[DM_CUDA_UUID_SIZE];

		result = cuda->cuDeviceGet(device, i) ?: dm_libcuda_uuid(cuda, *device, text);
		if (!result && !strcasecmp(without_prefix(uuid), without_prefix(text)))
			return CUDA_SUCCESS;
	}
	return result ?: CUDA_ERROR_NO_DEVICE;
}
