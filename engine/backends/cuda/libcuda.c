#include "libcuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define UUID_PREFIX "GPU-"

static struct dm_libcuda driver;
static char failure[512];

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
	if (failure[0])
		return;
	result = driver.cuInit(0);
	if (result)
		snprintf(failure, sizeof(failure), "the NVIDIA driver cannot start: %s",
			 dm_libcuda_describe(&driver, result));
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
	const char *text = NULL;

	return cuda->cuGetErrorString(result, &text) || !text ? "unknown error" : text;
}

CUresult dm_libcuda_uuid(const struct dm_libcuda *cuda, CUdevice device,
			 char text[DM_CUDA_UUID_SIZE])
{
	CUuuid uuid;
	CUresult result = cuda->cuDeviceGetUuid(&uuid, device);

	if (result)
		return result;
	text = stpcpy(text, UUID_PREFIX);
	for (size_t i = 0; i < sizeof(uuid.bytes); i++) {
		if (i == 4 || i == 6 || i == 8 || i == 10)
			*text++ = '-';
		text += snprintf(text, 3, "%02x", (unsigned char)uuid.bytes[i]);
	}
	return CUDA_SUCCESS;
}

CUresult dm_libcuda_find(const struct dm_libcuda *cuda, const char *uuid, CUdevice *device)
{
	int count = 0;
	CUresult result = cuda->cuDeviceGetCount(&count);

	for (int i = 0; i < count && !result; i++) {
		char text[DM_CUDA_UUID_SIZE];

		result = cuda->cuDeviceGet(device, i) ?: dm_libcuda_uuid(cuda, *device, text);
		if (!result &&
		    (!strcasecmp(uuid, text) || !strcasecmp(uuid, text + strlen(UUID_PREFIX))))
			return CUDA_SUCCESS;
	}
	return result ?: CUDA_ERROR_NO_DEVICE;
}
