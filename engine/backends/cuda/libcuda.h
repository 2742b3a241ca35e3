/* The CUDA driver, loaded at run time. This file, libcuda.c, calls.h and types.h need only the C
 * library, so that the client library can compile them too. */
#pragma once

#include "calls.h"
#include "types.h"

struct dm_libcuda {
#define DM_CUDA_MEMBER(name, suffix, parameters) CUresult(*name) parameters; /* NOLINT */
	DM_CUDA_CALLS(DM_CUDA_MEMBER)
#undef DM_CUDA_MEMBER
};

/* Loads and starts the driver, once. If that fails, returns NULL and points `*why` at a sentence.
 * The driver does not work in a child that is forked afterwards. */
const struct dm_libcuda *dm_libcuda_load(const char **why);

/* The driver's description of `result`. */
const char *dm_libcuda_describe(const struct dm_libcuda *cuda, CUresult result);

/* A UUID as nvidia-smi prints it: "GPU-" and 36 characters. */
#define DM_CUDA_UUID_SIZE 41
CUresult dm_libcuda_uuid(const struct dm_libcuda *cuda, CUdevice device,
			 char text[DM_CUDA_UUID_SIZE]);

/* The device with that UUID, in any case and with or without "GPU-"; or CUDA_ERROR_NO_DEVICE. */
CUresult dm_libcuda_find(const struct dm_libcuda *cuda, const char *uuid, CUdevice *device);
