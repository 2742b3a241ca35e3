/* A libcuda.so.1 for machines without a GPU. It keeps to the driver's documented rules, and is as
 * awkward as they allow: copies happen only when they are waited for, new memory holds garbage, and
 * the host cannot dereference a device pointer. It says nothing about speed.
 *
 * Each variable's name begins with STAND_IN_CUDA_:
 *
 *	GPUS		how many GPUs there are (1); ordinals run against the PCI order
 *	MIB		the memory of each (1024)
 *	STATE		a directory through which processes share the GPUs. With it, cuMemGetInfo,
 *			running out of memory and exclusive-process mode take every process into
 *			account; without it, each process is alone
 *	CONTEXT_MIB	the device memory that a context takes (0)
 *	INIT_ERROR	what cuInit returns (0)
 *	FAULT		a file. Once it holds an error's number, such as 700, the process has that
 *			sticky error for good, as after a copy to a bad address. Every call returns
 *			it but those that describe a device, switch or release a context, or destroy
 *			a stream or an event. No memory can be freed
 *	CAPTURE		a file. While it exists, another thread is capturing a graph in each
 *			context, on a non-blocking stream and in global mode
 *
 * Each of these lists GPUs by their place in the PCI order, as in "0,2". By default none is listed.
 *
 *	EXCLUSIVE	in exclusive-process compute mode
 *	PROHIBITED	in prohibited compute mode
 *	MPS		shared through MPS, which lifts exclusive-process mode
 *	PEERS		can be given access to each other's memory
 *	INTEGRATED	say that their memory is the host's
 *	NO_VMM		without virtual memory management
 *	RDMA		take gpuDirectRDMACapable
 *	MIG		MIG instances. GPU 0's UUID is all a0, and its instance's all b0
 */
#pragma once

#include "../../../engine/memory/cuda/calls.h"
#include "../../../engine/memory/cuda/types.h"

#include <dm/base.h>

#define EXPORTED __attribute__((visibility("default")))

#define DECLARE(name, suffix, parameters) EXPORTED CUresult name##suffix parameters;
DM_CUDA_CALLS(DECLARE)
DM_CUDA_OPTIONAL_CALLS(DECLARE)
EXPORTED CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
/* A context has one capture at a time, always in global mode. A graph is its copies within the
 * device, which find their memory by address at each launch. It is its own instance, and lasts. */
EXPORTED CUresult cuStreamBeginCapture_v2(CUstream stream, int mode);
EXPORTED CUresult cuStreamEndCapture(CUstream stream, void **graph);
EXPORTED CUresult cuGraphInstantiateWithFlags(void **instance, void *graph,
					      unsigned long long flags);
EXPORTED CUresult cuGraphLaunch(void *instance, CUstream stream);

/* For tests, through dlsym(). */

/* The `nth` call from now, counting from 1, fails with `result`; with 0, none does. Returns whether
 * the last such order was carried out. Calls that only give something back are not counted. */
EXPORTED bool stand_in_fail(unsigned nth, CUresult result);
/* How many contexts, streams, events, allocations, reservations and mappings there are. */
EXPORTED unsigned stand_in_objects(void);
/* How often the process has made a call, by its symbol, such as "cuMemAlloc_v2"; or how many
 * "contexts", "rdma allocations", "uploads" or "downloads" it has made. */
EXPORTED unsigned stand_in_count(const char *what);

#define GRANULE (2 * DM_MIB)
#define MOST_GPUS 8

struct CUctx_st {
	CUdevice device;
	unsigned references;
	uint64_t cost;    /* in device memory */
	int memory, lock; /* descriptors that hold its cost and its exclusive use, or -1 */
	CUstream capturing;
	struct graph *captured;
	bool is_capture_invalid;
};

/* One lock guards everything. */
extern pthread_mutex_t big_lock;
extern unsigned objects;
extern CUresult sticky_error;

enum needs {
	NEEDS_DRIVER = 0,
	NEEDS_CONTEXT = 1,
	GIVES_BACK = 2,
	NEEDS_HEALTH = 4,     /* implied by NEEDS_CONTEXT, unless it GIVES_BACK */
	NEEDS_NO_CAPTURE = 8, /* it fails during a capture, and invalidates it */
};

CUresult admit(const char *call, enum needs needs);
void tally(const char *what);

#define ENTER(needs)                                                                               \
	DM_LOCK(&big_lock);                                                                        \
	CUresult refusal = admit(__func__, needs);                                                 \
	if (refusal)                                                                               \
	return refusal

#define ENTER_DEVICE(needs, device)                                                                \
	ENTER(needs);                                                                              \
	if (!is_device(device))                                                                    \
	return CUDA_ERROR_INVALID_DEVICE

uint64_t setting(const char *name, uint64_t usual);
int gpu_count(void);
/* Whether the variable `name` lists `device`. */
bool is_listed(const char *name, CUdevice device);
bool are_peers(CUdevice a, CUdevice b);
CUcomputemode compute_mode(CUdevice device);
CUcontext current_context(void);
uint64_t context_cost(CUdevice device);
/* What this process holds of a device's memory. */
uint64_t own_use(CUdevice device);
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

/* These return the descriptor, or -1 if the device is full. Reserved memory has no contents. */
int physical_create(CUdevice device, uint64_t length);
int physical_reserve(CUdevice device, uint64_t length);
bool physical_label(int fd, struct label *label);
uint64_t physical_available(CUdevice device);
/* Returns a descriptor that keeps other processes off the device, or -1 if one of them has it. */
int physical_claim(CUdevice device);
