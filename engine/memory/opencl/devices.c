#include "devices.h"

#include "../backends.h"
#include "../cuda/gpus.h"
#include "../signals.h"

#define MOST_PLATFORMS 16
#define MOST_DEVICES DM_MOST_FOUND
#define NVIDIA 0x10de
#define ANY_DOMAIN UINT32_MAX

struct list {
	cl_device_id devices[MOST_DEVICES];
	unsigned count;
	unsigned gpus; /* the first so many: each GPU once, but for those that `cuda` has */
};

uint64_t dm_opencl_number(const struct dm_libopencl *cl, cl_device_id device, uint32_t key)
{
	union {
		uint32_t narrow;
		uint64_t wide;
	} value = { .wide = 0 };
	size_t length = 0;

	if (cl->clGetDeviceInfo(device, key, sizeof(value), &value, &length))
		return 0;
	return length == sizeof(value.narrow) ? value.narrow : value.wide;
}

void dm_opencl_uuid(const struct dm_libopencl *cl, cl_device_id device,
		    char text[DM_OPENCL_UUID_SIZE])
{
	unsigned char uuid[16];

	*text = '\0';
	if (cl->clGetDeviceInfo(device, CL_DEVICE_UUID_KHR, sizeof(uuid), uuid, NULL))
		return;
	for (size_t i = 0; i < sizeof(uuid); i++) {
		if (i == 4 || i == 6 || i == 8 || i == 10)
			*text++ = '-';
		text += snprintf(text, 3, "%02x", uuid[i]);
	}
}

static bool has_uuid(const struct dm_libopencl *cl, cl_device_id device, const char *uuid)
{
	char own[DM_OPENCL_UUID_SIZE];

	dm_opencl_uuid(cl, device, own);
	return *own && !strcasecmp(own, uuid);
}

bool dm_opencl_is_integrated(const struct dm_libopencl *cl, cl_device_id device)
{
	return dm_opencl_number(cl, device, CL_DEVICE_HOST_UNIFIED_MEMORY);
}

static bool find_pci_address(const struct dm_libopencl *cl, cl_device_id device,
			     cl_device_pci_bus_info_khr *address)
{
	struct dm_cl_amd_topology amd;

	if (!cl->clGetDeviceInfo(device, CL_DEVICE_PCI_BUS_INFO_KHR, sizeof(*address), address,
				 NULL))
		return true;
	if (cl->clGetDeviceInfo(device, CL_DEVICE_TOPOLOGY_AMD, sizeof(amd), &amd, NULL))
		return false;
	*address = (cl_device_pci_bus_info_khr){ ANY_DOMAIN, amd.bus, amd.device, amd.function };
	return amd.type == DM_CL_AMD_TOPOLOGY_PCIE;
}

static bool share_a_slot(const struct dm_libopencl *cl, cl_device_id first, cl_device_id second)
{
	cl_device_pci_bus_info_khr a, b;

	return find_pci_address(cl, first, &a) && find_pci_address(cl, second, &b) &&
	       (a.pci_domain == b.pci_domain || a.pci_domain == ANY_DOMAIN ||
		b.pci_domain == ANY_DOMAIN) &&
	       a.pci_bus == b.pci_bus && a.pci_device == b.pci_device &&
	       a.pci_function == b.pci_function &&
	       dm_opencl_number(cl, first, CL_DEVICE_VENDOR_ID) ==
		       dm_opencl_number(cl, second, CL_DEVICE_VENDOR_ID);
}

/* Two platforms may drive one GPU, under different UUIDs. The first `earlier` GPUs of the list are
 * other platforms': within one, devices in the same slot are the partitions of a GPU. */
static bool is_new_gpu(const struct dm_libopencl *cl, const struct list *list, unsigned earlier,
		       cl_device_id device)
{
	char uuid[DM_OPENCL_UUID_SIZE];

	if (!(dm_opencl_number(cl, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU))
		return false;
	dm_opencl_uuid(cl, device, uuid);
	if (dm_opencl_number(cl, device, CL_DEVICE_VENDOR_ID) == NVIDIA &&
	    !dm_cuda_leaves_to_opencl(uuid))
		return false;
	for (unsigned i = 0; i < list->gpus; i++)
		if (has_uuid(cl, list->devices[i], uuid) ||
		    (i < earlier && share_a_slot(cl, list->devices[i], device)))
			return false;
	return true;
}

static void add_platform(const struct dm_libopencl *cl, cl_platform_id platform, struct list *list)
{
	cl_device_id devices[MOST_DEVICES];
	const unsigned earlier = list->gpus;
	uint32_t count = 0;

	if (cl->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, devices, &count))
		return;
	for (uint32_t i = 0; i < count && list->count < MOST_DEVICES; i++) {
		unsigned at =
			is_new_gpu(cl, list, earlier, devices[i]) ? list->gpus++ : list->count;

		for (unsigned later = list->count++; later > at; later--)
			list->devices[later] = list->devices[later - 1];
		list->devices[at] = devices[i];
	}
}

static struct list list_devices(const struct dm_libopencl *cl)
{
	cl_platform_id platforms[MOST_PLATFORMS];
	struct list list = { 0 };
	uint32_t count = 0;

	if (!cl->clGetPlatformIDs(MOST_PLATFORMS, platforms, &count))
		for (uint32_t i = 0; i < dm_min(count, MOST_PLATFORMS); i++)
			add_platform(cl, platforms[i], &list);
	return list;
}

unsigned dm_opencl_discover(const char *left_out[DM_MOST_FOUND])
{
	DM_BLOCK_SIGNALS;
	const char *why;
	const struct dm_libopencl *cl = dm_libopencl_load(&why);
	struct list list;

	if (!cl)
		return 0;
	list = list_devices(cl);
	for (unsigned i = 0; i < list.gpus; i++)
		left_out[i] =
			dm_opencl_is_integrated(cl, list.devices[i]) ? DM_WHY_INTEGRATED : NULL;
	return list.gpus;
}

int dm_opencl_choose(const struct dm_libopencl *cl, const char *index, cl_device_id *device,
		     struct dm_error *error)
{
	struct list list = list_devices(cl);
	uint64_t number;

	if (dm_parse_number(index, 10, UINT32_MAX, &number, NULL)) {
		for (number = 0; number < list.count; number++)
			if (has_uuid(cl, list.devices[number], index))
				break;
		if (number == list.count)
			return dm_fail(error, ENODEV, "no OpenCL device has the UUID '%s'", index);
	}
	if (number >= list.count)
		return dm_fail(error, ENODEV, "there is no OpenCL device %s: the drivers show %u",
			       index, list.count);
	*device = list.devices[number];
	return 0;
}
