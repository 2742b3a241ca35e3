/* Which OpenCL devices there are, and how they are numbered. */
#pragma once

#include "libopencl.h"

#include <dm/backend.h>

/* As in struct dm_backend, for the GPUs that `cuda` does not have. They are numbered first. */
unsigned dm_opencl_discover(const char *left_out[DM_MOST_FOUND]);

/* The device with the number or UUID `index`. */
int dm_opencl_choose(const struct dm_libopencl *cl, const char *index, cl_device_id *device,
		     struct dm_error *error);

/* A numeric property of 32 or 64 bits; 0 if the device does not have it. */
uint64_t dm_opencl_number(const struct dm_libopencl *cl, cl_device_id device, uint32_t key);

/* Whether the device's memory is the host's RAM, as a processor's is too. */
bool dm_opencl_is_integrated(const struct dm_libopencl *cl, cl_device_id device);

/* The device's UUID; empty if it has none. */
#define DM_OPENCL_UUID_SIZE 37
void dm_opencl_uuid(const struct dm_libopencl *cl, cl_device_id device,
		    char text[DM_OPENCL_UUID_SIZE]);
