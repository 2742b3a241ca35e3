#include "unit.h"

#define DEVICE_PAGES 20

static char data[100 * PAGE];

static void start(void)
{
	uint64_t seed = 1;

	make_scratch();
	random_fill(&seed, data, sizeof(data));
	start_device(DEVICE_PAGES * PAGE, true);
}

static struct dm_handle *store_file(const char *name, uint64_t size)
{
	put_in_store(name, data, size);
	return open_file(name);
}

static void read_in_pieces(struct dm_file *file)
{
	char piece[4 * DM_KIB];
	size_t count;

	DM_FOR_PIECES(range, dm_span(0, file->size), sizeof(piece))
		OK(dm_file_read(file, range, piece, &count, &error));
}

START_TEST(commit_sends_only_the_changed_block_and_then_nothing)
{
	struct dm_handle *handle = store_file("f", 4 * PAGE);

	data[PAGE + 5] = 0;
	OK(dm_file_write(handle->file, dm_span(PAGE + 5, PAGE + 6), "", &error));
	ck_assert_uint_eq(residency_of(handle->file).dirty, 64 * DM_KIB);
	OK(run(dm_commit, handle->file->node));
	OK(run(dm_commit, handle->file->node));
	ck_assert_uint_eq(device->stats.write_bytes, 64 * DM_KIB);
	ck_assert_uint_eq(residency_of(handle->file).resident, PAGE);
	ck_assert(store_has("f", data, 4 * PAGE));
	dm_file_close(handle);
}

START_TEST(a_scan_leaves_the_working_set_resident)
{
	struct dm_handle *hot = store_file("hot", 12 * PAGE);
	struct dm_handle *large = store_file("large", sizeof(data));

	read_in_pieces(hot->file);
	read_in_pieces(hot->file);
	read_in_pieces(large->file);
	ck_assert_uint_eq(residency_of(hot->file).resident, 12 * PAGE);
	dm_file_close(hot);
	dm_file_close(large);
}

START_TEST(a_new_working_set_displaces_an_old_one)
{
	struct dm_handle *sets[] = { store_file("old", 14 * PAGE), store_file("new", 14 * PAGE) };

	for (size_t pass = 0; pass < 12; pass++)
		read_in_pieces(sets[pass / 6]->file);
	ck_assert_uint_eq(residency_of(sets[1]->file).resident, 14 * PAGE);
	dm_file_close(sets[0]);
	dm_file_close(sets[1]);
}

START_TEST(pages_that_are_read_now_and_then_in_new_places_outlast_a_scan)
{
	struct dm_handle *sparse = store_file("sparse", 12 * PAGE);
	struct dm_handle *busy = store_file("busy", PAGE);
	struct dm_handle *large = store_file("large", sizeof(data));
	char piece[PAGE / 8];
	size_t count;

	for (uint64_t offset = 0; offset < PAGE; offset += PAGE / 2) {
		for (uint64_t page = 0; page < 12; page++)
			OK(dm_file_read(sparse->file,
					(struct dm_range){ page * PAGE + offset, sizeof(piece) },
					piece, &count, &error));
		for (int pass = 0; pass < 8; pass++)
			read_in_pieces(busy->file);
	}
	read_in_pieces(large->file);
	ck_assert_uint_eq(residency_of(sparse->file).resident, 12 * PAGE);
	dm_file_close(sparse);
	dm_file_close(busy);
	dm_file_close(large);
}

START_TEST(a_pin_past_the_limit_pins_and_loads_nothing)
{
	struct dm_handle *handle = store_file("f", 11 * PAGE);

	FAILS(EDQUOT, run(dm_pin, handle->file->node));
	ck_assert_uint_eq(device->pins.spoken_for + dm_memory_used(device->memory), 0);
	OK(run_on(dm_pin, handle->file->node, dm_span(1, 10 * PAGE - 1)));
	OK(run_on(dm_pin, handle->file->node, dm_span(0, PAGE)));
	ck_assert_uint_eq(device->pins.pinned, 10 * PAGE);
	dm_file_close(handle);
}

