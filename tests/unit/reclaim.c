/* What stays resident, and what gives way when the device is full. */
#include "../memory/backends/faulty.h"
#include "unit.h"

#include <dm/regions.h>

#define DEVICE_PAGES 8

static char data[2 * DEVICE_PAGES * PAGE];

static void start(void)
{
	uint64_t seed = 1;

	make_scratch();
	random_fill(&seed, data, sizeof(data));
	start_device(DEVICE_PAGES * PAGE, true);
}

static struct dm_handle *stored(const char *name, uint64_t pages)
{
	put_in_store(name, data, pages * PAGE);
	return open_file(name);
}

/* Something that happens in the middle of a command: just after its first load of a file. */
static void (*meanwhile)(struct dm_file *file);
static const struct dm_file_ops *real_ops;

static int load_and_meddle(struct dm_file *file, struct dm_range range, struct dm_job *job,
			   struct dm_error *problem)
{
	int result = real_ops->load(file, range, job, problem);

	if (meanwhile)
		DM_TAKE(meanwhile)(file);
	return result;
}

static void after_next_load(struct dm_file *file, void (*action)(struct dm_file *file))
{
	static struct dm_file_ops ops;

	DM_LOCK(&file->node->lock);
	real_ops = file->ops;
	ops = *real_ops;
	ops.load = load_and_meddle;
	file->ops = &ops;
	meanwhile = action;
}

static void fail_to_prefetch_and_evict(struct dm_file *file)
{
	FAILS(ENOSPC, run(dm_prefetch, file->node));
	OK(run(dm_evict, file->node));
}

START_TEST(a_command_that_fails_does_not_end_the_reservation_of_another)
{
	struct dm_handle *handle = stored("f", DEVICE_PAGES + 1);

	after_next_load(handle->file, fail_to_prefetch_and_evict);
	OK(run_on(dm_prefetch, handle->file->node, dm_span(0, 2 * PAGE)));
	ck_assert_uint_eq(residency_of(handle->file).resident, 2 * PAGE);
	OK(run(dm_evict, handle->file->node));
	ck_assert_uint_eq(residency_of(handle->file).resident, 0);
	dm_file_close(handle);
}

static void punch(struct dm_file *file)
{
	OK(dm_file_punch(file, dm_span(0, 2 * PAGE), &error));
	/* A pin that had to load the hole again would fail now. */
	faulty_fail(device->memory, FAULTY_POPULATE, 1, -EIO);
}

static void shrink_and_grow(struct dm_file *file)
{
	OK(dm_file_resize(file, PAGE + 1, &error));
	OK(dm_file_resize(file, 3 * PAGE, &error));
}

START_TEST(a_file_that_changes_while_it_is_being_pinned_ends_up_pinned_and_resident)
{
	struct dm_handle *handle = stored("f", 3);

	after_next_load(handle->file, _i ? shrink_and_grow : punch);
	OK(run(dm_pin, handle->file->node));
	ck_assert_uint_eq(residency_of(handle->file).pinned, 3 * PAGE);
	ck_assert_uint_eq(residency_of(handle->file).resident, 3 * PAGE);
	ck_assert_uint_eq(device->pins.spoken_for, 3 * PAGE);
	dm_file_close(handle);
}

/* A scan finds the changes of a writable hold, and until then its pages stay. */
static void hold_for_a_moment(struct dm_file *file)
{
	struct dm_holder *holder = NULL;

	OK(run(dm_prefetch, file->node));
	pthread_mutex_lock(&file->node->lock);
	OK(dm_hold_begin(file, &(struct dm_caller){ .pid = getpid() }, true, NULL, &holder,
			 &error));
	pthread_mutex_unlock(&file->node->lock);
	dm_hold_end(holder);
}

