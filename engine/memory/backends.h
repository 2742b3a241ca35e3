/* The back ends that dm_backends lists. */
#pragma once

#include <dm/backend.h>

extern const struct dm_backend dm_ram_backend;
extern const struct dm_backend dm_cuda_backend;
extern const struct dm_backend dm_opencl_backend;
extern const struct dm_backend dm_mapped_backend;
extern const struct dm_backend dm_dma_backend;

/* For `discover`. */
#define DM_WHY_INTEGRATED "its memory is the host's RAM, which ram0 offers already"
