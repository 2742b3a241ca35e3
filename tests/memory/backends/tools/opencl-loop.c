/* The benchmark's baseline: blocking OpenCL transfers of 1 MiB over a buffer that is already there.
 * Prints the seconds that one pass took.
 *
 *	opencl-loop read|write MIB
 */
#include "../../../../engine/memory/opencl/devices.h"

#include <err.h>

/* OpenCL promises no larger buffer. */
#define BUFFER (128 * DM_MIB)

static const struct dm_libopencl *cl;
static cl_command_queue queue;
static cl_mem *buffers;

static void check(int32_t result)
{
	if (result)
		errx(1, "OpenCL error %d", result);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double pass(bool is_write, uint64_t size)
{
	DM_AUTO_FREE char *data = aligned_alloc(4 * DM_KIB, DM_MIB);
	double start;

	memset(data, 0x5a, DM_MIB);
	start = now();
	for (uint64_t at = 0; at < size; at += DM_MIB) {
		cl_mem buffer = buffers[at / BUFFER];

		check(is_write ? cl->clEnqueueWriteBuffer(queue, buffer, CL_TRUE, at % BUFFER,
							  DM_MIB, data, 0, NULL, NULL)
			       : cl->clEnqueueReadBuffer(queue, buffer, CL_TRUE, at % BUFFER,
							 DM_MIB, data, 0, NULL, NULL));
	}
	check(cl->clFinish(queue));
	return now() - start;
}

int main(int argc, char **argv)
{
	uint64_t size = argc == 3 ? strtoull(argv[2], NULL, 10) * DM_MIB : 0;
	struct dm_error error;
	cl_device_id device;
	cl_context context;
	const char *why;
	int32_t result;

	if (!size)
		errx(1, "usage: opencl-loop read|write MIB");
	cl = dm_libopencl_load(&why);
	if (!cl || dm_opencl_choose(cl, "0", &device, &error))
		errx(1, "%s", cl ? error.text : why);
	context = cl->clCreateContext(NULL, 1, &device, NULL, NULL, &result);
	check(result);
	queue = cl->clCreateCommandQueue(context, device, 0, &result);
	check(result);
	buffers = calloc(dm_div_up(size, BUFFER), sizeof(cl_mem));
	for (uint64_t i = 0; i * BUFFER < size; i++) {
		buffers[i] = cl->clCreateBuffer(context, CL_MEM_READ_WRITE, BUFFER, NULL, &result);
		check(result);
	}
	pass(true, size);
	printf("%.9f\n", pass(!strcmp(argv[1], "write"), size));
	return 0;
}
