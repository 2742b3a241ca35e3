/* transfers TYPE NODE: seeded transfers of any length and alignment, from read-only memory, are
 * compared with $BOARD/memory. Runs with the stand-in drivers preloaded. */
#include "../../../common/random.h"

#include <dm/backend.h>
#include <dm/io.h>

#include <check.h>
#include <fcntl.h>
#include <sys/mman.h>

#define SIZE (3 * DM_MIB)
#define ok(call) ck_assert_msg(!(call), "%s failed: %s", #call, error.text)

static struct dm_error error;
static const char *type, *node;

static const char *read_only_noise(uint64_t *seed)
{
	uint64_t *words =
		mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (size_t i = 0; i < SIZE / sizeof(*words); i++)
		words[i] = random_next(seed);
	ok(mprotect(words, SIZE, PROT_READ));
	return (const char *)words;
}

static void assert_card_holds(const char *expected)
{
	DM_AUTO_CLOSE int board = open(getenv("BOARD"), O_PATH);
	DM_AUTO_CLOSE int fd = openat(board, "memory", O_RDONLY);
	DM_AUTO_FREE char *got = malloc(SIZE);

	ok(dm_read_at(fd, dm_span(0, SIZE), got));
	ck_assert(!memcmp(got, expected, SIZE));
}

START_TEST(any_transfer_moves_exactly_its_bytes)
{
	struct dm_memory_config config = { .path = node,
					   .size = { .unit = DM_BYTES, .bytes = SIZE } };
	DM_AUTO_FREE char *model = calloc(1, SIZE);
	DM_AUTO_FREE char *got = malloc(SIZE);
	uint64_t seed = strtoull(getenv("SEED") ?: "1", NULL, 10);
	const char *noise = read_only_noise(&seed);
	struct dm_memory *memory;

	ok(dm_memory_open(dm_backend_find(type), &config, &memory, &error));
	for (int i = 0; i < 200; i++) {
		uint64_t length = i < 2 ? SIZE / 2 : 1 + random_next(&seed) % (i % 3 ? 70 : 20000);
		struct dm_range range = { random_next(&seed) % (SIZE - length), length };
		/* Some are aligned alike, so that only the pinning stands in their way. */
		uint64_t host = i % 8 < 2 ? range.offset : random_next(&seed) % (SIZE - length);

		if (i % 2) {
			ok(dm_memory_read_at(memory, range, got + host, &error));
			ck_assert(!memcmp(got + host, model + range.offset, length));
		} else {
			ok(dm_memory_write_at(memory, range, noise + host, &error));
			memcpy(model + range.offset, noise + host, length);
		}
	}
	dm_memory_close(memory);
	assert_card_holds(model);
}

int main(int argc, char **argv)
{
	Suite *suite = suite_create("transfers");
	TCase *tests = tcase_create("transfers");
	SRunner *runner = srunner_create(suite);
	int failures;

	type = argv[1];
	node = argv[2];
	tcase_set_timeout(tests, 120);
	tcase_add_test(tests, any_transfer_moves_exactly_its_bytes);
	suite_add_tcase(suite, tests);
	srunner_run_all(runner, CK_ENV);
	failures = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failures != 0;
}
