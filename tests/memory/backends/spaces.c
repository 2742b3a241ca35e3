/* The contract of include/dm/backend.h, on every back end. */
#include "faulty.h"
#include "rig.h"

#define THREADS 8

START_TEST(new_memory_reads_as_zeros_and_never_as_old_bytes)
{
	struct dm_space *keeper, *old, *fresh;

	open_memory(32 * M, 0);
	keeper = new_space();
	old = new_space();
	write_noise(keeper, RANGE(0, 1), 1);
	append_noise(old, RANGE(0, 9 * M), 128 * K, 2);
	dm_space_destroy(old);

	fresh = new_space();
	ok(dm_space_resize(fresh, 10 * M, &error));
	ok(dm_space_populate(fresh, RANGE(0, 9 * M), &error));
	write_noise(fresh, RANGE(5000, 10), 3);
	assert_noise(fresh, RANGE(0, 5000), 0);
	assert_noise(fresh, RANGE(5000, 10), 3);
	assert_noise(fresh, RANGE(5010, 11 * M), 0);
	dm_space_destroy(fresh);
	dm_space_destroy(keeper);
	close_memory();
}

START_TEST(shrinking_and_growing_again_shows_zeros_and_gives_memory_back)
{
	struct dm_space *space;

	open_memory(256 * M, 0);
	space = new_space();
	write_noise(space, RANGE(0, 20 * M), 1);
	ok(dm_space_resize(space, 5, &error));
	ok(dm_space_resize(space, 20 * M, &error));
	assert_noise(space, RANGE(0, 5), 1);
	assert_noise(space, dm_span(5, 20 * M), 0);
	ck_assert_uint_le(used(), 2 * M);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(long_overwrites_of_a_large_file_are_exact_to_the_byte)
{
	/* At its start, across the end of a window, and across the end of the file. */
	const uint64_t starts[] = { 1, 256 * M - 300 * K + 7, 300 * M - 400 * K + 33 };
	struct dm_space *space;

	open_memory(512 * M, 0);
	space = new_space();
	ok(dm_space_resize(space, 300 * M, &error));
	for (size_t i = 0; i < DM_COUNT(starts); i++) {
		struct dm_range inner = { starts[i] + 61, 500 * K + 3 };

		write_noise(space, RANGE(starts[i], 300 * K), 1);
		write_noise(space, RANGE(starts[i] + 300 * K, 300 * K), 1);
		write_noise(space, inner, 2);
		assert_noise(space, RANGE(starts[i] - 1, 1), 0);
		assert_noise(space, dm_span(starts[i], inner.offset), 1);
		assert_noise(space, inner, 2);
		assert_noise(space, dm_span(dm_end(inner), starts[i] + 600 * K), 1);
	}
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_sparse_file_takes_memory_only_where_it_is_written)
{
	const uint64_t far = 1024 * DM_GIB;
	struct dm_space *space;

	open_memory(256 * M, 0);
	space = new_space();
	ok(dm_space_resize(space, 2 * far, &error));
	assert_noise(space, RANGE(far, M), 0);
	ck_assert_uint_eq(used(), 0);
	ck_assert_uint_eq(dm_space_seek(space, 0, false), DM_SIZE_MAX);
	write_noise(space, RANGE(far, 4 * K), 1);
	ck_assert_uint_le(used(), 2 * M);
	ck_assert_uint_gt(dm_space_allocated(space), 0);
	ck_assert_uint_eq(dm_space_seek(space, 7, true), 7);
	ck_assert_uint_eq(dm_space_seek(space, 7, false), far);
	ck_assert_uint_le(dm_space_seek(space, far, true) - far - 4 * K, 2 * M);
	assert_noise(space, RANGE(far, 4 * K), 1);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(the_far_end_of_the_largest_file_works)
{
	struct dm_range last = RANGE(DM_SIZE_MAX - 4 * M - 9, 10);
	struct dm_space *space;

	open_memory(32 * M, 0);
	space = new_space();
	write_noise(space, last, 1);
	assert_noise(space, last, 1);
	ck_assert_int_eq(try_write(space, RANGE(DM_SIZE_MAX, 1), 1), -EFBIG);
	ok(dm_space_release(space, DM_WHOLE, &error));
	assert_noise(space, last, 0);
	ck_assert_uint_eq(used(), 0);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(small_files_take_a_block_each_and_their_room_is_reused)
{
	struct dm_space *spaces[600];

	open_memory(4 * M, 0);
	for (unsigned round = 0; round < 3; round++) {
		for (unsigned i = 0; i < DM_COUNT(spaces); i++) {
			if (round && i % 5 == 0)
				continue;
			if (round)
				dm_space_destroy(spaces[i]);
			spaces[i] = new_space();
			write_noise(spaces[i], RANGE(0, i + 1), i + 1);
			dm_space_idle(spaces[i]);
		}
	}
	for (unsigned i = 0; i < DM_COUNT(spaces); i++) {
		ck_assert_uint_eq(dm_space_allocated(spaces[i]), 4 * K);
		assert_noise(spaces[i], RANGE(0, i + 1), i + 1);
		assert_noise(spaces[i], RANGE(i + 1, 4 * K), 0);
		dm_space_destroy(spaces[i]);
	}
	close_memory();
}

START_TEST(one_file_can_fill_the_device_which_then_stays_usable)
{
	struct dm_space *big, *small;

	open_memory(128 * M, 0);
	big = new_space();
	small = new_space();
	append_noise(big, RANGE(0, 128 * M), M, 1);
	ck_assert_int_eq(try_write(big, RANGE(128 * M, 1), 1), -ENOSPC);
	ck_assert_int_eq(try_write(small, RANGE(0, 1), 2), -ENOSPC);
	ck_assert_ptr_nonnull(strstr(error.text, "full"));
	write_noise(big, RANGE(3, M), 1);
	assert_noise(big, RANGE(0, 128 * M), 1);
	dm_space_destroy(big);
	write_noise(small, RANGE(0, 1), 2);
	dm_space_destroy(small);
	close_memory();
}

START_TEST(a_refused_request_keeps_nothing)
{
	struct dm_space *other, *space;
	uint64_t before;

	open_memory(16 * M, 0);
	other = new_space();
	space = new_space();
	write_noise(other, RANGE(0, 8 * M), 1);
	write_noise(space, RANGE(3 * M, 100), 2);
	before = used();
	ck_assert_int_eq(dm_space_populate(space, RANGE(0, 12 * M), &error), -ENOSPC);
	ck_assert_uint_eq(used(), before);
	ck_assert_int_eq(try_write(space, RANGE(1, 12 * M), 3), -ENOSPC);
	ck_assert_uint_eq(used(), before);
	assert_noise(space, RANGE(0, 3 * M), 0);
	assert_noise(space, RANGE(3 * M, 100), 2);
	dm_space_destroy(other);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_populated_range_can_be_written_on_a_full_device)
{
	struct dm_space *space, *filler;

	open_memory(16 * M, 0);
	space = new_space();
	filler = new_space();
	write_noise(space, RANGE(0, 10), 1);
	ok(dm_space_populate(space, RANGE(0, 5 * M + 1), &error));
	dm_space_idle(space);
	for (uint64_t at = 0; !try_write(filler, RANGE(at, 4 * K), 2);)
		at += 4 * K;
	append_noise(space, RANGE(0, 5 * M + 1), M - 1, 1);
	assert_noise(space, RANGE(0, 5 * M + 1), 1);
	dm_space_destroy(space);
	dm_space_destroy(filler);
	close_memory();
}

START_TEST(capacity_can_change_but_not_to_less_than_is_used)
{
	struct dm_space *space;

	open_memory(16 * M, 0);
	space = new_space();
	write_noise(space, RANGE(0, 6 * M), 1);
	ck_assert_int_eq(dm_memory_set_capacity(memory, 4 * M, &error), -EBUSY);
	ok(dm_memory_set_capacity(memory, 8 * M, &error));
	ck_assert_int_eq(try_write(space, RANGE(6 * M, 4 * M), 1), -ENOSPC);
	ok(dm_memory_set_capacity(memory, 16 * M, &error));
	write_noise(space, RANGE(6 * M, 4 * M), 1);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_cache_pages_a_larger_file_through_and_ends_up_empty)
{
	const uint64_t page = _i ? 2 * M : 64 * K, size = 40 * M + 5;
	uint64_t oldest = 0;
	struct dm_space *space;

	open_memory(16 * M, page);
	space = new_space();
	ok(dm_space_resize(space, size, &error));
	for (uint64_t at = 0; at < size; at += page) {
		struct dm_range range = dm_clip(RANGE(at, page), size);

		for (; dm_space_populate(space, range, &error) == -ENOSPC; oldest += page) {
			ck_assert_uint_ge(at - oldest, 12 * M);
			assert_noise(space, RANGE(oldest, page), 1);
			ok(dm_space_release(space, RANGE(oldest, page), &error));
		}
		write_noise(space, range, 1);
	}
	assert_noise(space, RANGE(0, oldest), 0);
	for (; oldest < size; oldest += page)
		ok(dm_space_release(space, RANGE(oldest, page), &error));
	ck_assert_uint_eq(used(), 0);
	dm_space_destroy(space);
	close_memory();
}

struct share {
	struct dm_space *space;
	uint64_t first, piece, count;
};

static void *write_share(void *argument)
{
	const struct share *share = argument;
	DM_AUTO_FREE char *data = malloc(share->piece);
	DM_AUTO_FREE char *back = malloc(share->piece);

	for (uint64_t i = share->first; i < share->count; i += THREADS) {
		struct dm_range range = RANGE(i * share->piece, share->piece);

		make_noise(data, range, 1);
		if (dm_space_write(share->space, range, data, NULL) ||
		    dm_space_read(share->space, range, back, NULL) ||
		    memcmp(data, back, range.length) != 0)
			return argument;
	}
	return NULL;
}

START_TEST(threads_that_write_side_by_side_lose_nothing)
{
	static const struct share shapes[] = { { .piece = 333, .count = 3000 },
					       { .piece = 70001, .count = 200 },
					       { .piece = M, .count = 40 } };
	struct dm_space *space;
	struct share shares[THREADS];
	pthread_t threads[THREADS];

	open_memory(256 * M, 0);
	space = new_space();
	for (unsigned i = 0; i < THREADS; i++) {
		shares[i] = (struct share){ space, i, shapes[_i].piece, shapes[_i].count };
		ok(pthread_create(&threads[i], NULL, write_share, &shares[i]));
	}
	for (unsigned i = 0; i < THREADS; i++) {
		void *failed;

		pthread_join(threads[i], &failed);
		ck_assert_ptr_null(failed);
	}
	assert_noise(space, RANGE(0, shapes[_i].piece * shapes[_i].count), 1);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(an_injected_fault_fails_just_the_chosen_call)
{
	struct dm_space *space;

	open_memory(16 * M, 0);
	faulty_wrap(memory, true);
	space = new_space();
	faulty_fail(memory, FAULTY_WRITE, 2, -EIO);
	write_noise(space, RANGE(0, 100), 1);
	assert_noise(space, RANGE(0, 100), 1);
	ck_assert_int_eq(try_write(space, RANGE(0, 100), 2), -EIO);
	assert_noise(space, RANGE(0, 100), 1);
	write_noise(space, RANGE(0, 100), 3);
	dm_space_destroy(space);
	close_memory();
}

void add_space_tests(TCase *tests)
{
	tcase_add_test(tests, new_memory_reads_as_zeros_and_never_as_old_bytes);
	tcase_add_test(tests, shrinking_and_growing_again_shows_zeros_and_gives_memory_back);
	tcase_add_test(tests, long_overwrites_of_a_large_file_are_exact_to_the_byte);
	tcase_add_test(tests, a_sparse_file_takes_memory_only_where_it_is_written);
	tcase_add_test(tests, the_far_end_of_the_largest_file_works);
	tcase_add_test(tests, small_files_take_a_block_each_and_their_room_is_reused);
	tcase_add_test(tests, one_file_can_fill_the_device_which_then_stays_usable);
	tcase_add_test(tests, a_refused_request_keeps_nothing);
	tcase_add_test(tests, a_populated_range_can_be_written_on_a_full_device);
	tcase_add_test(tests, capacity_can_change_but_not_to_less_than_is_used);
	tcase_add_loop_test(tests, a_cache_pages_a_larger_file_through_and_ends_up_empty, 0, 2);
	tcase_add_loop_test(tests, threads_that_write_side_by_side_lose_nothing, 0, 3);
	tcase_add_test(tests, an_injected_fault_fails_just_the_chosen_call);
}
