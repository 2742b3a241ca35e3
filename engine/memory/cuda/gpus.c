#include "gpus.h"

#include "../backends.h"
#include "../signals.h"

struct slot {
	char bus_id[32]; /* fixed-width hexadecimal, so it sorts as text */
	CUdevice device;
};

static int compare_slots(const void *a, const void *b)
{
	return strcasecmp(((const struct slot *)a)->bus_id, ((const struct slot *)b)->bus_id);
}

/* The driver puts the fastest GPU first; nvidia-smi, and so our users, go by the PCI bus. */
static unsigned list_gpus(const struct dm_libcuda *cuda, struct slot slots[DM_MOST_FOUND])
{
	unsigned found = 0;
	int count = 0;

	cuda->cuDeviceGetCount(&count);
	for (int i = 0; i < count && found < DM_MOST_FOUND; i++) {
		struct slot *slot = &slots[found];

		if (!cuda->cuDeviceGet(&slot->device, i) &&
		    !cuda->cuDeviceGetPCIBusId(slot->bus_id, sizeof(slot->bus_id), slot->device))
			found++;
	}
	qsort(slots, found, sizeof(*slots), compare_slots);
	return found;
}

static bool has_vmm(const struct dm_libcuda *cuda, CUdevice device)
{
	return dm_libcuda_attribute(cuda, device,
				    CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
}

static CUcomputemode compute_mode(const struct dm_libcuda *cuda, CUdevice device)
{
	return (CUcomputemode)dm_libcuda_attribute(cuda, device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
}

bool dm_cuda_is_exclusive(const struct dm_libcuda *cuda, CUdevice device)
{
	/* Under MPS the one process is the MPS server, which all clients share. */
	return compute_mode(cuda, device) == CU_COMPUTEMODE_EXCLUSIVE_PROCESS &&
	       !dm_libcuda_attribute(cuda, device, CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
}

static const char *why_left_out(const struct dm_libcuda *cuda, CUdevice device)
{
	if (!has_vmm(cuda, device))
		return "it has no virtual memory management";
	if (compute_mode(cuda, device) == CU_COMPUTEMODE_PROHIBITED)
		return "it is in prohibited compute mode";
	if (dm_cuda_is_exclusive(cuda, device))
		return "it is in exclusive-process compute mode, so the mount would keep every "
		       "other "
		       "program off it";
	if (dm_libcuda_attribute(cuda, device, CU_DEVICE_ATTRIBUTE_INTEGRATED))
		return DM_WHY_INTEGRATED;
	return NULL;
}

unsigned dm_cuda_discover(const char *left_out[DM_MOST_FOUND])
{
	DM_BLOCK_SIGNALS;
	struct slot slots[DM_MOST_FOUND];
	const char *why;
	const struct dm_libcuda *cuda = dm_libcuda_load(&why);
	unsigned count = cuda ? list_gpus(cuda, slots) : 0;

	for (unsigned i = 0; i < count; i++)
		left_out[i] = why_left_out(cuda, slots[i].device);
	return count;
}

bool dm_cuda_leaves_to_opencl(const char *uuid)
{
	DM_BLOCK_SIGNALS;
	struct slot slots[DM_MOST_FOUND];
	const char *why;
	const struct dm_libcuda *cuda = dm_libcuda_load(&why);
	CUdevice device;

	if (!cuda)
		return true;
	/* A compute mode binds OpenCL's contexts too. */
	if (!dm_libcuda_find(cuda, uuid, &device))
		return !has_vmm(cuda, device) &&
		       compute_mode(cuda, device) == CU_COMPUTEMODE_DEFAULT;
	/* With no UUID to go by, it may be any of ours. */
	for (unsigned i = list_gpus(cuda, slots); i--;)
		if (has_vmm(cuda, slots[i].device))
			return false;
	return true;
}

int dm_cuda_choose(const struct dm_libcuda *cuda, const char *index, CUdevice *device,
		   struct dm_error *error)
{
	struct slot slots[DM_MOST_FOUND];
	unsigned count = list_gpus(cuda, slots);
	uint64_t number;

	if (dm_parse_number(index, 10, UINT32_MAX, &number, NULL)) {
		if (dm_libcuda_find(cuda, index, device))
			return dm_fail(error, ENODEV, "no NVIDIA GPU has the UUID '%s'", index);
	} else if (number < count) {
		*device = slots[number].device;
	} else {
		return dm_fail(error, ENODEV, "there is no NVIDIA GPU %s: the driver shows %u",
			       index, count);
	}
	if (!has_vmm(cuda, *device))
		return dm_fail(error, EOPNOTSUPP,
			       "NVIDIA GPU %s has no virtual memory management; try type=opencl",
			       index);
	if (compute_mode(cuda, *device) == CU_COMPUTEMODE_PROHIBITED)
		return dm_fail(error, EPERM,
			       "NVIDIA GPU %s is in prohibited compute mode; nvidia-smi -c DEFAULT "
			       "changes that",
			       index);
	return 0;
}
