/* Streams, events, copies and capture. Work waits in one list until somebody waits for it. */
#include "stand-in.h"

#include <sys/queue.h>

#define MOST_WAITING 256

/* Streams that synchronise with the default one are taken to be the default one. */
struct CUstream_st {
	CUcontext context;
	bool is_independent;
};

struct CUevent_st {
	CUcontext context;
	CUstream stream;
	uint64_t serial; /* of the last work before it */
};

/* To the device or `into`; from the device, `from` or else `value`. */
struct work {
	TAILQ_ENTRY(work) link;
	CUcontext context;
	CUstream stream;
	uint64_t serial;
	CUdeviceptr target, source;
	char *into;
	const char *from;
	unsigned char value;
	size_t length;
	char staged[];
};

struct graph {
	LIST_ENTRY(graph) link;
	TAILQ_HEAD(, work) nodes;
};

static LIST_HEAD(, graph) graphs;
static TAILQ_HEAD(, work) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static unsigned waiting_count;
static uint64_t last_serial;

static CUstream queue_of(CUstream stream)
{
	return stream && stream->is_independent ? stream : NULL;
}

/* Whether work on the default stream would depend on a stream that is being captured. */
static bool is_capturing_implicitly(CUcontext context)
{
	return context->capturing && !context->capturing->is_independent;
}

/* Returns whether the addresses are good. */
static bool perform(const struct work *work, bool is_rehearsal)
{
	CUdevice device = work->context->device;

	for (size_t done = 0, count; done < work->length; done += count) {
		size_t room = SIZE_MAX, supply = SIZE_MAX;
		char *to = work->into ? work->into + done
				      : translate(device, work->target + done,
						  CU_MEM_ACCESS_FLAGS_PROT_READWRITE, &room);
		const char *from = work->from ? work->from + done : NULL;

		if (work->source)
			from = translate(device, work->source + done, CU_MEM_ACCESS_FLAGS_PROT_READ,
					 &supply);
		if (!to || (work->source && !from))
			return false;
		count = dm_min(work->length - done, dm_min(room, supply));
		if (!is_rehearsal && from)
			memmove(to, from, count);
		else if (!is_rehearsal)
			memset(to, work->value, count);
	}
	return true;
}

static void complete(struct work *work)
{
	if (!sticky_error && !perform(work, false))
		sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
	TAILQ_REMOVE(&waiting, work, link);
	waiting_count--;
	free(work);
}

/* Completes the work up to `serial` of one stream, or with `is_all`, of every stream. */
static CUresult drain(CUcontext context, bool is_all, CUstream stream, uint64_t serial)
{
	for (struct work *work = TAILQ_FIRST(&waiting), *next; work; work = next) {
		next = TAILQ_NEXT(work, link);
		if (work->context == context && (is_all || work->stream == stream) &&
		    work->serial <= serial)
			complete(work);
	}
	return sticky_error;
}

CUresult drain_context(CUcontext context)
{
	return drain(context, true, NULL, UINT64_MAX);
}

static CUresult capture(const struct work *model)
{
	struct work *node = model->from || model->into ? NULL : malloc(sizeof(*node));

	if (node) {
		*node = *model;
		TAILQ_INSERT_TAIL(&model->context->captured->nodes, node, link);
	}
	return CUDA_SUCCESS;
}

/* As in the driver, pageable memory is staged before a write returns, and a read into it waits. So
 * does a synchronous call, but not for the device to receive what it staged. */
