/* The cache on its own: sources in host memory, and no device, store or tree. */
#include "unit.h"

#include <dm/cached_file.h>

#define MOST (16 * PAGE)
#define STEPS 400

struct source {
	struct dm_source source;
	char bytes[MOST], durable[MOST];
	uint64_t read, written;
	int sync_result;
};

struct file {
	struct dm_cached_file cached;
	pthread_mutex_t lock;
	pthread_rwlock_t io_lock;
	struct dm_range reserved;
};

static struct source *bytes_of(struct dm_source *source)
{
	return DM_CONTAINER(source, struct source, source);
}

static int source_read(struct dm_source *source, struct dm_range range, void *data,
		       struct dm_error *e)
{
	memcpy(data, bytes_of(source)->bytes + range.offset, range.length);
	__atomic_add_fetch(&bytes_of(source)->read, range.length, __ATOMIC_RELAXED);
	return 0;
}

static int source_write(struct dm_source *source, struct dm_range range, const void *data,
			struct dm_error *e)
{
	memcpy(bytes_of(source)->bytes + range.offset, data, range.length);
	bytes_of(source)->written += range.length;
	source->size = dm_max(source->size, dm_end(range));
	return 0;
}

static int source_sync(struct dm_source *source, struct dm_range written, struct dm_error *e)
{
	if (!bytes_of(source)->sync_result)
		memcpy(bytes_of(source)->durable, bytes_of(source)->bytes, MOST);
	return bytes_of(source)->sync_result;
}

static int source_punch(struct dm_source *source, struct dm_range range, struct dm_error *e)
{
	memset(bytes_of(source)->bytes + range.offset, 0, dm_clip(range, MOST).length);
	return 0;
}

static int source_resize(struct dm_source *source, uint64_t size, struct dm_error *e)
{
	source->size = size;
	return source_punch(source, dm_span(size, MOST), e);
}

static int source_check_size(struct dm_source *source, uint64_t size, struct dm_error *e)
{
	return size > MOST ? -EFBIG : 0;
}

static bool source_differs(struct dm_source *source, uint64_t block, const void *data,
			   size_t length)
{
	return memcmp(bytes_of(source)->bytes + block * DM_BLOCK, data, length) != 0;
}

static const struct dm_source_ops source_ops = { .read = source_read,
						 .write = source_write,
						 .sync = source_sync,
						 .punch = source_punch,
						 .resize = source_resize,
						 .check_size = source_check_size,
						 .differs = source_differs };

static bool is_reserved(struct dm_cached_file *cached, struct dm_range range)
{
	return dm_overlap(DM_CONTAINER(cached, struct file, cached)->reserved, range).length;
}

static void ignore(struct dm_cached_file *cached)
{
}

static void ignore_touch(struct dm_cached_file *cached, const struct timespec *when)
{
}

static bool use(struct dm_cached_file *cached)
{
	return true;
}

static int name_error(struct dm_cached_file *cached, int result, struct dm_error *e)
{
	return result;
}

static const struct dm_cached_owner owner = { .is_reserved = is_reserved,
					      .update = ignore,
					      .modified = ignore,
					      .touched = ignore_touch,
					      .get = ignore,
					      .use = use,
					      .unuse = ignore,
					      .name_error = name_error };

static struct dm_unevictable nothing_fixed(struct dm_cache *cache)
{
	return (struct dm_unevictable){ 0 };
}

static bool no_mirror(struct dm_reclaim *reclaim)
{
	return false;
}

static struct dm_cache caches[1];
static struct source sources[2];
static struct file files[2];

static struct dm_cache *open_cache(struct dm_cache *cache, uint64_t pages)
{
	struct dm_memory_config config = { .name = "ram0",
					   .page_size = PAGE,
					   .size = { .unit = DM_BYTES, .bytes = pages * PAGE } };

	*cache = (struct dm_cache){ .page_size = PAGE,
				    .has_pages = true,
				    .unevictable = nothing_fixed,
				    .evict_mirror = no_mirror };
	OK(dm_memory_open(dm_backend_find("ram"), &config, &cache->memory, &error));
	OK(dm_cache_init(cache));
	return cache;
}

