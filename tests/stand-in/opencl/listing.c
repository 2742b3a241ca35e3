/* A libOpenCL.so.1 that only lists devices: a processor, an NVIDIA GPU, and two AMD GPUs of which
 * a second platform shows one again. Each byte of a device's UUID is its `identity`. */
#include "../../../engine/backends/opencl/libopencl.h"

#include <dm/base.h>

#define CPU 2
#define INVALID_VALUE (-30)

struct _cl_device_id {
	uint64_t type;
	uint32_t vendor;
	unsigned char identity;
};

static struct _cl_platform_id {
	struct _cl_device_id devices[3];
	uint32_t count;
} all[] = {
	{ { { CPU, 0x8086, 0x11 },
	    { CL_DEVICE_TYPE_GPU, 0x10de, 0x22 },
	    { CL_DEVICE_TYPE_GPU, 0x1002, 0x33 } },
	  3 },
	{ { { CL_DEVICE_TYPE_GPU, 0x1002, 0x33 }, { CL_DEVICE_TYPE_GPU, 0x1002, 0x44 } }, 2 },
};

#define DECLARE(type, name, parameters) type name parameters;
DM_OPENCL_CALLS(DECLARE)

int32_t clGetPlatformIDs(uint32_t room, cl_platform_id *platforms, uint32_t *count)
{
	*count = DM_COUNT(all);
	for (uint32_t i = 0; i < dm_min(room, *count); i++)
		platforms[i] = &all[i];
	return 0;
}

int32_t clGetDeviceIDs(cl_platform_id platform, uint64_t type, uint32_t room, cl_device_id *devices,
		       uint32_t *count)
{
	*count = platform->count;
	for (uint32_t i = 0; i < dm_min(room, *count); i++)
		devices[i] = &platform->devices[i];
	return 0;
}

int32_t clGetDeviceInfo(cl_device_id device, uint32_t key, size_t room, void *value, size_t *length)
{
	if (key == CL_DEVICE_UUID_KHR)
		memset(value, device->identity, room);
	else if (key == CL_DEVICE_TYPE)
		memcpy(value, &device->type, *length = sizeof(device->type));
	else if (key == CL_DEVICE_VENDOR_ID)
		memcpy(value, &device->vendor, *length = sizeof(device->vendor));
	else
		return INVALID_VALUE;
	return 0;
}
