/* A libOpenCL.so.1 that only lists devices. Each byte of a device's UUID is its `identity`. */
#include "../../../../engine/memory/opencl/libopencl.h"

#include <dm/base.h>

#define CPU CL_DEVICE_TYPE_CPU
#define GPU CL_DEVICE_TYPE_GPU
#define INTEL 0x8086
#define NVIDIA 0x10de
#define AMD 0x1002

struct _cl_device_id {
	uint64_t type;
	uint32_t vendor;
	unsigned char identity;
	uint32_t pci_key; /* under which it tells its bus, or 0 */
	uint8_t bus;
	uint32_t is_unified;
};

static struct _cl_platform_id {
	struct _cl_device_id devices[6];
	uint32_t count;
} all[] = {
	{ {
		  { CPU, INTEL, 0x11, .is_unified = true },
		  { GPU, NVIDIA, .identity = 0xa1 }, /* the CUDA stand-in's GPU 1 */
		  { GPU, AMD, .identity = 0x33 },
		  { GPU, AMD, 0x44, CL_DEVICE_TOPOLOGY_AMD, .bus = 0xc3 },
		  /* Two partitions of one GPU. */
		  { GPU, INTEL, 0x55, CL_DEVICE_PCI_BUS_INFO_KHR, .bus = 5 },
		  { GPU, INTEL, 0x66, CL_DEVICE_PCI_BUS_INFO_KHR, .bus = 5 },
	  },
	  6 },
	{ {
		  { GPU, INTEL, 0x77, CL_DEVICE_PCI_BUS_INFO_KHR, .bus = 0, .is_unified = true },
		  /* The first platform has these too. */
		  { GPU, AMD, .identity = 0x33 },
		  { GPU, AMD, 0x88, CL_DEVICE_PCI_BUS_INFO_KHR, .bus = 0xc3 },
		  { GPU, INTEL, 0x99, CL_DEVICE_PCI_BUS_INFO_KHR, .bus = 5 },
	  },
	  4 },
};

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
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
	else if (key == CL_DEVICE_HOST_UNIFIED_MEMORY)
		memcpy(value, &device->is_unified, *length = sizeof(device->is_unified));
	else if (key == device->pci_key && key == CL_DEVICE_PCI_BUS_INFO_KHR)
		*(cl_device_pci_bus_info_khr *)value =
			(cl_device_pci_bus_info_khr){ .pci_bus = device->bus };
	else if (key == device->pci_key)
		*(struct dm_cl_amd_topology *)value =
			(struct dm_cl_amd_topology){ DM_CL_AMD_TOPOLOGY_PCIE, .bus = device->bus };
	else
		return CL_INVALID_VALUE;
	return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