static struct dm_source *new_source(struct source *source, uint64_t size)
{
	uint64_t seed = size;

	*source = (struct source){ .source = { .ops = &source_ops, .size = size } };
	random_fill(&seed, source->bytes, size);
	return &source->source;
}

static struct dm_cached_file *open_cached(struct file *file, struct dm_cache *cache,
					  struct dm_source *source)
{
	*file = (struct file){ .cached = { .owner = &owner,
					   .cache = cache,
					   .source = source,
					   .id = (uintptr_t)file,
					   .lock = &file->lock,
					   .io_lock = &file->io_lock },
			       .lock = PTHREAD_MUTEX_INITIALIZER };
	dm_rwlock_init(&file->io_lock);
	dm_cached_init(&file->cached);
	return &file->cached;
}

static void close_all(void)
{
	for (size_t i = 0; i < DM_COUNT(files); i++)
		if (DM_TAKE(files[i].cached.owner))
			dm_cached_free(&files[i].cached);
	for (size_t i = 0; i < DM_COUNT(caches); i++) {
		if (!caches[i].memory)
			continue;
		dm_cache_free(&caches[i]);
		dm_memory_close(DM_TAKE(caches[i].memory));
	}
}

static struct dm_cached_file *one_file(uint64_t pages, uint64_t size)
{
	return open_cached(files, open_cache(caches, pages), new_source(sources, size));
}

static void expect_bytes(struct dm_cached_file *cached, struct dm_range range, const char *model)
{
	static char data[MOST];

	OK(dm_cached_read(cached, range, data, &error));
	EXPECT(!memcmp(data, model + range.offset, range.length));
}

START_TEST(a_second_read_does_not_reach_the_source)
{
	struct dm_cached_file *cached = one_file(4, 3 * PAGE);

	expect_bytes(cached, dm_span(0, 3 * PAGE), sources->bytes);
	expect_bytes(cached, dm_span(0, 3 * PAGE), sources->bytes);
	ck_assert_uint_eq(sources->read, 3 * PAGE);
}

START_TEST(a_commit_writes_only_the_dirty_block)
{
	struct dm_cached_file *cached = one_file(4, 3 * PAGE);

	OK(dm_cached_write(cached, dm_span(PAGE, PAGE + 3), "new", &error));
	ck_assert_uint_eq(caches->stats.dirty, DM_BLOCK);
	OK(dm_cached_commit(cached, DM_WHOLE, NULL, &error));
	ck_assert_uint_eq(sources->written, DM_BLOCK);
	ck_assert_mem_eq(sources->durable + PAGE, "new", 3);
}

START_TEST(a_block_stays_dirty_until_a_sync_succeeds)
{
	struct dm_cached_file *cached = one_file(4, PAGE);

	OK(dm_cached_write(cached, dm_span(0, 3), "new", &error));
	sources->sync_result = -EIO;
	FAILS(EIO, dm_cached_evict(cached, DM_WHOLE, NULL, &error));
	ck_assert_uint_eq(caches->stats.dirty, DM_BLOCK);
	sources->sync_result = 0;
	OK(dm_cached_evict(cached, DM_WHOLE, NULL, &error));
	ck_assert_uint_eq(sources->written, 2 * DM_BLOCK);
	ck_assert_uint_eq(cached->resident_pages, 0);
}

START_TEST(a_reserved_page_outlasts_a_scan_of_the_file)
{
	struct dm_cached_file *cached = one_file(4, MOST);

	files->reserved = dm_span(0, PAGE);
	expect_bytes(cached, dm_span(0, MOST), sources->bytes);
	expect_bytes(cached, dm_span(0, PAGE), sources->bytes);
	ck_assert_uint_eq(sources->read, MOST);
}

START_TEST(a_page_that_was_reused_outlasts_a_scan_of_another_file)
{
	struct dm_cached_file *hot = one_file(8, PAGE);
	struct dm_cached_file *cold = open_cached(&files[1], caches, new_source(&sources[1], MOST));

	for (int i = 0; i < 2; i++)
		expect_bytes(hot, dm_span(0, PAGE), sources->bytes);
	expect_bytes(cold, dm_span(0, MOST), sources[1].bytes);
	ck_assert_uint_eq(hot->resident_pages, 1);
}