START_TEST(with_everything_pinned_io_goes_through_to_the_store)
{
	struct dm_handle *pinned = store_file("pinned", DEVICE_PAGES * PAGE);
	struct dm_handle *other = open_file("other");

	OK(dm_device_set_pin_limit(device, (struct dm_amount){ .unit = DM_PERCENT, .percent = 100 },
				   &error));
	OK(run(dm_pin, pinned->file->node));
	DM_FOR_PIECES(piece, dm_span(0, 3 * PAGE + 7), 50001)
		OK(dm_file_write(other->file, piece, data + piece.offset, &error));
	ck_assert(file_has(other->file, data, 3 * PAGE + 7));
	ck_assert_uint_eq(residency_of(other->file).resident, 0);
	FAILS(ENOSPC, run(dm_prefetch, other->file->node));
	OK(run(dm_verify, other->file->node));
	dm_file_close(pinned);
	dm_file_close(other);
}

START_TEST(a_pinned_file_may_outgrow_a_device_that_is_all_pins)
{
	struct dm_handle *small = store_file("small", 4 * DM_KIB);
	struct dm_handle *growing = open_file("growing");

	OK(dm_device_set_pin_limit(device, (struct dm_amount){ .unit = DM_PERCENT, .percent = 100 },
				   &error));
	OK(run(dm_pin, device->buffers.root));
	DM_FOR_PIECES(piece, dm_span(0, (DEVICE_PAGES + 2) * PAGE), 16 * DM_KIB)
		OK(dm_file_write(growing->file, piece, data + piece.offset, &error));
	ck_assert(file_has(growing->file, data, (DEVICE_PAGES + 2) * PAGE));
	ck_assert_uint_eq(residency_of(growing->file).pinned, (DEVICE_PAGES - 1) * PAGE);
	dm_file_close(small);
	dm_file_close(growing);
}

START_TEST(changes_under_a_writable_hold_are_found_block_by_block)
{
	struct dm_handle *handle = store_file("f", 4 * PAGE);
	struct dm_file *file = handle->file;
	struct dm_holder *holder = NULL;
	struct dm_space *space;

	OK(run(dm_prefetch, file->node));
	pthread_mutex_lock(&file->node->lock);
	OK(dm_hold_begin(file, &(struct dm_caller){ .pid = getpid() }, true, NULL, &holder,
			 &error));
	space = file->ops->space(file);
	pthread_mutex_unlock(&file->node->lock);
	OK(dm_space_write(space, dm_span(2 * PAGE, 2 * PAGE + 1), "", &error));
	data[2 * PAGE] = 0;
	dm_hold_end(holder);
	OK(run(dm_evict, file->node));
	ck_assert_uint_eq(device->stats.write_bytes, 64 * DM_KIB);
	ck_assert(store_has("f", data, 4 * PAGE));
	ck_assert_uint_eq(dm_memory_used(device->memory), 0);
	dm_file_close(handle);
}

START_TEST(dirty_data_of_a_file_replaced_from_outside_is_saved_as_a_conflict)
{
	struct dm_handle *handle = store_file("f", 100);

	OK(dm_file_write(handle->file, dm_span(0, 4), "ours", &error));
	memcpy(data, "ours", 4); // NOLINT(bugprone-not-null-terminated-result)
	dm_file_close(handle);
	put_in_store("f", "theirs", 6);
	restart_device();
	ck_assert(store_has("f", "theirs", 6));
	ck_assert(store_has("f.conflict-1", data, 100));
}

static const struct dm_file_ops *real_ops;

static bool is_watched(struct dm_file *file)
{
	DM_LOCK(&file->node->lock);
	return file->watched;
}

/* Fails once, and only after the flusher has found the file gone. */
static int abandon_late_and_in_vain(struct dm_file *file, struct dm_error *problem)
{
	while (is_watched(file))
		dm_sleep_ms(10);
	DM_LOCK(&file->node->lock);
	file->ops = real_ops;
	return -EIO;
}

