/* Several threads share a tiny device. Each changes a file of its own at random, and compares it
 * with an array; meanwhile each evicts the others' pages. */
#include "unit.h"

#define THREADS 4
#define STEPS 400
#define LARGEST (7 * PAGE)

struct player {
	char name[8];
	uint64_t seed;
	struct dm_file *file;
	uint64_t size;
	char bytes[LARGEST];
};

static struct dm_range random_range(struct player *player, uint64_t limit)
{
	static const uint64_t units[] = { 1, 4 * DM_KIB, PAGE / 2 };
	uint64_t unit = units[random_below(&player->seed, DM_COUNT(units))];
	uint64_t offset = dm_round_down(random_below(&player->seed, limit), unit);
	uint64_t length = dm_round_up(1 + random_below(&player->seed, 2 * PAGE), unit);

	return dm_clip((struct dm_range){ offset, length }, limit);
}

static void change(struct player *player)
{
	struct dm_range range = random_range(player, LARGEST);
	uint64_t choice = random_below(&player->seed, 6);

	if (choice == 0) {
		memset(player->bytes + range.offset, 0, LARGEST - range.offset);
		player->size = range.offset;
		OK(dm_file_resize(player->file, player->size, &error));
	} else if (choice == 1) {
		memset(player->bytes + range.offset, 0, range.length);
		OK(dm_file_punch(player->file, range, &error));
	} else {
		random_fill(&player->seed, player->bytes + range.offset, range.length);
		player->size = dm_max(player->size, dm_end(range));
		OK(dm_file_write(player->file, range, player->bytes + range.offset, &error));
	}
}

static void command(struct player *player)
{
	static dm_action *const actions[] = { dm_pin,    dm_unpin, dm_unpin, dm_prefetch,
					      dm_commit, dm_evict, dm_unmap };
	dm_action *action = actions[random_below(&player->seed, DM_COUNT(actions))];
	bool whole = !player->size || action == dm_unmap || random_below(&player->seed, 2);
	int result = run_on(action, player->file->node,
			    whole ? DM_WHOLE : random_range(player, player->size));

	if (result != -EDQUOT && result != -EBUSY && result != -ENOSPC)
		OK(result);
	if (!result && whole && action == dm_commit)
		EXPECT(store_has(player->name, player->bytes, player->size));
}

/* Whatever SEEK_DATA skips is zeros. */
static void check_holes(struct player *player)
{
	uint64_t data = player->size;
	uint64_t start = random_below(&player->seed, LARGEST);

	if (dm_file_seek(player->file, start, false, &data))
		data = player->size;
	for (uint64_t i = start; i < data; i++)
		EXPECT(!player->bytes[i]);
}

static int play(uint64_t index, void *context, struct dm_error *problem)
{
	struct player *player = (struct player *)context + index;
	struct dm_handle *handle = open_file(player->name);

	player->file = handle->file;
	for (int step = 0; step < STEPS; step++) {
		struct dm_residency residency = residency_of(player->file);

		EXPECT(residency.dirty <= residency.resident && residency.resident <= player->size);
		EXPECT(residency.pinned <= residency.resident);
		if (device->store && !random_below(&player->seed, 3))
			command(player);
		else
			change(player);
		check_holes(player);
		if (!random_below(&player->seed, 4))
			EXPECT(file_has(player->file, player->bytes, player->size));
	}
	dm_file_close(handle);
	return 0;
}

START_TEST(files_behave_like_arrays)
{
	static struct player players[THREADS];
	bool with_store = _i;

	start_device(with_store ? 8 * PAGE : THREADS * LARGEST, with_store);
	for (unsigned i = 0; i < THREADS; i++) {
		snprintf(players[i].name, sizeof(players[i].name), "f%u", i);
		players[i].seed = (unsigned)_i * THREADS + i;
	}
	OK(dm_parallel((struct dm_loop){ THREADS, THREADS, false, play, players }, &error));
	if (!with_store)
		return;
	restart_device();
	OK(run(dm_verify, device->buffers.root));
	/* Not even a note that some file was unchecked. */
	ck_assert_uint_eq(device->failures.count, 0);
	for (unsigned i = 0; i < THREADS; i++)
		ck_assert(store_has(players[i].name, players[i].bytes, players[i].size));
}

TCase *model_tests(void)
{
	TCase *tests = tcase_create("model");

	tcase_add_checked_fixture(tests, make_scratch, remove_scratch);
	tcase_add_loop_test(tests, files_behave_like_arrays, 0, 4);
	return tests;
}
