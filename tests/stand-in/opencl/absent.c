/* Every call that listing.c does not replace exists, and aborts. */
#include "../../../engine/backends/opencl/libopencl.h"

#include <stdlib.h>

#define DEFINE(type, name, parameters)                                                             \
	type name parameters;                                                                      \
	__attribute__((weak)) type name parameters                                                 \
	{                                                                                          \
		abort();                                                                           \
	}
DM_OPENCL_CALLS(DEFINE)
