/* Every call that listing.c does not replace exists, and aborts. */
#include "../../../../engine/memory/opencl/libopencl.h"

#include <stdlib.h>

static void absent(void)
{
	abort();
}

#define DEFINE(name) __attribute__((weak, alias("absent"))) __typeof__(name) name; /* NOLINT */
DM_OPENCL_CALLS(DEFINE)
