/* The address allocator, against an array with a flag for each block. */
#include "../../common/random.h"

#include <dm/free_list.h>

#include <check.h>

#define BASE UINT64_C(0x4000000000)
#define BLOCK (4 * DM_KIB)
#define CHANNELS UINT64_C(6)
#define CHANNEL_BLOCKS UINT64_C(40)
/* One more bank touches the row's end, and must never be spilt into. */
#define BLOCKS ((CHANNELS + 1) * CHANNEL_BLOCKS)
#define SEEDS 20
#define STEPS 5000
#define SLOTS 48
#define NOWHERE UINT64_MAX

/* Check writes to a pipe at every assertion that holds, which is too slow for a loop. */
#define EXPECT(condition)                                                                          \
	do {                                                                                       \
		if (!(condition))                                                                  \
			ck_abort_msg("not true: %s", #condition);                                  \
	} while (0)

/* Ranges count blocks. */
struct model {
	struct dm_free_list *addresses;
	uint64_t seed;
	bool taken[BLOCKS];
	struct slot {
		struct dm_range area, run;
	} slots[SLOTS];
	unsigned refusals, crossings, extensions;
};

static struct dm_range in_bytes(struct dm_range blocks)
{
	return (struct dm_range){ BASE + blocks.offset * BLOCK, blocks.length * BLOCK };
}

static struct dm_area area_of(struct dm_range blocks)
{
	return (struct dm_area){ in_bytes(blocks), CHANNEL_BLOCKS * BLOCK };
}

static void mark(struct model *model, struct dm_range run, bool taken)
{
	memset(model->taken + run.offset, taken, run.length);
}

static uint64_t lowest(const struct model *model, struct dm_range within, uint64_t length)
{
	for (uint64_t i = within.offset, run = 0; i < dm_end(within); i++) {
		run = model->taken[i] ? 0 : run + 1;
		if (run == length)
			return i + 1 - length;
	}
	return NOWHERE;
}

static uint64_t expected_place(const struct model *model, struct dm_range area, uint64_t length)
{
	DM_FOR_PIECES(channel, area, CHANNEL_BLOCKS) {
		if (lowest(model, channel, length) != NOWHERE)
			return lowest(model, channel, length);
	}
	return lowest(model, area, length);
}

static void take(struct model *model, struct slot *slot)
{
	uint64_t length = 1 + random_below(&model->seed,
					   random_below(&model->seed, 4) ? 10 : 2 * CHANNEL_BLOCKS);
	uint64_t channel = random_below(&model->seed, 2 * CHANNELS);
	uint64_t expected, longest, address = 0;
	int result;

	slot->area = channel > CHANNELS
			     ? dm_span(0, CHANNELS * CHANNEL_BLOCKS)
			     : (struct dm_range){ channel * CHANNEL_BLOCKS, CHANNEL_BLOCKS };
	longest = dm_free_list_longest(model->addresses, area_of(slot->area)) / BLOCK;
	EXPECT(!longest || lowest(model, slot->area, longest) != NOWHERE);
	EXPECT(lowest(model, slot->area, longest + 1) == NOWHERE);

	expected = expected_place(model, slot->area, length);
	result = dm_free_list_take(model->addresses, area_of(slot->area), length * BLOCK, &address);
	EXPECT(result == (expected == NOWHERE ? -ENOSPC : 0));
	model->refusals += result != 0;
	if (result)
		return;
	slot->run = (struct dm_range){ expected, length };
	EXPECT(address == in_bytes(slot->run).offset);
	mark(model, slot->run, true);
	model->crossings += expected % CHANNEL_BLOCKS + length > CHANNEL_BLOCKS;
}

static void extend(struct model *model, struct slot *slot)
{
	struct dm_range more = { dm_end(slot->run), 1 + random_below(&model->seed, 8) };
	bool fits =
		dm_end(more) <= dm_end(slot->area) && lowest(model, more, more.length) != NOWHERE;
	int result = dm_free_list_take_at(model->addresses, area_of(slot->area), in_bytes(more));

	EXPECT(result == (fits ? 0 : -ENOSPC));
	if (!fits)
		return;
	mark(model, more, true);
	slot->run.length += more.length;
	model->extensions++;
}

static void shorten(struct model *model, struct slot *slot, uint64_t length)
{
	struct dm_range tail = dm_span(slot->run.offset + length, dm_end(slot->run));

	EXPECT(!dm_free_list_give(model->addresses, in_bytes(tail)));
	mark(model, tail, false);
	slot->run.length = length;
}

static void step(struct model *model)
{
	struct slot *slot = &model->slots[random_below(&model->seed, SLOTS)];
	uint64_t choice = random_below(&model->seed, 5);

	if (!slot->run.length)
		take(model, slot);
	else if (choice == 0)
		extend(model, slot);
	else
		shorten(model, slot,
			choice == 1 ? random_below(&model->seed, slot->run.length) : 0);
}

START_TEST(every_run_is_the_first_fit_and_everything_comes_back)
{
	struct dm_free_list addresses = { .lock = PTHREAD_MUTEX_INITIALIZER };
	struct model model = { .addresses = &addresses, .seed = (uint64_t)_i };

	DM_FOR_PIECES(channel, dm_span(0, BLOCKS), CHANNEL_BLOCKS)
		EXPECT(!dm_free_list_give(model.addresses, in_bytes(channel)));
	for (int i = 0; i < STEPS; i++)
		step(&model);
	EXPECT(model.refusals && model.crossings && model.extensions);
	for (size_t i = 0; i < SLOTS; i++)
		shorten(&model, &model.slots[i], 0);
	ck_assert_uint_eq(dm_free_list_longest(model.addresses, area_of(dm_span(0, BLOCKS))),
			  BLOCKS * BLOCK);
	dm_free_list_clear(&addresses);
}
END_TEST

int main(void)
{
	Suite *suite = suite_create("addresses");
	TCase *tests = tcase_create("model");
	SRunner *runner = srunner_create(suite);
	int failed;

	tcase_set_timeout(tests, 60);
	tcase_add_loop_test(tests, every_run_is_the_first_fit_and_everything_comes_back, 0, SEEDS);
	suite_add_tcase(suite, tests);
	srunner_run_all(runner, CK_ENV);
	failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
