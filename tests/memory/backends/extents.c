/* How a GPU's memory is taken ahead, and given back. */
#include "rig.h"

START_TEST(room_taken_ahead_of_a_growing_file_goes_back_when_it_rests)
{
	struct dm_space *space;

	open_memory(512 * M, 0);
	space = new_space();
	append_noise(space, RANGE(0, 35 * M), 128 * K, 1);
	ck_assert_uint_gt(used(), 40 * M);
	dm_space_idle(space);
	ck_assert_uint_le(used(), 36 * M);
	assert_noise(space, RANGE(0, 35 * M), 1);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_file_of_known_size_takes_no_more_than_that)
{
	struct dm_space *space;

	open_memory(512 * M, 2 * M);
	space = new_space();
	ok(dm_space_resize(space, 35 * M, &error));
	append_noise(space, RANGE(0, 35 * M), M, 1);
	ck_assert_uint_eq(dm_space_allocated(space), 35 * M);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(pages_loaded_here_and_there_take_no_whole_extents)
{
	struct dm_space *space;

	open_memory(512 * M, 2 * M);
	space = new_space();
	ok(dm_space_resize(space, 4 * DM_GIB, &error));
	for (uint64_t i = 0; i < 10; i++)
		ok(dm_space_populate(space, RANGE(i * 100 * M, 2 * M), &error));
	ck_assert_uint_eq(used(), 20 * M);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(sizes_and_numbers_that_the_device_does_not_have_are_refused)
{
	struct dm_memory_config config = config_for(1024 * 1024 * DM_GIB, 0);

	assert_refused(config, EINVAL, "has only");
	config.index = "999";
	assert_refused(config, ENODEV, "999");
	config.index = "GPU-none";
	assert_refused(config, ENODEV, "UUID 'GPU-none'");
}

void add_extent_tests(TCase *tests)
{
	if (!(rig->traits & EXTENTS))
		return;
	tcase_add_test(tests, room_taken_ahead_of_a_growing_file_goes_back_when_it_rests);
	tcase_add_test(tests, a_file_of_known_size_takes_no_more_than_that);
	tcase_add_test(tests, pages_loaded_here_and_there_take_no_whole_extents);
	tcase_add_test(tests, sizes_and_numbers_that_the_device_does_not_have_are_refused);
}
