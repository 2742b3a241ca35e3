/* What `mapped` and `dma` owe to the node that they are given. */
#include "rig.h"

#include <dm/io.h>

#include <fcntl.h>
#include <sys/stat.h>

static void sync_node(void)
{
	DM_AUTO_CLOSE int fd = open(node_path, O_RDWR | O_CLOEXEC);

	ok(fsync(fd));
}

static void assert_node(struct dm_range range, unsigned seed)
{
	DM_AUTO_FREE char *got = malloc(range.length);
	DM_AUTO_FREE char *expected = malloc(range.length);

	ok(dm_read_at(node_file, range, got));
	make_noise(expected, range, seed);
	assert_bytes(got, expected, range);
}

START_TEST(bytes_outside_the_range_are_never_touched)
{
	DM_AUTO_FREE char *before = malloc(4 * M);
	struct dm_space *space;

	make_noise(before, RANGE(0, 4 * M), 9);
	ok(dm_write_at(node_file, RANGE(0, 4 * M), before));
	open_memory(M + 100, 0);
	space = new_space();
	write_noise(space, RANGE(1, M - 2), 1);
	assert_noise(space, RANGE(0, 1), 0);
	ck_assert_int_eq(try_write(space, RANGE(M, 1), 1), -ENOSPC);
	ck_assert_int_eq(dm_memory_set_capacity(memory, 2 * M, &error), -EINVAL);
	dm_space_destroy(space);
	close_memory();
	sync_node();
	assert_node(RANGE(0, NODE_ADDRESS), 9);
	assert_node(dm_span(NODE_ADDRESS + M, 4 * M), 9);
}

START_TEST(a_sparse_node_stays_sparse)
{
	struct dm_space *space;
	struct stat status;

	open_memory(0, 0);
	ck_assert_uint_eq(memory->capacity, NODE_SIZE - NODE_ADDRESS);
	space = new_space();
	ok(dm_space_populate(space, RANGE(0, 900 * M), &error));
	write_noise(space, RANGE(500 * M, 10), 1);
	assert_noise(space, RANGE(0, 16 * M), 0);
	dm_space_destroy(space);
	close_memory();
	sync_node();
	ok(fstat(node_file, &status));
	ck_assert_int_eq(status.st_size, NODE_SIZE);
	ck_assert_int_le(status.st_blocks * 512, 4 * M);
}

START_TEST(ranges_of_one_node_can_be_open_together_unless_they_overlap)
{
	struct dm_memory_config config = config_for(M, 0);
	struct dm_space *space, *neighbour;
	struct dm_memory *second;

	open_memory(M, 0);
	config.address += M - 4 * K;
	/* Waiting out the other mount is slow, and the same on every rig. */
	if (!strcmp(rig->name, "dma-file"))
		assert_refused(config, EBUSY, "already uses");
	config.address += 4 * K;
	ok(try_open(config, &second));
	ok(dm_space_create(second, &neighbour, &error));
	space = new_space();
	write_noise(space, RANGE(0, M), 1);
	write_noise(neighbour, RANGE(0, M), 2);
	assert_noise(space, RANGE(0, M), 1);
	assert_noise(neighbour, RANGE(0, M), 2);
	dm_space_destroy(neighbour);
	dm_memory_close(second);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_node_in_fragments_can_still_be_filled)
{
	struct dm_space *odd, *even;

	open_memory(M, 0);
	odd = new_space();
	even = new_space();
	for (uint64_t at = 0; at < M / 2; at += 4 * K) {
		write_noise(odd, RANGE(at, 4 * K), 1);
		write_noise(even, RANGE(at, 4 * K), 2);
	}
	dm_space_destroy(odd);
	write_noise(even, RANGE(M / 2, M / 2), 2);
	assert_noise(even, RANGE(0, M), 2);
	dm_space_destroy(even);
	close_memory();
}

START_TEST(a_bad_path_or_range_is_refused_with_its_cause)
{
	struct dm_memory_config config = config_for(NODE_SIZE, 0);

	assert_refused(config, EINVAL, "too little for size 1.0 GiB");
	assert_refused(config_for(100, 0), EINVAL, "at least");
	config = config_for(0, 0);
	config.address = NODE_SIZE;
	assert_refused(config, EINVAL, "too little");
	config.address = 100;
	assert_refused(config, EINVAL, "multiple");
	config.address = 0;
	config.path = NULL;
	assert_refused(config, EINVAL, "path=");
	config.path = "/nonexistent/node";
	assert_refused(config, ENOENT, "/nonexistent/node");
	config.path = "/";
	assert_refused(config, EINVAL, "neither");
	config.path = "/dev/null";
	assert_refused(config, EINVAL, "size=");
}

START_TEST(a_node_that_shrinks_gives_an_error_and_no_crash)
{
	struct dm_space *space;
	char byte;

	open_memory(M, 0);
	space = new_space();
	write_noise(space, RANGE(0, M), 1);
	ok(ftruncate(node_file, NODE_ADDRESS + M / 2));
	for (int i = 0; i < 2; i++)
		ck_assert_int_eq(dm_space_read(space, RANGE(M - 1, 1), &byte, &error), -EIO);
	ck_assert_ptr_nonnull(strstr(error.text, node_path));
	assert_noise(space, RANGE(0, M / 2), 1);
	dm_space_destroy(space);
	close_memory();
}

START_TEST(a_block_device_that_is_in_use_is_refused)
{
	DM_AUTO_CLOSE int claim = open(node_path, O_RDWR | O_EXCL | O_CLOEXEC);

	ck_assert_int_ge(claim, 0);
	assert_refused(config_for(M, 0), EBUSY, "in use");
}

void add_node_tests(TCase *tests)
{
	if (!(rig->traits & NODE))
		return;
	tcase_add_test(tests, bytes_outside_the_range_are_never_touched);
	tcase_add_test(tests, a_sparse_node_stays_sparse);
	tcase_add_test(tests, ranges_of_one_node_can_be_open_together_unless_they_overlap);
	tcase_add_test(tests, a_node_in_fragments_can_still_be_filled);
	tcase_add_test(tests, a_bad_path_or_range_is_refused_with_its_cause);
	if (strstr(rig->name, "loop"))
		tcase_add_test(tests, a_block_device_that_is_in_use_is_refused);
	else
		tcase_add_test(tests, a_node_that_shrinks_gives_an_error_and_no_crash);
}
