/* The OpenCL 1.2 calls that we use, loaded at run time, so that the daemon runs without them. */
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>

/* The value of CL_DEVICE_TOPOLOGY_AMD, which Khronos's headers do not declare. It has no domain. */
struct dm_cl_amd_topology {
	cl_uint type;
	cl_uchar unused[17];
	cl_uchar bus, device, function;
};
#define DM_CL_AMD_TOPOLOGY_PCIE 1

/* clang-format off */
#define DM_OPENCL_CALLS(X) \
	X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) \
	X(clCreateContext) X(clReleaseContext) \
	X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clFlush) X(clFinish) \
	X(clWaitForEvents) X(clReleaseEvent) \
	X(clCreateBuffer) X(clReleaseMemObject) \
	X(clEnqueueReadBuffer) X(clEnqueueWriteBuffer) X(clEnqueueCopyBuffer)
/* clang-format on */

struct dm_libopencl {
#define DM_OPENCL_MEMBER(name) __typeof__(name) *name; /* NOLINT */
	DM_OPENCL_CALLS(DM_OPENCL_MEMBER)
#undef DM_OPENCL_MEMBER
};

/* Loads the library, once. If that fails, returns NULL and points `*why` at a sentence. */
const struct dm_libopencl *dm_libopencl_load(const char **why);
