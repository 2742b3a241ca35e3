/* The range allocator, against an array with one flag for each address. */
#include "rig.h"

#include <dm/free_list.h>

#define ADDRESSES 500

static bool is_free[ADDRESSES];

static bool all_are(struct dm_range range, bool state)
{
	return dm_end(range) <= ADDRESSES && !memchr(is_free + range.offset, !state, range.length);
}

static void check_take(struct dm_free_list *ranges, uint64_t length)
{
	uint64_t first = 0, address = ADDRESSES;

	while (first < ADDRESSES && !all_are(RANGE(first, length), true))
		first++;
	ck_assert_int_eq(dm_free_list_longest(ranges, DM_ANYWHERE) >= length, first < ADDRESSES);
	ck_assert_int_eq(dm_free_list_take(ranges, DM_ANYWHERE, length, &address),
			 first < ADDRESSES ? 0 : -ENOSPC);
	ck_assert_uint_eq(address, first);
	if (first < ADDRESSES)
		memset(is_free + first, false, length);
}

START_TEST(ranges_are_taken_first_fit_and_join_when_given_back)
{
	struct dm_free_list ranges = { 0 };
	uint64_t state = 1;

	for (int i = 0; i < 20000; i++) {
		struct dm_range range = RANGE(random_below(&state, ADDRESSES), 1);

		range.length += random_below(&state, 12);
		if (i % 8 == 0) {
			check_take(&ranges, range.length);
		} else if (all_are(range, false)) {
			ok(dm_free_list_give(&ranges, range));
			memset(is_free + range.offset, true, range.length);
		} else if (all_are(range, true)) {
			ok(dm_free_list_take_at(&ranges, DM_ANYWHERE, range));
			memset(is_free + range.offset, false, range.length);
		} else {
			ck_assert_int_eq(dm_free_list_take_at(&ranges, DM_ANYWHERE, range),
					 -ENOSPC);
		}
	}
	dm_free_list_clear(&ranges);
}

void add_free_list_tests(TCase *tests)
{
	tcase_add_test(tests, ranges_are_taken_first_fit_and_join_when_given_back);
}
