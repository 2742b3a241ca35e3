/* Keeping ranges out of swap. tests/kernels has a machine that swaps. */
#include "rig.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define FILE_SIZE (4 * M)
#define UNIT (64 * K)

/* The bytes that are both locked and in RAM. */
static uint64_t locked_by_kernel(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	uint64_t kib = 0;
	char line[128];

	ck_assert_ptr_nonnull(file);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, "Locked:", strlen("Locked:")))
			kib = strtoull(line + strlen("Locked:"), NULL, 10);
	fclose(file);
	return kib * K;
}

/* The daemon's other mappings of a page would halve its share in smaps. */
static void assert_locks(struct dm_space *space, const struct dm_ranges *ranges, uint64_t data)
{
	uint64_t before = used();

	dm_space_idle(space);
	dm_space_mlock(space, ranges);
	ck_assert_uint_eq(memory->locked, ranges->total);
	ck_assert_uint_eq(locked_by_kernel(), data);
	ck_assert_uint_eq(used(), before);
}

START_TEST(locks_follow_any_ranges_take_all_their_data_and_fill_no_hole)
{
	struct dm_ranges ranges = { 0 }, data = { 0 };
	unsigned seed = (unsigned)_i;
	struct dm_space *space;

	open_memory(16 * M, UNIT);
	space = new_space();
	ok(dm_space_resize(space, FILE_SIZE, &error));
	for (unsigned step = 0; step < 60; step++) {
		struct dm_range range =
			dm_clip(RANGE(rand_r(&seed) % 64 * UNIT, (1 + rand_r(&seed) % 16) * UNIT),
				FILE_SIZE);
		unsigned action = rand_r(&seed) % 5;
		uint64_t expected = 0;

		if (action == 0)
			write_noise(space, range, 1);
		else if (action == 1)
			ok(dm_space_populate(space, range, &error));
		else if (action == 2)
			ok(dm_space_release(space, range, &error));
		ok((action == 2 || action == 4 ? dm_ranges_remove : dm_ranges_add)(
			action < 3 ? &data : &ranges, range));
		for (size_t i = 0; i < ranges.count; i++)
			expected += dm_ranges_overlap(&data, ranges.items[i]);
		assert_locks(space, &ranges, expected);
	}
	dm_space_destroy(space);
	ck_assert_uint_eq(memory->locked + locked_by_kernel(), 0);
	dm_ranges_remove(&ranges, DM_WHOLE);
	dm_ranges_remove(&data, DM_WHOLE);
	close_memory();
}

START_TEST(a_lock_takes_what_others_wrote_and_does_not_count_as_sharing)
{
	struct dm_range whole = RANGE(0, 2 * UNIT);
	struct dm_ranges ranges = { &whole, 1, whole.length };
	struct dm_space *space;

	signal(SIGIO, SIG_IGN);
	open_memory(16 * M, UNIT);
	space = new_space();
	ok(dm_space_resize(space, whole.length, &error));
	assert_locks(space, &ranges, 0);
	ck_assert_int_eq(pwrite(dm_space_descriptor(space, &error), "x", 1, UNIT), 1);
	assert_locks(space, &ranges, (uint64_t)getpagesize());
	dm_space_idle(space);
	ck_assert(!dm_space_is_shared(space));
	dm_space_destroy(space);
	close_memory();
}

void add_mlock_tests(TCase *tests)
{
	struct rlimit limit;

	if (!dm_backend_find(rig->type)->mlock)
		return;
	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur < FILE_SIZE) {
		dprintf(STDOUT_FILENO, "1..1\nok 1 locks of %s # skip needs ulimit -l 4096\n",
			rig->name);
		return;
	}
	/* qemu-user has none. */
	if (mlock2(NULL, 0, MLOCK_ONFAULT)) {
		dprintf(STDOUT_FILENO, "1..1\nok 1 locks of %s # skip needs mlock2\n", rig->name);
		return;
	}
	tcase_add_loop_test(tests, locks_follow_any_ranges_take_all_their_data_and_fill_no_hole, 1,
			    4);
	tcase_add_test(tests, a_lock_takes_what_others_wrote_and_does_not_count_as_sharing);
}
