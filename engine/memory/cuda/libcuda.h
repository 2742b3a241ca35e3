/* The CUDA driver, loaded at run time. This file, libcuda.c, calls.h and types.h need only the C
 * library, so that the client library can compile them too. */
#pragma once

#include "calls.h"
#include "types.h"

#include <stdbool.h>

struct dm_libcuda {
#define DM_CUDA_MEMBER(name, suffix, parameters) CUresult(*name) parameters; /* NOLINT */
	DM_CUDA_CALLS(DM_CUDA_MEMBER)
	DM_CUDA_OPTIONAL_CALLS(DM_CUDA_MEMBER)
#undef DM_CUDA_MEMBER
};

/* Loads and starts the driver, once. If that fails, returns NULL and points `*why` at a sentence.
 * The driver does not work in a child that is forked afterwards. */
const struct dm_libcuda *dm_libcuda_load(const char **why);

/* The driver's description of `result`, or else its number. It lasts until the thread's next call.
 */
const char *dm_libcuda_describe(const struct dm_libcuda *cuda, CUresult result);

/* Whether `result` is a sticky error: one after which all of the process's CUDA work fails. */
bool dm_libcuda_is_sticky(CUresult result);

/* An attribute's value; 0 if the driver does not know it. */
int dm_libcuda_attribute(const struct dm_libcuda *cuda, CUdevice device,
			 CUdevice_attribute attribute);

/* A UUID as nvidia-smi prints it: "GPU-", or "MIG-" for a MIG instance, and 36 characters. */
#define DM_CUDA_UUID_SIZE 41
CUresult dm_libcuda_uuid(const struct dm_libcuda *cuda, CUdevice device,
			 char text[DM_CUDA_UUID_SIZE]);

/* The device with that UUID, in any case and with either prefix or none; or CUDA_ERROR_NO_DEVICE.
 */
CUresult dm_libcuda_find(const struct dm_libcuda *cuda, const char *uuid, CUdevice *device);