START_TEST(a_conflict_that_could_not_be_saved_at_the_last_close_is_tried_again)
{
	struct dm_handle *handle = store_file("f", 100);
	struct dm_file *file = handle->file;
	static struct dm_file_ops ops;

	real_ops = file->ops;
	ops = *real_ops;
	ops.abandon = abandon_late_and_in_vain;
	file->ops = &ops;
	device->cache.commit_interval_ms = 1000;
	OK(dm_file_write(file, dm_span(0, 4), "ours", &error));
	put_in_store("f", "theirs", 6);
	dm_node_refresh(file->node);
	dm_file_close(handle);
	for (unsigned waits = 0; device->cache.stats.dirty && waits < 3000; waits++)
		dm_sleep_ms(10);
	ck_assert(!access(in_store("f.conflict-1"), F_OK));
}

/* Loads that seem to take so long that no delay of this test matters. */
static void pass_loads(struct dm_load_throttle *throttle, unsigned count, uint64_t minutes,
		       uint64_t bytes)
{
	for (unsigned i = 0; i < count; i++) {
		uint64_t began_us = dm_throttle_begin_bulk(throttle);

		dm_throttle_end_bulk(throttle, began_us - minutes * 60000000, bytes);
	}
}

START_TEST(bulk_loads_narrow_when_they_queue_and_not_when_the_store_is_only_distant)
{
	struct dm_load_throttle throttle;

	dm_throttle_init(&throttle);
	/* One stays under way, so that the others never run alone. */
	dm_throttle_begin_bulk(&throttle);
	pass_loads(&throttle, 1, 1, 1000);
	pass_loads(&throttle, DM_LOADS_IN_FLIGHT, 10, PAGE);
	pass_loads(&throttle, 1, 1, 1000);
	pass_loads(&throttle, DM_LOADS_IN_FLIGHT, 12, PAGE);
	ck_assert_uint_eq(throttle.width, DM_LOADS_IN_FLIGHT);
	pass_loads(&throttle, DM_LOADS_IN_FLIGHT, 30, PAGE);
	ck_assert_uint_eq(throttle.width, 1);
}

START_TEST(a_stalled_load_does_not_hold_up_the_next_for_ever)
{
	struct dm_load_throttle throttle;

	dm_throttle_init(&throttle);
	dm_throttle_begin_demand(&throttle);
	dm_throttle_begin_bulk(&throttle);
	dm_throttle_begin_bulk(&throttle);
	ck_assert_uint_eq(throttle.bulk, 2);
}

TCase *cached_buffer_tests(void)
{
	TCase *tests = tcase_create("cached_buffer");

	tcase_add_checked_fixture(tests, start, remove_scratch);
	tcase_add_test(tests, commit_sends_only_the_changed_block_and_then_nothing);
	tcase_add_test(tests, a_scan_leaves_the_working_set_resident);
	tcase_add_test(tests, a_new_working_set_displaces_an_old_one);
	tcase_add_test(tests, pages_that_are_read_now_and_then_in_new_places_outlast_a_scan);
	tcase_add_test(tests, a_pin_past_the_limit_pins_and_loads_nothing);
	tcase_add_test(tests, with_everything_pinned_io_goes_through_to_the_store);
	tcase_add_test(tests, a_pinned_file_may_outgrow_a_device_that_is_all_pins);
	tcase_add_test(tests, changes_under_a_writable_hold_are_found_block_by_block);
	tcase_add_test(tests, dirty_data_of_a_file_replaced_from_outside_is_saved_as_a_conflict);
	tcase_add_test(tests, a_conflict_that_could_not_be_saved_at_the_last_close_is_tried_again);
	tcase_add_test(tests,
		       bulk_loads_narrow_when_they_queue_and_not_when_the_store_is_only_distant);
	tcase_add_test(tests, a_stalled_load_does_not_hold_up_the_next_for_ever);
	return tests;
}
