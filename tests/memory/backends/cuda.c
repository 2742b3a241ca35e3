/* What only `cuda` does, on the real driver or the stand-in. */
#include "rig.h"

#include <dlfcn.h>

static uint64_t driver_available(void)
{
	size_t available, total;

	ok(client_cuda()->cuMemGetInfo(&available, &total));
	return available;
}

START_TEST(memory_goes_back_to_the_driver)
{
	/* A real driver has page tables, and other users. */
	const uint64_t margin = rig->traits & STAND_IN ? 0 : 16 * M;
	struct dm_space *space;
	struct import import;
	uint64_t before;

	open_memory(512 * M, _i ? 2 * M : 0);
	/* It also allocates for itself at the first copy, export and import. */
	space = new_space();
	append_noise(space, RANGE(0, 64 * M), M, 1);
	import = import_space(space);
	import_close(&import);
	dm_space_destroy(space);
	before = driver_available();
	space = new_space();
	append_noise(space, RANGE(0, 64 * M), M, 1);
	ck_assert_uint_le(driver_available(), before - 64 * M + margin);
	import = import_space(space);
	import_close(&import);
	dm_space_unexport(space, NULL);
	for (uint64_t at = 0; _i && at < 64 * M; at += 2 * M)
		ok(dm_space_release(space, RANGE(at, 2 * M), &error));
	if (!_i)
		dm_space_destroy(DM_TAKE(space));
	ck_assert_uint_ge(driver_available(), before - margin);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_large_file_is_exported_in_few_pieces_in_whatever_order_it_came)
{
	const uint64_t size = 96 * M, extent = 16 * M;
	struct dm_space *space;
	struct import import;

	open_memory(512 * M, 2 * M);
	space = new_space();
	ok(dm_space_resize(space, size, &error));
	for (uint64_t i = 0; i < size / M; i++) {
		uint64_t orders[] = { i, i ^ 7, size / M - 1 - i };

		write_noise(space, RANGE(orders[_i] * M, M), 1);
	}
	import = import_space(space);
	ck_assert_uint_le(import.export.count, 2 * size / extent);
	ck_assert_uint_eq(used(), size);
	assert_noise(space, RANGE(0, size), 1);
	import_close(&import);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_gpu_can_be_named_by_its_uuid)
{
	struct dm_memory_config config = config_for(16 * M, 0);
	struct dm_memory *same;

	open_memory(16 * M, 0);
	config.index = memory->uuid + (_i ? strlen("GPU-") : 0);
	ok(try_open(config, &same));
	ck_assert_str_eq(same->uuid, memory->uuid);
	dm_memory_close(same);
	close_memory();
	assert_refused(config_for(64 * K, 0), EINVAL, "at a time");
}

START_TEST(gpus_are_numbered_in_pci_order)
{
	struct dm_memory_config config = config_for(16 * M, 0);

	setenv("STAND_IN_CUDA_GPUS", "3", true);
	config.index = "2";
	ok(try_open(config, &memory));
	ck_assert_str_eq(memory->model, "Stand-in GPU 2");
	ck_assert_str_eq(memory->uuid, "GPU-a2a2a2a2-a2a2-a2a2-a2a2-a2a2a2a2a2a2");
	close_memory();
}

START_TEST(memory_is_fit_for_rdma_where_the_gpu_can_do_that)
{
	struct dm_space *space;

	setenv("STAND_IN_CUDA_RDMA", _i ? "0" : "", true);
	open_memory(16 * M, 0);
	space = new_space();
	write_noise(space, RANGE(0, 2 * M), 1);
	ck_assert_uint_eq(driver_count("rdma allocations"), _i);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_driver_that_is_out_of_memory_is_a_full_device)
{
	struct dm_space *space;
	CUdeviceptr rival;

	setenv("STAND_IN_CUDA_MIB", "32", true);
	open_memory(32 * M, 0);
	ok(client_cuda()->cuMemAlloc(&rival, 24 * M));
	space = new_space();
	ck_assert_int_eq(try_write(space, RANGE(0, 9 * M), 1), -ENOSPC);
	ck_assert_uint_eq(used(), 0);
	ck_assert_msg(strstr(error.text, "the driver has only 8.0 MiB of the GPU's 32.0 MiB free"),
		      "%s", error.text);
	ok(client_cuda()->cuMemFree(rival));
	write_noise(space, RANGE(0, 9 * M), 1);
	ck_assert_int_eq(try_write(space, RANGE(9 * M, 30 * M), 1), -ENOSPC);
	ck_assert_msg(!strstr(error.text, "driver"), "%s", error.text);
	dm_space_destroy(space);
	close_memory();
}

