#include "unit.h"

static _Atomic uint64_t sum;

static int add_index(uint64_t index, void *context, struct dm_error *problem)
{
	sum += index;
	return 0;
}

static int run_inner_loop(uint64_t index, void *context, struct dm_error *problem)
{
	return dm_parallel((struct dm_loop){ .count = 100, .width = 16, .run = add_index },
			   problem);
}

START_TEST(nested_loops_run_every_item_once)
{
	OK(dm_parallel((struct dm_loop){ .count = 50, .width = 16, .run = run_inner_loop },
		       &error));
	ck_assert_uint_eq(sum, 50 * UINT64_C(4950));
	dm_tasks_drain();
}

static int fail_third(uint64_t index, void *context, struct dm_error *problem)
{
	sum++;
	return index == 2 ? dm_fail(problem, *(int *)context, "the third") : 0;
}

START_TEST(a_failure_stops_a_loop_unless_it_is_to_keep_going)
{
	int code = EIO;

	FAILS(EIO, dm_parallel((struct dm_loop){ 10, 1, false, fail_third, &code }, &error));
	ck_assert_str_eq(error.text, "the third");
	ck_assert_uint_eq(atomic_exchange(&sum, 0), 3);
	FAILS(EIO, dm_parallel((struct dm_loop){ 10, 1, true, fail_third, &code }, &error));
	ck_assert_uint_eq(atomic_exchange(&sum, 0), 10);
	code = EINTR;
	FAILS(EINTR, dm_parallel((struct dm_loop){ 10, 1, true, fail_third, &code }, &error));
	ck_assert_uint_eq(sum, 3);
}

static void *borrow_staging(void *unused)
{
	DM_AUTO_STAGING void *buffer = dm_staging_take();

	ck_assert_ptr_nonnull(buffer);
	return NULL;
}

START_TEST(staging_can_be_had_when_all_its_borrowers_are_stuck)
{
	void *buffers[18];
	pthread_t other;

	for (size_t i = 0; i < DM_COUNT(buffers); i++)
		ck_assert_ptr_nonnull(buffers[i] = dm_staging_take());
	OK(dm_thread_start(&other, "borrower", borrow_staging, NULL));
	pthread_join(other, NULL);
	for (size_t i = 0; i < DM_COUNT(buffers); i++)
		dm_staging_return(&buffers[i]);
}

/* The linker sends every clock_gettime() of ours here. */
int real_clock_gettime(clockid_t clock, struct timespec *now) __asm__("__real_clock_gettime");
int stepped_clock_gettime(clockid_t clock, struct timespec *now) __asm__("__wrap_clock_gettime");

/* How far the wall clock is stepped just after each reading. */
static _Atomic time_t step_seconds;

int stepped_clock_gettime(clockid_t clock, struct timespec *now)
{
	int result = real_clock_gettime(clock, now);

	if (clock == CLOCK_REALTIME)
		now->tv_sec -= step_seconds;
	return result;
}

static bool count_tick(struct dm_ticker *ticker)
{
	return ++sum < 3;
}

START_TEST(a_ticker_keeps_its_period_when_the_wall_clock_steps)
{
	const unsigned period_ms = 20;
	uint64_t began_ms = dm_clock_ms();
	struct dm_ticker ticker;

	step_seconds = _i ? 3600 : -3600;
	dm_ticker_init(&ticker, period_ms, count_tick);
	OK(dm_ticker_start(&ticker, "test"));
	dm_ticker_wake(&ticker);
	while (sum < 3 && dm_clock_ms() < began_ms + 30000)
		dm_sleep_ms(1);
	ck_assert_uint_eq(sum, 3);
	ck_assert_uint_ge(dm_clock_ms() - began_ms, sum * period_ms);
	dm_ticker_stop(&ticker);
}

static _Atomic unsigned jobs_freed;

static int run_until_cancelled(struct dm_job *job, struct dm_error *problem)
{
	while (!dm_job_check(job, problem))
		dm_sleep_ms(1);
	return -ECANCELED;
}

/* Takes the lock of the jobs, and so never returns if the caller holds that. */
static void free_job(struct dm_job *job)
{
	dm_jobs_progress(&device->engine->jobs, 0, 0, &(struct dm_progress){ 0 });
	jobs_freed++;
}

START_TEST(running_and_queued_jobs_are_freed_outside_the_lock)
{
	struct dm_job jobs[20];

	make_scratch();
	start_device(PAGE, false);
	for (size_t i = 0; i < DM_COUNT(jobs); i++) {
		jobs[i] = (struct dm_job){ .device = device,
					   .verb = "test",
					   .run = run_until_cancelled,
					   .free = free_job };
		OK(dm_job_submit(&jobs[i], &error));
	}
	OK(dm_jobs_cancel((struct dm_job_filter){ .device = device }, NULL, &error));
	remove_scratch();
	ck_assert_uint_eq(jobs_freed, DM_COUNT(jobs));
}

TCase *task_tests(void)
{
	TCase *tests = tcase_create("tasks");

	tcase_add_test(tests, nested_loops_run_every_item_once);
	tcase_add_test(tests, a_failure_stops_a_loop_unless_it_is_to_keep_going);
	tcase_add_test(tests, staging_can_be_had_when_all_its_borrowers_are_stuck);
	tcase_add_loop_test(tests, a_ticker_keeps_its_period_when_the_wall_clock_steps, 0, 2);
	tcase_add_test(tests, running_and_queued_jobs_are_freed_outside_the_lock);
	return tests;
}
