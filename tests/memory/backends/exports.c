/* Exporting a space to a client. */
#include "rig.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>

static void assert_import_noise(const struct import *import, uint64_t size, unsigned seed)
{
	DM_AUTO_FREE char *expected = malloc(size);

	make_noise(expected, RANGE(0, size), seed);
	assert_import(import, expected, size);
}

START_TEST(an_export_holds_the_files_bytes_and_nobody_elses)
{
	static const uint64_t sizes[] = { 1, 5000, 2 * M, 21 * M + 3 };
	struct dm_space *neighbour, *space;
	struct import import;

	open_memory(256 * M, 0);
	neighbour = new_space();
	space = new_space();
	write_noise(neighbour, RANGE(0, 9000), 1);
	append_noise(space, RANGE(0, sizes[_i] + 70000), 128 * K, 2);
	ok(dm_space_resize(space, sizes[_i], &error));
	import = import_space(space);
	write_noise(neighbour, RANGE(9000, M), 1);
	assert_import_noise(&import, sizes[_i], 2);
	import_close(&import);
	dm_space_destroy(space);
	dm_space_destroy(neighbour);
	close_memory();
}

START_TEST(an_empty_space_exports_no_pieces)
{
	struct dm_space *space;

	open_memory(16 * M, 0);
	space = new_space();
	ck_assert_uint_eq(import_space(space).export.count, 0);
	dm_space_unexport(space, NULL);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(importers_and_the_space_share_one_memory_whatever_happens_to_the_file)
{
	const uint64_t size = 5 * M + 1;
	DM_AUTO_FREE char *expected = calloc(1, size);
	DM_AUTO_FREE char *got = NULL;
	struct import first, second, third;
	struct dm_space *space;
	uint64_t before;

	open_memory(256 * M, 0);
	space = new_space();
	append_noise(space, RANGE(0, size), M, 1);
	first = import_space(space);
	before = used();
	second = import_space(space);
	ck_assert_uint_eq(used(), before);
	import_close(&second);
	dm_space_unexport(space, NULL);

	append_noise(space, RANGE(size, 3 * M), M, 1);
	dm_space_idle(space);
	third = import_space(space);
	ok(dm_space_release(space, RANGE(0, size), &error));
	make_noise(expected + 10, RANGE(10, 100), 2);
	import_write(&first, RANGE(10, 100), expected + 10);
	assert_noise(space, RANGE(10, 100), 2);
	make_noise(expected + 3 * M, RANGE(3 * M, 100), 3);
	write_noise(space, RANGE(3 * M, 100), 3);
	got = import_read(&first);
	assert_bytes(got + first.start, expected, RANGE(0, size));
	import_close(&first);
	import_close(&third);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(memory_that_was_exported_never_goes_to_another_file)
{
	struct dm_space *space;
	struct import import;

	open_memory(16 * M, 0);
	space = new_space();
	write_noise(space, RANGE(0, 100), 1);
	import = import_space(space);
	dm_space_destroy(space);
	space = new_space();
	append_noise(space, RANGE(0, 8 * M), M, 2);
	assert_noise(space, RANGE(0, 8 * M), 2);
	assert_import_noise(&import, 100, 1);
	import_close(&import);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_read_only_export_of_a_file_is_a_read_only_open_of_its_own)
{
	struct dm_export export;
	struct dm_space *space;

	signal(SIGIO, SIG_IGN);
	open_memory(16 * M, 0);
	space = new_space();
	write_noise(space, RANGE(0, 100), 1);
	ok(dm_space_export(space, NULL, false, &export, &error));
	ck_assert_int_eq(fcntl(export.pieces[0].fd, F_GETFL) & O_ACCMODE, O_RDONLY);
	ck_assert(dm_space_is_shared(space));
	dm_export_close(&export);
	ck_assert(!dm_space_is_shared(space));
	dm_space_destroy(space);
	close_memory();
}

START_TEST(more_files_than_descriptors_are_exported_in_turn_and_keep_bytes_holes_and_room)
{
	const struct rlimit limit = { 64, 64 };
	const uint64_t size = _i ? 300 * K + 1 : 9 * K + 1;
	const struct dm_range reserved = { dm_round_up(size, 4 * K), 8 * K };
	struct dm_space *spaces[80];
	char noise[100];

	open_memory(64 * M, 64 * K);
	ck_assert(!setrlimit(RLIMIT_NOFILE, &limit));
	for (unsigned i = 0; i < DM_COUNT(spaces); i++) {
		spaces[i] = new_space();
		append_noise(spaces[i], RANGE(0, size), 100 * K, i + 1);
		ok(dm_space_populate(spaces[i], reserved, &error));
		dm_space_idle(spaces[i]);
	}
	for (unsigned i = 0; i < DM_COUNT(spaces); i++) {
		uint64_t before = used();
		struct import import = import_space(spaces[i]);

		assert_import_noise(&import, size, i + 1);
		dm_space_idle(spaces[i]);
		make_noise(noise, RANGE(0, 100), 99);
		import_write(&import, RANGE(0, 100), noise);
		ok(dm_space_release(spaces[i], RANGE(4 * K, 4 * K), &error));
		import_close(&import);
		dm_space_unexport(spaces[i], NULL);
		dm_space_idle(spaces[i]);
		ck_assert_uint_eq(used(), before - 4 * K);
	}
	for (unsigned i = 0; i < DM_COUNT(spaces); i++) {
		assert_noise(spaces[i], RANGE(0, 100), 99);
		assert_noise(spaces[i], dm_span(100, 4 * K), i + 1);
		assert_noise(spaces[i], RANGE(4 * K, 4 * K), 0);
		assert_noise(spaces[i], dm_span(8 * K, size), i + 1);
		ck_assert_uint_eq(dm_space_seek(spaces[i], 0, true), 4 * K);
		ck_assert_uint_eq(dm_space_seek(spaces[i], 8 * K, true), size);
		dm_space_destroy(spaces[i]);
	}
	close_memory();
}

START_TEST(memory_that_cannot_be_exported_says_so)
{
	struct dm_export export;
	struct dm_space *space;

	open_memory(16 * M, 0);
	space = new_space();
	ck_assert_int_eq(dm_space_export(space, NULL, false, &export, &error), -EOPNOTSUPP);
	ck_assert_ptr_nonnull(strstr(error.text, rig->type));
	dm_space_destroy(space);
	close_memory();
}

void add_export_tests(TCase *tests)
{
	if (!(rig->traits & EXPORTS)) {
		tcase_add_test(tests, memory_that_cannot_be_exported_says_so);
		return;
	}
	tcase_add_loop_test(tests, an_export_holds_the_files_bytes_and_nobody_elses, 0, 4);
	tcase_add_test(tests, an_empty_space_exports_no_pieces);
	tcase_add_test(tests,
		       importers_and_the_space_share_one_memory_whatever_happens_to_the_file);
	tcase_add_test(tests, memory_that_was_exported_never_goes_to_another_file);
	if (rig->traits & CUDA)
		return;
	tcase_add_test(tests, a_read_only_export_of_a_file_is_a_read_only_open_of_its_own);
	tcase_add_loop_test(
		tests,
		more_files_than_descriptors_are_exported_in_turn_and_keep_bytes_holes_and_room, 0,
		2);
}
