/* Which NVIDIA GPUs there are, how they are numbered, and which of them suit us. */
#pragma once

#include "libcuda.h"

#include <dm/backend.h>

/* As in struct dm_backend. */
unsigned dm_cuda_discover(const char *left_out[DM_MOST_FOUND]);

/* The usable GPU with the number or UUID `index`. */
int dm_cuda_choose(const struct dm_libcuda *cuda, const char *index, CUdevice *device,
		   struct dm_error *error);

/* Whether one process's context keeps every other process off the GPU. */
bool dm_cuda_is_exclusive(const struct dm_libcuda *cuda, CUdevice device);

/* Whether `auto` should offer an NVIDIA GPU through OpenCL instead. `uuid` may be empty. */
bool dm_cuda_leaves_to_opencl(const char *uuid);
