/* Each call to the back end fails in turn, under a life of writes, evictions and pins. A step may
 * fail; tried again it must work, and the store must end up right. */
#include "../../engine/cache/page.h"
#include "../memory/backends/faulty.h"
#include "unit.h"

#include <dm/cached_buffer.h>

#define SIZE (6 * PAGE + 1000)
#define CALLS_TRIED 25

#define AT_MOST_TWICE(call) OK((call) ? (call) : 0)

static void live(struct dm_file *file, char *model, uint64_t *seed)
{
	struct dm_range hole = dm_span(PAGE / 2 - 3, 2 * PAGE + PAGE / 2 + 3);

	DM_FOR_PIECES(piece, dm_span(0, SIZE), PAGE + 999) {
		random_fill(seed, model + piece.offset, piece.length);
		AT_MOST_TWICE(dm_file_write(file, piece, model + piece.offset, &error));
	}
	AT_MOST_TWICE(run_on(dm_pin, file->node, dm_span(0, PAGE)));
	memset(model + hole.offset, 0, hole.length);
	AT_MOST_TWICE(dm_file_punch(file, hole, &error));
	AT_MOST_TWICE(run_on(dm_prefetch, file->node, dm_span(5 * PAGE, SIZE)));
	AT_MOST_TWICE(dm_file_resize(file, 5 * PAGE + 9, &error));
	memset(model + 5 * PAGE + 9, 0, SIZE - 5 * PAGE - 9);
	AT_MOST_TWICE(dm_file_resize(file, SIZE, &error));
	AT_MOST_TWICE(run(dm_unpin, file->node));
}

START_TEST(a_back_end_failure_loses_and_invents_nothing)
{
	static char model[SIZE];
	enum faulty_call call = (enum faulty_call)_i;
	uint64_t seed = 1;

	start_device(4 * PAGE, true);
	for (unsigned nth = 1; nth <= CALLS_TRIED; nth++) {
		struct dm_handle *handle = open_file("f");

		faulty_fail(device->memory, call, nth, -EIO);
		live(handle->file, model, &seed);
		faulty_fail(device->memory, call, 0, 0);
		ck_assert_msg(file_has(handle->file, model, SIZE), "call %d, number %u", call, nth);
		OK(run(dm_evict, handle->file->node));
		OK(run(dm_verify, handle->file->node));
		ck_assert_msg(store_has("f", model, SIZE), "call %d, number %u", call, nth);
		dm_file_close(handle);
		ck_assert_uint_eq(device->cache.stats.dirty + device->pins.spoken_for, 0);
	}
}

/* Evicts the first page, once a writer has found it resident and is looking for room. */
static void *evict_under_writer(void *file)
{
	struct dm_cached_file *cached = &dm_buffer_cache(file)->cached;

	for (bool done = false; !done; dm_sleep_ms(1)) {
		DM_LOCK(cached->lock);
		struct dm_page *page = dm_page_at(cached, 0);

		done = device->cache.stats.hits && !page->users && !dm_page_drop(page, NULL);
	}
	device->cache.rescans--;
	return NULL;
}

START_TEST(a_write_goes_on_if_its_page_is_evicted_while_it_looks_for_room)
{
	static struct dm_reservation reservation = { .range = { 0, PAGE },
						     .kind = DM_RESERVE_PREFETCH };
	struct dm_handle *handle;
	pthread_t evictor;

	start_device(4 * PAGE, true);
	put_in_store("f", "old", 3);
	handle = open_file("f");
	OK(run(dm_prefetch, handle->file->node));
	reservation.file = handle->file;
	pthread_mutex_lock(&handle->file->node->lock);
	OK(dm_reservation_begin(&reservation, &error));
	pthread_mutex_unlock(&handle->file->node->lock);
	faulty_fail(device->memory, FAULTY_WRITE, 1, -ENOSPC);
	/* A search for room waits for this, and then finds nothing to evict. */
	device->cache.rescans++;
	OK(dm_thread_start(&evictor, "evictor", evict_under_writer, handle->file));
	OK(dm_file_write(handle->file, dm_span(3, 6), "new", &error));
	pthread_join(evictor, NULL);
	ck_assert(file_has(handle->file, "oldnew", 6));
	dm_file_close(handle);
}

TCase *fault_tests(void)
{
	TCase *tests = tcase_create("faults");

	tcase_add_checked_fixture(tests, make_scratch, remove_scratch);
	tcase_add_loop_test(tests, a_back_end_failure_loses_and_invents_nothing, 0, FAULTY_EXPORT);
	tcase_add_test(tests, a_write_goes_on_if_its_page_is_evicted_while_it_looks_for_room);
	return tests;
}