START_TEST(a_prefetch_waits_for_a_scan_but_not_for_one_that_has_failed)
{
	struct dm_handle *held = stored("held", DEVICE_PAGES);
	struct dm_handle *other = stored("other", 1);

	hold_for_a_moment(held->file);
	OK(run(dm_prefetch, other->file->node));
	faulty_fail(device->memory, FAULTY_READ, 1, -EIO);
	hold_for_a_moment(held->file);
	FAILS(ENOSPC, run(dm_prefetch, other->file->node));
	OK(run(dm_commit, held->file->node));
	OK(run(dm_prefetch, other->file->node));
	dm_file_close(held);
	dm_file_close(other);
}

static bool wanted_at_the_tenth_time(struct dm_interrupt *interrupt)
{
	static unsigned asked;

	return ++asked >= 10;
}

START_TEST(a_search_for_room_can_be_interrupted)
{
	struct dm_handle *held = stored("held", DEVICE_PAGES);
	struct dm_handle *other = stored("other", 1);
	struct dm_job job = { .interrupt = &(struct dm_interrupt){ wanted_at_the_tenth_time } };

	/* Now the scan never comes. */
	dm_flusher_stop(&device->flusher);
	hold_for_a_moment(held->file);
	FAILS(EINTR, other->file->ops->load(other->file, DM_WHOLE, &job, &error));
	dm_file_close(held);
	dm_file_close(other);
}

static struct dm_file *bystander;

static void *meddle(void *unused)
{
	meanwhile(bystander);
	return NULL;
}

/* By then the search waits for the scan, and has claimed the room. Its thread holds an I/O lock. */
static bool meddle_with_a_search(struct dm_interrupt *interrupt)
{
	static unsigned asked;
	pthread_t thread;

	if (++asked == 5) {
		EXPECT(device->cache.claims);
		OK(pthread_create(&thread, NULL, meddle, NULL));
		OK(pthread_join(thread, NULL));
	}
	return asked >= 100;
}

static void unpin_and_evict(struct dm_file *file)
{
	OK(run(dm_unpin, file->node));
	OK(run(dm_evict, file->node));
}

static void enlarge_the_device(struct dm_file *file)
{
	OK(dm_device_set_size(device, (struct dm_amount){ .bytes = sizeof(data) }, &error));
}

static void replace_and_write(struct dm_file *file)
{
	enlarge_the_device(file);
	put_in_store("bystander", "theirs", 6);
	dm_node_refresh(file->node);
	OK(dm_file_write(file, dm_span(PAGE, PAGE + 4), "ours", &error));
}

START_TEST(room_that_comes_while_a_search_waits_is_not_wasted)
{
	void (*const actions[])(struct dm_file *) = { unpin_and_evict, enlarge_the_device,
						      replace_and_write };
	struct dm_handle *held = stored("held", DEVICE_PAGES - 1);
	struct dm_handle *pinned = stored("bystander", 1);
	struct dm_handle *other = stored("other", 1);
	struct dm_job job = { .interrupt = &(struct dm_interrupt){ meddle_with_a_search } };

	dm_flusher_stop(&device->flusher);
	hold_for_a_moment(held->file);
	bystander = pinned->file;
	OK(run_on(dm_pin, bystander->node, dm_span(0, PAGE)));
	meanwhile = actions[_i];
	OK(other->file->ops->load(other->file, DM_WHOLE, &job, &error));
	dm_file_close(held);
	dm_file_close(pinned);
	dm_file_close(other);
}

static struct dm_file *being_read;

/* A search asks this before each eviction. */
static bool read_two_more_pages(struct dm_interrupt *interrupt)
{
	static char found[2 * PAGE];
	static uint64_t offset;
	size_t count;

	offset = (offset + sizeof(found)) % sizeof(data);
	OK(dm_file_read(being_read, (struct dm_range){ offset, sizeof(found) }, found, &count,
			&error));
	EXPECT(!memcmp(found, data + offset, sizeof(found)));
	return false;
}

