/* Which devices `auto` mounts. */
#include "../../engine/backends/opencl/devices.h"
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

START_TEST(opencl_offers_each_gpu_once_and_none_that_cuda_has)
{
	load_stand_in("libcuda.so.1");
	load_stand_in("opencl/libOpenCL.so.1");
	ck_assert_uint_eq(dm_backend_find("opencl")->discover(), 2);
	assert_opencl_order("34123");
}

START_TEST(opencl_offers_an_nvidia_gpu_that_cuda_does_not_have)
{
	setenv("STAND_IN_CUDA_GPUS", "0", true);
	load_stand_in("libcuda.so.1");
	load_stand_in("opencl/libOpenCL.so.1");
	ck_assert_uint_eq(dm_backend_find("cuda")->discover(), 0);
	ck_assert_uint_eq(dm_backend_find("opencl")->discover(), 3);
	assert_opencl_order("23413");
}

START_TEST(nodes_are_never_discovered)
{
	ck_assert(!dm_backend_find("mapped")->discover && !dm_backend_find("dma")->discover);
}

void add_discovery_tests(TCase *tests)
{
	tcase_add_test(tests, opencl_offers_each_gpu_once_and_none_that_cuda_has);
	tcase_add_test(tests, opencl_offers_an_nvidia_gpu_that_cuda_does_not_have);
	tcase_add_test(tests, nodes_are_never_discovered);
}
