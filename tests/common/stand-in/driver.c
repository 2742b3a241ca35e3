/* Starting the driver, and what can make any call fail. */
#include "stand-in.h"

#include <fcntl.h>

#define MOST_TALLIES 128

pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;
unsigned objects;
CUresult sticky_error;

static pid_t started_in;
static unsigned calls_until_failure;
static CUresult planned_failure;

static struct tally {
	const char *what;
	unsigned count;
} tallies[MOST_TALLIES];

bool stand_in_fail(unsigned nth, CUresult result)
{
	bool was_carried_out;

	DM_LOCK(&big_lock);
	was_carried_out = !calls_until_failure;
	calls_until_failure = nth;
	planned_failure = result;
	return was_carried_out;
}

unsigned stand_in_objects(void)
{
	DM_LOCK(&big_lock);
	return objects;
}

/* The tally of `what`, or the first that is unused. */
static struct tally *find_tally(const char *what)
{
	struct tally *found = tallies;

	while (found->what && strcmp(found->what, what) != 0)
		found++;
	return found;
}

void tally(const char *what)
{
	struct tally *found = find_tally(what);

	*found = (struct tally){ what, found->count + 1 };
}

unsigned stand_in_count(const char *what)
{
	DM_LOCK(&big_lock);
	return find_tally(what)->count;
}

static CUresult ordered_fault(void)
{
	const char *path = getenv("STAND_IN_CUDA_FAULT");
	DM_AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	char text[16] = "";

	return fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 ? (CUresult)strtoul(text, NULL, 10)
							       : CUDA_SUCCESS;
}

static CUresult refuse_during_capture(CUcontext context)
{
	const char *path = getenv("STAND_IN_CUDA_CAPTURE");

	if (!context->capturing && (!path || access(path, F_OK)))
		return CUDA_SUCCESS;
	context->is_capture_invalid = true;
	return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult admit(const char *call, enum needs needs)
{
	CUcontext context = current_context();

	tally(call);
	/* That includes a child of the process that started it. */
	if (started_in != getpid())
		return CUDA_ERROR_NOT_INITIALIZED;
	if (needs & NEEDS_CONTEXT && (!context || !context->references))
		return CUDA_ERROR_INVALID_CONTEXT;
	if (!(needs & GIVES_BACK) && calls_until_failure && !--calls_until_failure)
		return planned_failure;
	if (needs & NEEDS_HEALTH || (needs & NEEDS_CONTEXT && !(needs & GIVES_BACK))) {
		sticky_error = sticky_error ?: ordered_fault();
		if (sticky_error)
			return sticky_error;
	}
	return needs & NEEDS_NO_CAPTURE && context ? refuse_during_capture(context) : CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags)
{
	CUresult failure = (CUresult)setting("STAND_IN_CUDA_INIT_ERROR", 0);

	DM_LOCK(&big_lock);
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (failure)
		return failure;
	if (!gpu_count())
		return CUDA_ERROR_NO_DEVICE;
	started_in = started_in ?: getpid();
	return admit(__func__, GIVES_BACK);
}

CUresult cuGetErrorString(CUresult result, const char **text)
{
	static const char *const texts[] = {
		[CUDA_SUCCESS] = "no error",
		[CUDA_ERROR_INVALID_VALUE] = "invalid argument",
		[CUDA_ERROR_OUT_OF_MEMORY] = "out of memory",
		[CUDA_ERROR_NOT_INITIALIZED] = "initialization error",
		[CUDA_ERROR_DEVICE_UNAVAILABLE] =
			"CUDA-capable device(s) is/are busy or unavailable",
		[CUDA_ERROR_NO_DEVICE] = "no CUDA-capable device is detected",
		[CUDA_ERROR_INVALID_DEVICE] = "invalid device ordinal",
		[CUDA_ERROR_INVALID_CONTEXT] = "invalid device context",
		[CUDA_ERROR_ECC_UNCORRECTABLE] = "uncorrectable ECC error encountered",
		[CUDA_ERROR_OPERATING_SYSTEM] = "OS call failed",
		[CUDA_ERROR_INVALID_HANDLE] = "invalid resource handle",
		[CUDA_ERROR_ILLEGAL_ADDRESS] = "an illegal memory access was encountered",
		[CUDA_ERROR_LAUNCH_FAILED] = "unspecified launch failure",
		[CUDA_ERROR_NOT_SUPPORTED] = "operation not supported",
		[CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED] =
			"operation not permitted when stream is capturing",
	};

	*text = result < DM_COUNT(texts) ? texts[result] : NULL;
	return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
