/* What the GPUs say of themselves. */
#include "stand-in.h"

uint64_t setting(const char *name, uint64_t usual)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : usual;
}

int gpu_count(void)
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

static int pci_position(CUdevice device)
{
	return gpu_count() - 1 - device;
}

bool is_listed(const char *name, CUdevice device)
{
	return strchr(getenv(name) ?: "", '0' + pci_position(device));
}

bool are_peers(CUdevice a, CUdevice b)
{
	return a != b && is_listed("STAND_IN_CUDA_PEERS", a) && is_listed("STAND_IN_CUDA_PEERS", b);
}

CUcomputemode compute_mode(CUdevice device)
{
	if (is_listed("STAND_IN_CUDA_PROHIBITED", device))
		return CU_COMPUTEMODE_PROHIBITED;
	return is_listed("STAND_IN_CUDA_EXCLUSIVE", device) ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS
							    : CU_COMPUTEMODE_DEFAULT;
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
	memset(uuid->bytes,
	       (is_listed("STAND_IN_CUDA_MIG", device) ? 0xb0 : 0xa0) + pci_position(device),
	       sizeof(uuid->bytes));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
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
	switch (attribute) {
	case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
	case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
		*value = !is_listed("STAND_IN_CUDA_NO_VMM", device);
		return CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_INTEGRATED:
		*value = is_listed("STAND_IN_CUDA_INTEGRATED", device);
		return CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
		*value = (int)compute_mode(device);
		return CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
		*value = is_listed("STAND_IN_CUDA_RDMA", device);
		return CUDA_SUCCESS;
	case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
		*value = is_listed("STAND_IN_CUDA_MPS", device);
		return CUDA_SUCCESS;
	}
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice owner)
{
	ENTER_DEVICE(NEEDS_DRIVER, device);
	*can = is_device(owner) && are_peers(device, owner);
	return is_device(owner) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device)
{
	ENTER_DEVICE(NEEDS_DRIVER, device);
	*bytes = device_size();
	return CUDA_SUCCESS;
}
