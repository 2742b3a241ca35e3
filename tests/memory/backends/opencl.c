/* What only `opencl` does. These tests replace some calls of the real driver with faulty ones. */
#include "../../../engine/memory/opencl/libopencl.h"
#include "rig.h"

#define EVENT_FAILED (-14)

static struct dm_libopencl real;
static char failed_event;

static struct dm_libopencl *driver(void)
{
	const char *why;
	struct dm_libopencl *calls = (struct dm_libopencl *)dm_libopencl_load(&why);

	real = *calls;
	return calls;
}

/* As the specification allows: the copy is accepted, and only its event tells that it failed. */
static int32_t lose_copy(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset,
			 size_t to_offset, size_t length, cl_uint wait_count,
			 const cl_event *wait_for, cl_event *event)
{
	if (event)
		*event = (cl_event)&failed_event;
	return 0;
}

static int32_t wait_for_events(uint32_t count, const cl_event *events)
{
	return *events == (cl_event)&failed_event ? EVENT_FAILED
						  : real.clWaitForEvents(count, events);
}

static int32_t release_event(cl_event event)
{
	return event == (cl_event)&failed_event ? 0 : real.clReleaseEvent(event);
}

START_TEST(a_move_that_fails_late_gives_eio_and_no_wrong_byte)
{
	struct dm_libopencl *calls = driver();
	struct dm_space *space;
	char byte;

	open_memory(512 * M, 0);
	space = new_space();
	write_noise(space, RANGE(0, 8 * M), 1);
	calls->clEnqueueCopyBuffer = lose_copy;
	calls->clWaitForEvents = wait_for_events;
	calls->clReleaseEvent = release_event;
	/* What is left moves to a smaller extent. */
	ok(dm_space_resize(space, M, &error));
	ck_assert(dm_memory_has_failed(memory));
	ck_assert_int_eq(dm_space_read(space, RANGE(0, 1), &byte, &error), -EIO);
	dm_space_destroy(space);
	close_memory();
}

static cl_mem refuse_buffer(cl_context context, uint64_t flags, size_t length, void *host,
			    int32_t *result)
{
	*result = CL_OUT_OF_RESOURCES;
	return NULL;
}

static int32_t refuse_to_finish(cl_command_queue queue)
{
	return CL_OUT_OF_RESOURCES;
}

START_TEST(out_of_resources_is_a_full_device_only_while_the_queue_works)
{
	struct dm_libopencl *calls = driver();
	struct dm_space *space;

	open_memory(16 * M, 0);
	space = new_space();
	calls->clCreateBuffer = refuse_buffer;
	ck_assert_int_eq(try_write(space, RANGE(0, M), 1), -ENOSPC);
	ck_assert_msg(strstr(error.text, "the driver has no more memory"), "%s", error.text);
	ck_assert(!dm_memory_has_failed(memory));
	calls->clFinish = refuse_to_finish;
	ck_assert_int_eq(try_write(space, RANGE(0, M), 1), -EIO);
	ck_assert(dm_memory_has_failed(memory));
	dm_space_destroy(space);
	close_memory();
}

void add_opencl_tests(TCase *tests)
{
	if (strcmp(rig->type, "opencl") != 0)
		return;
	tcase_add_test(tests, a_move_that_fails_late_gives_eio_and_no_wrong_byte);
	tcase_add_test(tests, out_of_resources_is_a_full_device_only_while_the_queue_works);
}
