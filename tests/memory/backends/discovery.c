/* Which devices `auto` mounts. */
#include "../../../engine/memory/opencl/devices.h"
#include "rig.h"

static void assert_opencl_order(const char *identities)
{
	const char *why;
	const struct dm_libopencl *cl = dm_libopencl_load(&why);

	for (char index[] = "0"; *identities; identities++, index[0]++) {
		char uuid[DM_OPENCL_UUID_SIZE];
		cl_device_id device;

		ok(dm_opencl_choose(cl, index, &device, &error));
		dm_opencl_uuid(cl, device, uuid);
		ck_assert_int_eq(uuid[0], *identities);
	}
}

/* For each GPU that is found, `expected` has + if it is mounted and - if it is left out. */
static void assert_found(const char *type, const char *expected)
{
	const char *left_out[DM_MOST_FOUND];
	char found[DM_MOST_FOUND + 1] = "";

	for (unsigned i = dm_backend_find(type)->discover(left_out); i--;)
		found[i] = left_out[i] ? '-' : '+';
	ck_assert_str_eq(found, expected);
}

static void load_drivers(const char *cuda_gpus)
{
	setenv("STAND_IN_CUDA_GPUS", cuda_gpus, true);
	load_stand_in("libcuda.so.1");
	load_stand_in("opencl/libOpenCL.so.1");
}

START_TEST(opencl_offers_each_gpu_once_and_none_that_cuda_has_or_that_is_integrated)
{
	load_drivers(_i ? "1" : "2");
	assert_found("opencl", "++++-");
	assert_opencl_order("345671a389");
}

START_TEST(opencl_offers_an_nvidia_gpu_that_cuda_does_not_have)
{
	setenv("STAND_IN_CUDA_NO_VMM", "1", true);
	load_drivers(_i ? "3" : "0");
	assert_found("cuda", _i ? "+-+" : "");
	assert_found("opencl", "+++++-");
	assert_opencl_order("a345671389");
}

START_TEST(opencl_does_not_take_a_gpu_in_exclusive_mode_either)
{
	setenv("STAND_IN_CUDA_NO_VMM", "1", true);
	setenv("STAND_IN_CUDA_EXCLUSIVE", "1", true);
	load_drivers("2");
	assert_opencl_order("345671a389");
}

START_TEST(a_gpu_that_is_left_out_does_not_hide_the_next)
{
	setenv("STAND_IN_CUDA_NO_VMM", "0", true);
	setenv("STAND_IN_CUDA_INTEGRATED", "2", true);
	setenv("STAND_IN_CUDA_EXCLUSIVE", "3,4", true);
	setenv("STAND_IN_CUDA_MPS", "4", true);
	setenv("STAND_IN_CUDA_PROHIBITED", "5", true);
	load_drivers("7");
	assert_found("cuda", "-+--+-+");
}

START_TEST(nodes_are_never_discovered)
{
	ck_assert(!dm_backend_find("mapped")->discover && !dm_backend_find("dma")->discover);
}

void add_discovery_tests(TCase *tests)
{
	tcase_add_loop_test(
		tests, opencl_offers_each_gpu_once_and_none_that_cuda_has_or_that_is_integrated, 0,
		2);
	tcase_add_loop_test(tests, opencl_offers_an_nvidia_gpu_that_cuda_does_not_have, 0, 2);
	tcase_add_test(tests, opencl_does_not_take_a_gpu_in_exclusive_mode_either);
	tcase_add_test(tests, a_gpu_that_is_left_out_does_not_hide_the_next);
	tcase_add_test(tests, nodes_are_never_discovered);
}