START_TEST(readers_cannot_keep_taking_the_room_that_a_mirror_makes)
{
	struct dm_handle *handle = stored("f", 2 * DEVICE_PAGES);
	struct dm_job job = { .interrupt = &(struct dm_interrupt){ read_two_more_pages } };
	const struct dm_region_plan plan = { .name = { device->regions.root, "m" },
					     .caller = &(struct dm_caller){ .pid = getpid() },
					     .range = { 0, (DEVICE_PAGES - 1) * PAGE },
					     .tensor = &(struct dm_tensor){ 0 } };
	DM_AUTO_NODE struct dm_node *mirror = NULL;

	being_read = handle->file;
	OK(dm_mirror_create(&plan, handle->file->node, &(struct dm_placement){ 0 }, DM_POLICY_FILL,
			    &error));
	OK(dm_tree_lookup(plan.name, &mirror));
	ck_assert(file_has(handle->file, data, sizeof(data)));
	OK(mirror->file->ops->load(mirror->file, plan.range, &job, &error));
	ck_assert(file_has(mirror->file, data, plan.range.length));
	/* Afterwards, reads load their pages again. */
	OK(dm_tree_remove(plan.name, &error));
	ck_assert(file_has(handle->file, data, sizeof(data)));
	ck_assert_uint_eq(residency_of(handle->file).resident, DEVICE_PAGES * PAGE);
	dm_file_close(handle);
}

static const struct dm_backend *real_backend;
static pthread_t latecomer;

static bool punches;

static void *read_or_punch(void *unused)
{
	if (punches) {
		OK(dm_file_punch(being_read, dm_span(0, DM_BLOCK), &error));
		memset(data, 0, DM_BLOCK);
	}
	EXPECT(file_has(being_read, data, PAGE));
	return NULL;
}

static int release_slowly(struct dm_space *space, struct dm_range range, struct dm_error *problem)
{
	device->memory->backend = real_backend;
	/* This takes the node's lock. */
	EXPECT(!residency_of(being_read).resident);
	OK(dm_thread_start(&latecomer, "latecomer", read_or_punch, NULL));
	dm_sleep_ms(20);
	return real_backend->release(space, range, problem);
}

START_TEST(a_page_is_released_under_no_mutex_and_its_next_user_waits)
{
	struct dm_handle *handle = stored("f", 1);
	struct dm_backend slow;

	being_read = handle->file;
	punches = _i & 1;
	ck_assert(file_has(handle->file, data, PAGE));
	faulty_fail(device->memory, FAULTY_RELEASE, _i / 2, -EIO);
	real_backend = device->memory->backend;
	slow = *real_backend;
	slow.release = release_slowly;
	device->memory->backend = &slow;
	dm_reclaim(&DM_RECLAIM(&device->cache, DM_EVICT_CLEAN, NULL), NULL);
	pthread_join(latecomer, NULL);
	ck_assert(file_has(handle->file, data, PAGE));
	dm_file_close(handle);
}

TCase *reclaim_tests(void)
{
	TCase *tests = tcase_create("reclaim");

	tcase_add_checked_fixture(tests, start, remove_scratch);
	tcase_add_test(tests, a_command_that_fails_does_not_end_the_reservation_of_another);
	tcase_add_loop_test(
		tests, a_file_that_changes_while_it_is_being_pinned_ends_up_pinned_and_resident, 0,
		2);
	tcase_add_test(tests, a_prefetch_waits_for_a_scan_but_not_for_one_that_has_failed);
	tcase_add_test(tests, a_search_for_room_can_be_interrupted);
	tcase_add_loop_test(tests, room_that_comes_while_a_search_waits_is_not_wasted, 0, 3);
	tcase_add_test(tests, readers_cannot_keep_taking_the_room_that_a_mirror_makes);
	tcase_add_loop_test(tests, a_page_is_released_under_no_mutex_and_its_next_user_waits, 0, 4);
	return tests;
}
