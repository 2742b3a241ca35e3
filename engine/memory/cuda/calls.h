/* The CUDA driver calls that we use, as X(name, symbol's suffix, parameters). */
#pragma once

/* clang-format off */
#define DM_CUDA_CALLS(X) \
	X(cuInit, , (unsigned flags)) \
	X(cuGetErrorString, , (CUresult result, const char **text)) \
	X(cuDeviceGetCount, , (int *count)) \
	X(cuDeviceGet, , (CUdevice *device, int ordinal)) \
	X(cuDeviceGetName, , (char *name, int length, CUdevice device)) \
	X(cuDeviceGetUuid, _v2, (CUuuid *uuid, CUdevice device)) \
	X(cuDeviceGetPCIBusId, , (char *text, int length, CUdevice device)) \
	X(cuDeviceGetAttribute, , (int *value, CUdevice_attribute attribute, CUdevice device)) \
	X(cuDeviceTotalMem, _v2, (size_t *bytes, CUdevice device)) \
	X(cuDevicePrimaryCtxRetain, , (CUcontext *context, CUdevice device)) \
	X(cuDevicePrimaryCtxRelease, _v2, (CUdevice device)) \
	X(cuCtxSetCurrent, , (CUcontext context)) \
	X(cuCtxGetCurrent, , (CUcontext *context)) \
	X(cuCtxPushCurrent, _v2, (CUcontext context)) \
	X(cuCtxPopCurrent, _v2, (CUcontext *context)) \
	X(cuCtxSynchronize, , (void)) \
	X(cuStreamCreate, , (CUstream *stream, unsigned flags)) \
	X(cuStreamDestroy, _v2, (CUstream stream)) \
	X(cuStreamSynchronize, , (CUstream stream)) \
	X(cuEventCreate, , (CUevent *event, unsigned flags)) \
	X(cuEventDestroy, _v2, (CUevent event)) \
	X(cuEventRecord, , (CUevent event, CUstream stream)) \
	X(cuEventSynchronize, , (CUevent event)) \
	X(cuMemGetInfo, _v2, (size_t *available, size_t *total)) \
	X(cuMemAlloc, _v2, (CUdeviceptr *address, size_t length)) \
	X(cuMemFree, _v2, (CUdeviceptr address)) \
	X(cuMemHostAlloc, , (void **host, size_t length, unsigned flags)) \
	X(cuMemFreeHost, , (void *host)) \
	X(cuMemGetAllocationGranularity, , (size_t *granule, const CUmemAllocationProp *properties, \
					    CUmemAllocationGranularity_flags option)) \
	X(cuMemCreate, , (CUmemGenericAllocationHandle *handle, size_t length, \
			  const CUmemAllocationProp *properties, unsigned long long flags)) \
	X(cuMemRelease, , (CUmemGenericAllocationHandle handle)) \
	X(cuMemAddressReserve, , (CUdeviceptr *address, size_t length, size_t alignment, \
				  CUdeviceptr hint, unsigned long long flags)) \
	X(cuMemAddressFree, , (CUdeviceptr address, size_t length)) \
	X(cuMemMap, , (CUdeviceptr address, size_t length, size_t offset, \
		       CUmemGenericAllocationHandle handle, unsigned long long flags)) \
	X(cuMemUnmap, , (CUdeviceptr address, size_t length)) \
	X(cuMemSetAccess, , (CUdeviceptr address, size_t length, const CUmemAccessDesc *access, \
			     size_t count)) \
	X(cuMemExportToShareableHandle, , (void *shared, CUmemGenericAllocationHandle handle, \
					   CUmemAllocationHandleType type, unsigned long long flags)) \
	X(cuMemImportFromShareableHandle, , (CUmemGenericAllocationHandle *handle, void *shared, \
					     CUmemAllocationHandleType type)) \
	X(cuMemcpyHtoD, _v2, (CUdeviceptr to, const void *from, size_t length)) \
	X(cuMemcpyDtoH, _v2, (void *to, CUdeviceptr from, size_t length)) \
	X(cuMemcpyDtoD, _v2, (CUdeviceptr to, CUdeviceptr from, size_t length)) \
	X(cuMemcpyHtoDAsync, _v2, (CUdeviceptr to, const void *from, size_t length, CUstream stream)) \
	X(cuMemcpyDtoHAsync, _v2, (void *to, CUdeviceptr from, size_t length, CUstream stream)) \
	X(cuMemcpyDtoDAsync, _v2, (CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)) \
	X(cuMemsetD8Async, , (CUdeviceptr to, unsigned char value, size_t length, CUstream stream))

/* Calls that we can do without. Where the driver lacks one, it gives CUDA_ERROR_NOT_SUPPORTED. */
#define DM_CUDA_OPTIONAL_CALLS(X) \
	X(cuDeviceCanAccessPeer, , (int *can, CUdevice device, CUdevice owner)) \
	X(cuDevicePrimaryCtxGetState, , (CUdevice device, unsigned *flags, int *is_active)) \
	X(cuStreamIsCapturing, , (CUstream stream, CUstreamCaptureStatus *status))
/* clang-format on */
