#include "libopencl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static struct dm_libopencl calls;
static char failure[512];

static void *resolve(void *library, const char *symbol)
{
	void *address = dlsym(library, symbol);

	if (!address)
		snprintf(failure, sizeof(failure), "libOpenCL.so.1 has no %s", symbol);
	return address;
}

static void load(void)
{
	void *library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);

	if (!library) {
		snprintf(failure, sizeof(failure), "OpenCL is not installed (%s)", dlerror());
		return;
	}
#define RESOLVE(name) calls.name = resolve(library, #name);
	DM_OPENCL_CALLS(RESOLVE)
}

const struct dm_libopencl *dm_libopencl_load(const char **why)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	*why = failure;
	return failure[0] ? NULL : &calls;
}
