/* The sparse containers, against plain arrays. */
#include "unit.h"

#include <dm/radix.h>

#define SLOTS 600
#define STEPS 4000

static struct dm_range random_range(uint64_t *seed)
{
	uint64_t offset = random_below(seed, SLOTS);

	return dm_clip((struct dm_range){ offset, random_below(seed, 150) }, SLOTS);
}

static uint64_t count_in(const bool *model, struct dm_range range)
{
	uint64_t count = 0;

	for (uint64_t i = range.offset; i < dm_end(range); i++)
		count += model[i];
	return count;
}

START_TEST(a_radix_array_behaves_like_a_plain_one)
{
	/* Each run spreads the slots further, up to the top of the index. */
	uint64_t stride = UINT64_C(1) << (_i * 9);
	struct dm_radix radix = { 0 };
	uint64_t model[SLOTS + 1] = { 0 };
	uint64_t seed = (uint64_t)_i;

	for (int step = 0; step < STEPS; step++) {
		uint64_t slot = random_below(&seed, SLOTS);
		uint64_t index;

		model[slot] = random_below(&seed, 3) ? 0 : 1 + slot;
		OK(dm_radix_set(&radix, slot * stride, model[slot]));
		slot = random_below(&seed, SLOTS);
		index = slot * stride;
		EXPECT(dm_radix_get(&radix, index) == model[slot]);
		while (slot < SLOTS && !model[slot])
			slot++;
		EXPECT(dm_radix_next(&radix, &index) == model[slot]);
		EXPECT(slot == SLOTS || index == slot * stride);
	}
	dm_radix_clear(&radix);
	ck_assert_uint_eq(radix.root, 0);
}

START_TEST(bits_and_ranges_behave_like_a_plain_array)
{
	struct dm_ranges ranges = { 0 };
	struct dm_radix bits = { 0 };
	bool model[SLOTS] = { 0 };
	uint64_t seed = (uint64_t)_i;

	for (int step = 0; step < STEPS; step++) {
		struct dm_range range = random_range(&seed);
		bool add = random_below(&seed, 2);
		uint64_t until;

		memset(model + range.offset, add, range.length);
		OK(add ? dm_ranges_add(&ranges, range) : dm_ranges_remove(&ranges, range));
		if (add)
			OK(dm_bits_set(&bits, range));
		else
			dm_bits_clear(&bits, range);
		range = random_range(&seed);
		EXPECT(dm_bits_count(&bits, range) == count_in(model, range));
		EXPECT(dm_ranges_overlap(&ranges, range) == count_in(model, range));
		EXPECT(ranges.total == count_in(model, dm_span(0, SLOTS)));
		EXPECT(dm_ranges_at(&ranges, range.offset, &until) == model[range.offset]);
		EXPECT(until >= SLOTS || model[until] != model[range.offset]);
	}
	dm_radix_clear(&bits);
	OK(dm_ranges_remove(&ranges, DM_WHOLE));
	ck_assert_ptr_null(ranges.items);
}

TCase *container_tests(void)
{
	TCase *tests = tcase_create("containers");

	tcase_add_loop_test(tests, a_radix_array_behaves_like_a_plain_one, 0, 7);
	tcase_add_loop_test(tests, bits_and_ranges_behave_like_a_plain_array, 0, 4);
	return tests;
}
