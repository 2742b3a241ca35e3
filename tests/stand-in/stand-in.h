/* A libcuda.so.1 for machines without a GPU. It keeps to the driver's documented rules, and is as
 * awkward as they allow: copies happen only when they are waited for, new memory holds garbage, and
 * the host cannot dereference a device pointer. It says nothing about speed.
 *
 *	STAND_IN_CUDA_GPUS	how many GPUs there are (1); ordinals run against the PCI order
 *	STAND_IN_CUDA_MIB	the memory of each (1024)
 *	STAND_IN_CUDA_STATE	a directory through which processes share that memory; without it,
 *				each counts only what it has allocated itself
 */
#pragma once

#include "../../engine/backends/cuda/calls.h"
#include "../../engine/backends/cuda/types.h"

#include <dm/base.h>

#define EXPORTED __attribute__((visibility("default")))

#define DECLARE(name, suffix, parameters) EXPORTED CUresult name##suffix parameters;
DM_CUDA_CALLS(DECLARE)

/* For tests, through dlsym(). */

/* The `nth` call from now, counting from 1, fails with `result`; with 0, none does. Returns whether
 * the last such order was carried out. Calls that only give something back are not counted. */
EXPORTED bool stand_in_fail(unsigned nth, CUresult result);
/* How many contexts, streams, events, allocations, reservations and mappings there are. */
EXPORTED unsigned stand_in_objects(void);

#define GRANULE (2 * DM_MIB)

struct CUctx_st {
	CUdevice device;
	unsigned references;
	CUresult fault; /* sticks, as an illegal address does */
};

/* One lock guards everything. */
extern pthread_mutex_t big_lock;
extern unsigned objects;

enum needs {
	NEEDS_DRIVER = 0,
	NEEDS_CONTEXT = 1,
	GIVES_BACK = 2,
};

CUresult admit(enum needs needs);

#define ENTER(needs)                                                                               \
	DM_LOCK(&big_lock);                                                                        \
	CUresult refusal = admit(needs);                                                           \
	if (refusal)                                                                               \
	return refusal

CUcontext current_context(void);
bool is_device(CUdevice device);
uint64_t device_size(void);

/* Where the host keeps the byte at `address`, and how many follow it there; NULL unless `device`
 * has `rights` to it. */
char *translate(CUdevice device, CUdeviceptr address, CUmemAccess_flags rights, size_t *length);
bool is_pinned(const void *host, size_t length);

/* Carries out everything that is queued in `context`. */
CUresult drain_context(CUcontext context);

/* Physical memory: a file of garbage, followed by a label. It counts as used until its last
 * descriptor and mapping, in any process, have gone. */

struct label {
	char magic[8];
	uint64_t length;
	CUdevice device;
};

/* Returns the descriptor, or -1 if the device is full. `own_use` is what this process holds. */
int physical_create(CUdevice device, uint64_t length, uint64_t own_use);
bool physical_label(int fd, struct label *label);
uint64_t physical_available(CUdevice device, uint64_t own_use);
