/* The OpenCL 1.2 calls that we use, loaded at run time, so that no SDK is needed.
 * tests/backends/declarations.bats compares them with CL/cl.h. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifndef CL_VERSION_1_2
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_event *cl_event;

enum {
	CL_DEVICE_TYPE_GPU = 4,
	CL_DEVICE_TYPE = 0x1000,
	CL_DEVICE_VENDOR_ID = 0x1001,
	CL_DEVICE_GLOBAL_MEM_SIZE = 0x101f,
	CL_DEVICE_NAME = 0x102b,
	CL_DEVICE_HOST_UNIFIED_MEMORY = 0x1035,
	CL_DEVICE_UUID_KHR = 0x106a,
	CL_DEVICE_TOPOLOGY_AMD = 0x4037,
	CL_DEVICE_PCI_BUS_INFO_KHR = 0x410f,
	CL_MEM_READ_WRITE = 1,
	CL_TRUE = 1,
	CL_MEM_OBJECT_ALLOCATION_FAILURE = -4,
	CL_OUT_OF_RESOURCES = -5,
	CL_OUT_OF_HOST_MEMORY = -6,
	CL_INVALID_BUFFER_SIZE = -61,
};
#define CL_DEVICE_TYPE_ALL 0xffffffff
#endif

/* cl_device_pci_bus_info_khr. */
struct dm_cl_pci_address {
	uint32_t domain, bus, device, function;
};

/* cl_device_topology_amd, which has no domain. */
struct dm_cl_amd_topology {
	uint32_t type;
	uint8_t unused[17];
	uint8_t bus, device, function;
};
#define DM_CL_AMD_TOPOLOGY_PCIE 1

#define DM_CL_EVENTS uint32_t wait_count, const cl_event *wait_for, cl_event *event

/* As X(return type, name, parameters). */
/* clang-format off */
#define DM_OPENCL_CALLS(X) \
	X(int32_t, clGetPlatformIDs, (uint32_t room, cl_platform_id *platforms, uint32_t *count)) \
	X(int32_t, clGetDeviceIDs, (cl_platform_id platform, uint64_t type, uint32_t room, \
				    cl_device_id *devices, uint32_t *count)) \
	X(int32_t, clGetDeviceInfo, (cl_device_id device, uint32_t key, size_t room, void *value, \
				     size_t *length)) \
	X(cl_context, clCreateContext, (const intptr_t *properties, uint32_t count, \
					const cl_device_id *devices, \
					void (*notify)(const char *, const void *, size_t, void *), \
					void *argument, int32_t *result)) \
	X(int32_t, clReleaseContext, (cl_context context)) \
	X(cl_command_queue, clCreateCommandQueue, (cl_context context, cl_device_id device, \
						   uint64_t properties, int32_t *result)) \
	X(int32_t, clReleaseCommandQueue, (cl_command_queue queue)) \
	X(int32_t, clFlush, (cl_command_queue queue)) \
	X(int32_t, clWaitForEvents, (uint32_t count, const cl_event *events)) \
	X(int32_t, clReleaseEvent, (cl_event event)) \
	X(int32_t, clFinish, (cl_command_queue queue)) \
	X(cl_mem, clCreateBuffer, (cl_context context, uint64_t flags, size_t length, void *host, \
				   int32_t *result)) \
	X(int32_t, clReleaseMemObject, (cl_mem buffer)) \
	X(int32_t, clEnqueueReadBuffer, (cl_command_queue queue, cl_mem buffer, uint32_t blocking, \
					 size_t offset, size_t length, void *data, DM_CL_EVENTS)) \
	X(int32_t, clEnqueueWriteBuffer, (cl_command_queue queue, cl_mem buffer, uint32_t blocking, \
					  size_t offset, size_t length, const void *data, \
					  DM_CL_EVENTS)) \
	X(int32_t, clEnqueueCopyBuffer, (cl_command_queue queue, cl_mem from, cl_mem to, \
					 size_t from_offset, size_t to_offset, size_t length, \
					 DM_CL_EVENTS))
/* clang-format on */

struct dm_libopencl {
#define DM_OPENCL_MEMBER(type, name, parameters) type(*name) parameters; /* NOLINT */
	DM_OPENCL_CALLS(DM_OPENCL_MEMBER)
#undef DM_OPENCL_MEMBER
};

/* Loads the library, once. If that fails, returns NULL and points `*why` at a sentence. */
const struct dm_libopencl *dm_libopencl_load(const char **why);