static CUresult submit(struct work model, CUstream stream, bool is_async)
{
	bool must_stage;
	struct work *work;

	ENTER(NEEDS_CONTEXT);
	model.context = current_context();
	model.stream = queue_of(stream);
	model.serial = ++last_serial;
	if (stream && stream->context != model.context)
		return CUDA_ERROR_INVALID_HANDLE;
	if (!perform(&model, true))
		return CUDA_ERROR_INVALID_VALUE;
	if (stream && stream == model.context->capturing)
		return capture(&model);
	if (!stream && is_capturing_implicitly(model.context)) {
		model.context->is_capture_invalid = true;
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	}
	if (model.from || model.into)
		tally(model.from ? "uploads" : "downloads");
	must_stage = model.from && !(is_async && is_pinned(model.from, model.length));
	work = malloc(sizeof(*work) + (must_stage ? model.length : 0));
	if (!work)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*work = model;
	if (must_stage)
		work->from = memcpy(work->staged, model.from, model.length);
	TAILQ_INSERT_TAIL(&waiting, work, link);
	if (++waiting_count > MOST_WAITING)
		complete(TAILQ_FIRST(&waiting));
	if (model.into && !(is_async && is_pinned(model.into, model.length)))
		return drain(model.context, false, model.stream, UINT64_MAX);
	return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t length)
{
	return submit((struct work){ .target = to, .from = from, .length = length }, NULL, false);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t length)
{
	return submit((struct work){ .into = to, .source = from ?: 1, .length = length }, NULL,
		      false);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t length)
{
	return cuMemcpyDtoDAsync_v2(to, from, length, NULL);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t length, CUstream stream)
{
	return submit((struct work){ .target = to, .from = from, .length = length }, stream, true);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t length, CUstream stream)
{
	return submit((struct work){ .into = to, .source = from ?: 1, .length = length }, stream,
		      true);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t length, CUstream stream)
{
	return submit((struct work){ .target = to, .source = from ?: 1, .length = length }, stream,
		      true);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t length, CUstream stream)
{
	return submit((struct work){ .target = to, .value = value, .length = length }, stream,
		      true);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	*stream = malloc(sizeof(**stream));
	if (!*stream)
		return CUDA_ERROR_OUT_OF_MEMORY;
	**stream = (struct CUstream_st){ current_context(), flags & CU_STREAM_NON_BLOCKING };
	objects++;
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	ENTER(NEEDS_CONTEXT |
	      (stream && stream == stream->context->capturing ? NEEDS_NO_CAPTURE : 0));
	return drain(stream ? stream->context : current_context(), false, queue_of(stream),
		     UINT64_MAX);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
	ENTER(NEEDS_CONTEXT | GIVES_BACK);
	drain(stream->context, false, queue_of(stream), UINT64_MAX);
	free(stream);
	objects--;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode)
{
	ENTER(NEEDS_CONTEXT);
	if (!stream || stream->context->capturing)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	stream->context->captured = malloc(sizeof(struct graph));
	if (!stream->context->captured)
		return CUDA_ERROR_OUT_OF_MEMORY;
	TAILQ_INIT(&stream->context->captured->nodes);
	LIST_INSERT_HEAD(&graphs, stream->context->captured, link);
	stream->context->capturing = stream;
	stream->context->is_capture_invalid = false;
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, void **graph)
{
	ENTER(NEEDS_CONTEXT);
	if (!stream || stream != stream->context->capturing)
		return CUDA_ERROR_INVALID_VALUE;
	stream->context->capturing = NULL;
	*graph = stream->context->is_capture_invalid ? NULL : stream->context->captured;
	return stream->context->is_capture_invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
						   : CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(void **instance, void *graph, unsigned long long flags)
{
	ENTER(NEEDS_CONTEXT);
	*instance = graph;
	return graph && !flags ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Nothing checks the addresses before the work is done, so a bad one is a sticky error. */
CUresult cuGraphLaunch(void *instance, CUstream stream)
{
	const struct graph *graph = instance;
	const struct work *node;

	ENTER(NEEDS_CONTEXT | NEEDS_NO_CAPTURE);
	TAILQ_FOREACH(node, &graph->nodes, link) {
		struct work *work = malloc(sizeof(*work));

		if (!work)
			return CUDA_ERROR_OUT_OF_MEMORY;
		*work = *node;
		work->stream = queue_of(stream);
		work->serial = ++last_serial;
		TAILQ_INSERT_TAIL(&waiting, work, link);
		waiting_count++;
	}
	return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	ENTER(NEEDS_CONTEXT);
	if (!stream && is_capturing_implicitly(current_context()))
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	if (!stream || stream != stream->context->capturing)
		*status = CU_STREAM_CAPTURE_STATUS_NONE;
	else
		*status = stream->context->is_capture_invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
							      : CU_STREAM_CAPTURE_STATUS_ACTIVE;
	return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
	ENTER(NEEDS_CONTEXT);
	*event = malloc(sizeof(**event));
	if (!*event)
		return CUDA_ERROR_OUT_OF_MEMORY;
	**event = (struct CUevent_st){ .context = current_context() };
	objects++;
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	ENTER(NEEDS_CONTEXT);
	if (event->context != (stream ? stream->context : current_context()))
		return CUDA_ERROR_INVALID_HANDLE;
	event->stream = queue_of(stream);
	event->serial = last_serial;
	return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event)
{
	ENTER(NEEDS_CONTEXT);
	return drain(event->context, false, event->stream, event->serial);
}

CUresult cuEventDestroy_v2(CUevent event)
{
	ENTER(NEEDS_CONTEXT | GIVES_BACK);
	free(event);
	objects--;
	return CUDA_SUCCESS;
}
