/* Filling a space from a source, and reading it with fetch-ahead. */
#include "rig.h"

#include <dm/tasks.h>

#define STEP (128 * K)

static struct dm_space *populated_space(uint64_t size)
{
	struct dm_space *space = new_space();

	ok(dm_space_resize(space, size, &error));
	ok(dm_space_populate(space, RANGE(0, size), &error));
	return space;
}

static int fill_page(uint64_t index, void *space, struct dm_error *problem)
{
	unsigned seed = 1;

	return dm_space_fill(space, dm_clip(RANGE(index * 3 * M, 3 * M), 100 * M + 5), noise_source,
			     &seed, problem);
}

START_TEST(more_loads_than_there_are_buffers_each_land_whole)
{
	struct dm_space *space;

	open_memory(128 * M, _i ? 2 * M : 0);
	space = populated_space(100 * M + 5);
	ok(dm_parallel((struct dm_loop){ 34, 34, false, fill_page, space }, &error));
	dm_tasks_drain();
	assert_noise(space, RANGE(0, 100 * M + 5), 1);
	dm_space_destroy(space);
	close_memory();
}

static int failing_source(void *context, struct dm_range range, void *data,
			  struct dm_error *problem)
{
	return dm_fail(problem, ESTALE, "no such luck");
}

START_TEST(a_source_that_fails_keeps_no_buffer)
{
	struct dm_space *space;
	void *buffer;

	open_memory(4 * M, 2 * M);
	space = populated_space(M);
	for (unsigned i = 0; i < 3; i++)
		ck_assert_int_eq(dm_space_fill(space, RANGE(0, M), failing_source, NULL, &error),
				 -ESTALE);
	buffer = memory->backend->take_staging(memory);
	ck_assert_ptr_nonnull(buffer);
	memory->backend->return_staging(memory, buffer);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(loads_that_have_stalled_stop_no_other_transfer)
{
	struct dm_space *space;
	void *stalled[2];
	unsigned seed = 2;

	open_memory(4 * M, 2 * M);
	space = populated_space(2 * M);
	for (size_t i = 0; i < DM_COUNT(stalled); i++)
		stalled[i] = memory->backend->take_staging(memory);
	write_noise(space, RANGE(0, M), 1);
	ok(dm_space_fill(space, RANGE(M, M), noise_source, &seed, &error));
	assert_noise(space, RANGE(0, M), 1);
	assert_noise(space, RANGE(M, M), 2);
	for (size_t i = 0; i < DM_COUNT(stalled); i++)
		memory->backend->return_staging(memory, stalled[i]);
	dm_space_destroy(space);
	close_memory();
}

/* A staged write would be two copies of 1 MiB. */
START_TEST(a_loaded_page_is_one_copy_from_where_the_source_put_it)
{
	struct dm_space *space;
	unsigned seed = 1;

	open_memory(64 * M, 2 * M);
	space = populated_space(60 * M);
	ok(dm_space_fill(space, RANGE(0, 60 * M), noise_source, &seed, &error));
	ck_assert_uint_eq(driver_count("uploads"), 30);
	ck_assert_uint_eq(driver_count("cuStreamSynchronize"), 0);
	assert_noise(space, RANGE(0, 60 * M), 1);
	dm_space_destroy(space);
	close_memory();
}

static void copy_out(void *into, const void *data, size_t size)
{
	memcpy(into, data, size);
}

START_TEST(each_sequential_reader_is_one_piece_ahead_and_nothing_is_copied_twice)
{
	static char got[STEP], expected[STEP];
	struct dm_space *spaces[3];

	open_memory(512 * M, 0);
	for (unsigned i = 0; i < DM_COUNT(spaces); i++) {
		spaces[i] = populated_space(4 * M);
		write_noise(spaces[i], RANGE(0, 4 * M), 1 + i);
	}
	for (unsigned step = 0, steps = 4 * M / STEP; step < steps; step++) {
		for (unsigned i = 0; i < DM_COUNT(spaces); i++) {
			ck_assert(
				dm_space_lend(spaces[i], RANGE(step * STEP, STEP), copy_out, got));
			make_noise(expected, RANGE(step * STEP, STEP), 1 + i);
			assert_bytes(got, expected, RANGE(step * STEP, STEP));
		}
		ck_assert_uint_eq(driver_count("downloads"),
				  DM_COUNT(spaces) * (step ? dm_min(step + 2, steps) : 1));
	}
	for (unsigned i = 0; i < DM_COUNT(spaces); i++)
		dm_space_destroy(spaces[i]);
	close_memory();
}

enum change {
	WRITTEN,
	FILLED,
	PUNCHED,
	REPLACED,
	/* These need exports. */
	WRITTEN_BY_A_NEW_IMPORTER,
	WRITTEN_BY_AN_EARLIER_IMPORTER,
	CHANGES
};

START_TEST(what_was_fetched_ahead_never_hides_a_change)
{
	const struct dm_range next = RANGE(2 * STEP, STEP), changed = RANGE(next.offset + 1, 100);
	static char bytes[STEP], got[STEP];
	struct dm_space *space, *other;
	struct import import;
	unsigned seed = 2;

	open_memory(128 * M, 2 * M);
	space = populated_space(2 * M);
	other = new_space();
	write_noise(space, RANGE(0, 2 * M), 1);
	write_noise(other, RANGE(0, 4 * K), 1);
	if (_i == WRITTEN_BY_AN_EARLIER_IMPORTER)
		import = import_space(space);
	assert_noise(space, RANGE(0, STEP), 1);
	assert_noise(space, RANGE(STEP, STEP), 1);
	/* The stand-in copies only when somebody waits. */
	assert_noise(other, RANGE(0, 4 * K), 1);
	make_noise(bytes, next, 1);
	if (_i == FILLED || _i == REPLACED)
		make_noise(bytes, next, seed);
	else
		make_noise(bytes + 1, changed, _i == PUNCHED ? 0 : seed);

	if (_i == WRITTEN)
		write_noise(space, changed, seed);
	if (_i == FILLED)
		ok(dm_space_fill(space, next, noise_source, &seed, &error));
	if (_i == PUNCHED)
		ok(dm_space_release(space, changed, &error));
	if (_i == REPLACED) {
		ok(dm_space_resize(space, 0, &error));
		write_noise(space, RANGE(0, 2 * M), seed);
	}
	if (_i == WRITTEN_BY_A_NEW_IMPORTER)
		import = import_space(space);
	if (_i >= WRITTEN_BY_A_NEW_IMPORTER) {
		import_write(&import, changed, bytes + 1);
		import_close(&import);
	}
	ok(dm_space_read(space, next, got, &error));
	assert_bytes(got, bytes, next);
	dm_space_destroy(other);
	dm_space_destroy(space);
	close_memory();
}

void add_transfer_tests(TCase *tests)
{
	tcase_add_loop_test(tests, more_loads_than_there_are_buffers_each_land_whole, 0, 2);
	tcase_add_loop_test(tests, what_was_fetched_ahead_never_hides_a_change, 0,
			    rig->traits & EXPORTS ? CHANGES : WRITTEN_BY_A_NEW_IMPORTER);
	if (!(rig->traits & CUDA))
		return;
	tcase_add_test(tests, a_source_that_fails_keeps_no_buffer);
	tcase_add_test(tests, loads_that_have_stalled_stop_no_other_transfer);
	if (!(rig->traits & STAND_IN))
		return;
	tcase_add_test(tests, a_loaded_page_is_one_copy_from_where_the_source_put_it);
	tcase_add_test(tests,
		       each_sequential_reader_is_one_piece_ahead_and_nothing_is_copied_twice);
}
