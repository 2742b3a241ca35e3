/* Primary contexts, and each thread's stack of them. */
#include "stand-in.h"

#define DEEPEST_STACK 16

static struct CUctx_st contexts[MOST_GPUS];
static __thread CUcontext stack[DEEPEST_STACK];
static __thread unsigned depth;

CUcontext current_context(void)
{
	return depth ? stack[depth - 1] : NULL;
}

uint64_t context_cost(CUdevice device)
{
	return contexts[device].references ? contexts[device].cost : 0;
}

static CUresult make_context(CUdevice device)
{
	const uint64_t cost = setting("STAND_IN_CUDA_CONTEXT_MIB", 0) * DM_MIB;
	const CUcomputemode mode = compute_mode(device);
	DM_AUTO_CLOSE int memory = -1;
	DM_AUTO_CLOSE int lock = -1;

	if (mode == CU_COMPUTEMODE_PROHIBITED)
		return CUDA_ERROR_DEVICE_UNAVAILABLE;
	if (mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && !is_listed("STAND_IN_CUDA_MPS", device)) {
		lock = physical_claim(device);
		if (lock < 0)
			return CUDA_ERROR_DEVICE_UNAVAILABLE;
	}
	if (cost) {
		memory = physical_reserve(device, cost);
		if (memory < 0)
			return CUDA_ERROR_OUT_OF_MEMORY;
	}
	contexts[device] = (struct CUctx_st){ .device = device,
					      .cost = cost,
					      .memory = dm_take_fd(&memory),
					      .lock = dm_take_fd(&lock) };
	tally("contexts");
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	CUresult result;

	ENTER_DEVICE(NEEDS_HEALTH, device);
	result = contexts[device].references ? CUDA_SUCCESS : make_context(device);
	if (result)
		return result;
	*context = &contexts[device];
	contexts[device].references++;
	objects++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
	ENTER_DEVICE(GIVES_BACK, device);
	if (!contexts[device].references)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!--contexts[device].references) {
		if (contexts[device].memory >= 0)
			close(contexts[device].memory);
		if (contexts[device].lock >= 0)
			close(contexts[device].lock);
	}
	objects--;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active)
{
	ENTER_DEVICE(NEEDS_DRIVER, device);
	*flags = 0;
	*is_active = contexts[device].references > 0;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	ENTER(GIVES_BACK);
	if (context && !context->references)
		return CUDA_ERROR_INVALID_CONTEXT;
	if (depth)
		depth--;
	if (context)
		stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	ENTER(NEEDS_DRIVER);
	*context = current_context();
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
	ENTER(NEEDS_DRIVER);
	if (!context || !context->references || depth == DEEPEST_STACK)
		return CUDA_ERROR_INVALID_CONTEXT;
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context)
{
	ENTER(GIVES_BACK);
	if (!depth)
		return CUDA_ERROR_INVALID_CONTEXT;
	depth--;
	if (context)
		*context = stack[depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	ENTER(NEEDS_CONTEXT | NEEDS_NO_CAPTURE);
	return drain_context(current_context());
}