START_TEST(with_no_room_reads_and_writes_go_through)
{
	struct dm_cached_file *cached = one_file(2, 4 * PAGE);

	files->reserved = dm_span(0, 2 * PAGE);
	OK(dm_cached_load(cached, files->reserved, NULL, &error));
	FAILS(ENOSPC, dm_cached_load(cached, dm_span(2 * PAGE, 3 * PAGE), NULL, &error));
	OK(dm_cached_write(cached, dm_span(3 * PAGE, 3 * PAGE + 3), "new", &error));
	ck_assert_mem_eq(sources->bytes + 3 * PAGE, "new", 3);
	expect_bytes(cached, dm_span(0, 4 * PAGE), sources->bytes);
}

static void hold(struct dm_cached_file *cached, bool held)
{
	DM_LOCK(cached->lock);
	dm_cached_reconsider(cached, DM_WHOLE,
			     (struct dm_holding){ .any = held, .writable = held });
}

START_TEST(a_scan_finds_what_a_holder_wrote)
{
	struct dm_cached_file *cached = one_file(4, 3 * PAGE);

	OK(dm_cached_load(cached, DM_WHOLE, NULL, &error));
	hold(cached, true);
	OK(dm_space_write(cached->space, dm_span(2 * PAGE, 2 * PAGE + 3), "new", &error));
	hold(cached, false);
	OK(dm_cached_commit(cached, DM_WHOLE, NULL, &error));
	ck_assert_uint_eq(sources->written, DM_BLOCK);
	ck_assert_mem_eq(sources->durable + 2 * PAGE, "new", 3);
}

static void random_step(struct dm_cached_file *cached, char *model, uint64_t *seed)
{
	uint64_t start = random_below(seed, MOST);
	struct dm_range range =
		dm_span(start, dm_min(start + 1 + random_below(seed, 3 * PAGE), MOST));

	switch (random_below(seed, 8)) {
	case 0:
		memset(model + start, 0, MOST - start);
		OK(dm_cached_resize(cached, start, &error));
		break;
	case 1:
		memset(model + start, 0, range.length);
		OK(dm_cached_punch(cached, range, &error));
		break;
	case 2:
		OK(dm_cached_evict(cached, range, NULL, &error));
		break;
	case 3:
	case 4:
		expect_bytes(cached, dm_clip(range, cached->size), model);
		break;
	default:
		random_fill(seed, model + start, range.length);
		OK(dm_cached_write(cached, range, model + start, &error));
	}
}

START_TEST(random_changes_all_reach_the_source)
{
	static char model[MOST];
	struct dm_cached_file *cached = one_file(6, 5 * PAGE + 77);
	uint64_t seed = (uint64_t)_i;

	memcpy(model, sources->bytes, MOST);
	for (int i = 0; i < STEPS; i++)
		random_step(cached, model, &seed);
	OK(dm_cached_commit(cached, DM_WHOLE, NULL, &error));
	ck_assert_uint_eq(sources->source.size, cached->size);
	ck_assert(!memcmp(sources->durable, model, MOST));
}

TCase *cache_tests(void)
{
	TCase *tests = tcase_create("cache");

	tcase_add_checked_fixture(tests, NULL, close_all);
	tcase_add_test(tests, a_second_read_does_not_reach_the_source);
	tcase_add_test(tests, a_commit_writes_only_the_dirty_block);
	tcase_add_test(tests, a_block_stays_dirty_until_a_sync_succeeds);
	tcase_add_test(tests, a_reserved_page_outlasts_a_scan_of_the_file);
	tcase_add_test(tests, a_page_that_was_reused_outlasts_a_scan_of_another_file);
	tcase_add_test(tests, with_no_room_reads_and_writes_go_through);
	tcase_add_test(tests, a_scan_finds_what_a_holder_wrote);
	tcase_add_loop_test(tests, random_changes_all_reach_the_source, 0, 8);
	return tests;
}
