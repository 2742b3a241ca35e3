/* Prints every size, offset and constant of the CUDA driver's API that we declare ourselves. With
 * VENDOR_CUDA it takes them from cuda.h, so the output must not change, and it compiles only if our
 * prototypes are the vendor's. */
#include <stddef.h>
#include <stdio.h>

#ifdef VENDOR_CUDA
#include <cuda.h>
#else
#include "../../../../engine/memory/cuda/types.h"
#endif
#include "../../../../engine/memory/cuda/calls.h"

#define VALUE(name) printf("%s %lld\n", #name, (long long)(name))
#define MEMBER(type, member)                                                                       \
	printf("%s.%s %zu %zu\n", #type, #member, offsetof(type, member),                          \
	       sizeof(((type *)0)->member))
#define SAME(function, type)                                                                       \
	_Static_assert(__builtin_types_compatible_p(__typeof__(function), type), #function);

#ifdef VENDOR_CUDA
#define TEXT(name) #name
/* cuda.h redefines a name as its current symbol, which must be the one that we ask for. */
#define CUDA_CALL(name, suffix, parameters)                                                        \
	SAME(name##suffix, CUresult parameters) puts(TEXT(name));
#else
#define CUDA_CALL(name, suffix, parameters) puts(#name #suffix);
#endif

int main(void)
{
	DM_CUDA_CALLS(CUDA_CALL)
	DM_CUDA_OPTIONAL_CALLS(CUDA_CALL)
	VALUE(sizeof(CUresult));
	VALUE(sizeof(CUdevice));
	VALUE(sizeof(CUdeviceptr));
	VALUE(sizeof(CUmemGenericAllocationHandle));
	VALUE(sizeof(CUuuid));
	VALUE(sizeof(CUstreamCaptureStatus));
	VALUE(sizeof(CUmemAllocationProp));
	VALUE(sizeof(CUmemAccessDesc));
	MEMBER(CUmemLocation, type);
	MEMBER(CUmemLocation, id);
	MEMBER(CUmemAllocationProp, type);
	MEMBER(CUmemAllocationProp, requestedHandleTypes);
	MEMBER(CUmemAllocationProp, location);
	MEMBER(CUmemAllocationProp, win32HandleMetaData);
	MEMBER(CUmemAllocationProp, allocFlags);
	MEMBER(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable);
	MEMBER(CUmemAccessDesc, location);
	MEMBER(CUmemAccessDesc, flags);
#ifdef CONSTANTS
	CONSTANTS
#endif
	return 0;
}