/* Each step succeeds or says why not, and a read that succeeds is right. */
static void live_a_little(void)
{
	const struct dm_range all = RANGE(0, 2 * M + 5000);
	DM_AUTO_FREE char *got = malloc(all.length);
	DM_AUTO_FREE char *expected = malloc(all.length);
	struct dm_export export = { 0 };
	struct dm_space *space = new_space();
	unsigned seed = 1;
	int result;

	error.text[0] = '\0';
	result =
		try_write(space, RANGE(0, 100), 1) ?: try_write(space, dm_span(100, all.length), 1);
	result = result ?: dm_space_fill(space, RANGE(M, M), noise_source, &seed, &error);
	ck_assert(!result || error.text[0]);
	make_noise(expected, all, 1);
	if (!result)
		DM_FOR_PIECES(piece, all, M / 2)
			if (!dm_space_read(space, piece, got, &error))
				assert_bytes(got, expected + piece.offset, piece);
	if (!result && !dm_space_export(space, NULL, false, &export, &error))
		dm_export_close(&export);
	if (!result && !dm_space_read(space, all, got, &error))
		assert_bytes(got, expected, all);
	dm_space_destroy(space);
}

START_TEST(a_failure_of_any_driver_call_leaks_nothing_and_gives_no_wrong_byte)
{
	void *library = load_stand_in("libcuda.so.1");
	bool (*fail_call)(unsigned, CUresult) = dlsym(library, "stand_in_fail");
	unsigned (*objects)(void) = dlsym(library, "stand_in_objects");
	unsigned nth = 0;

	do {
		fail_call(++nth, _i ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_OPERATING_SYSTEM);
		if (!try_open(config_for(8 * M, 2 * M), &memory)) {
			live_a_little();
			close_memory();
		}
		ck_assert_msg(!objects(), "the failure of call %u leaked", nth);
	} while (fail_call(0, CUDA_SUCCESS));
	ck_assert_uint_gt(nth, 50);
}

START_TEST(a_sticky_error_from_any_driver_call_fails_the_memory_for_good)
{
	bool (*fail_call)(unsigned, CUresult) =
		dlsym(load_stand_in("libcuda.so.1"), "stand_in_fail");
	unsigned nth = 0;

	for (bool has_struck = true; has_struck;) {
		struct dm_space *space;
		char byte;

		open_memory(8 * M, 2 * M);
		space = new_space();
		write_noise(space, RANGE(0, 100), 1);
		fail_call(++nth, CUDA_ERROR_ECC_UNCORRECTABLE);
		live_a_little();
		has_struck = fail_call(0, CUDA_SUCCESS);
		ck_assert_msg(dm_memory_has_failed(memory) == has_struck, "at call %u", nth);
		ck_assert_int_eq(dm_space_read(space, RANGE(0, 1), &byte, &error),
				 has_struck ? -EIO : 0);
		ck_assert(!has_struck || strstr(error.text, "ECC"));
		dm_space_destroy(space);
		close_memory();
	}
	ck_assert_uint_gt(nth, 30);
}

void add_cuda_tests(TCase *tests)
{
	if (!(rig->traits & CUDA))
		return;
	tcase_add_loop_test(tests, memory_goes_back_to_the_driver, 0, 2);
	tcase_add_loop_test(tests, a_large_file_is_exported_in_few_pieces_in_whatever_order_it_came,
			    0, 3);
	tcase_add_loop_test(tests, a_gpu_can_be_named_by_its_uuid, 0, 2);
	if (!(rig->traits & STAND_IN))
		return;
	tcase_add_test(tests, gpus_are_numbered_in_pci_order);
	tcase_add_loop_test(tests, memory_is_fit_for_rdma_where_the_gpu_can_do_that, 0, 2);
	tcase_add_test(tests, a_sticky_error_from_any_driver_call_fails_the_memory_for_good);
	tcase_add_test(tests, a_driver_that_is_out_of_memory_is_a_full_device);
	tcase_add_loop_test(
		tests, a_failure_of_any_driver_call_leaks_nothing_and_gives_no_wrong_byte, 0, 2);
}
