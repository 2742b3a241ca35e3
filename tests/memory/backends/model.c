/* Random calls on a few spaces, against plain arrays. MODEL_SEED and MODEL_OPERATIONS vary it. */
#include "rig.h"

#include <endian.h>

#define SPACES 3

static const struct shape {
	uint64_t capacity, page_size, largest;
} shapes[] = {
	{ 8 * M, 0, 5 * M }, /* often full */
	{ 8 * M, 64 * K, 5 * M },
	{ 256 * M, 0, 14 * M }, /* extents of several granules */
	{ 256 * M, 2 * M, 14 * M },
};

struct file {
	struct dm_space *space;
	char *bytes; /* zeros past `size` */
	uint64_t size;
};

static uint64_t state, largest;
static char *scratch;

static uint64_t below(uint64_t limit)
{
	return random_below(&state, limit);
}

/* Of any magnitude, and often on or next to a boundary. */
static uint64_t near_boundary(uint64_t value)
{
	static const uint64_t units[] = { 1, 1, 4 * K, 4 * K, 64 * K, 2 * M };

	value = dm_round_down(value, units[below(DM_COUNT(units))]);
	return below(4) || !value ? value : value + below(3) - 1;
}

static struct dm_range any_range(const struct file *file)
{
	uint64_t offset =
		dm_min(below(4) ? near_boundary(below(largest)) : file->size, largest - 1);
	uint64_t length = near_boundary(below(largest >> below(12)));

	return dm_clip(RANGE(offset, length ?: 1 + below(9000)), largest);
}

static void compare(const struct file *file, struct dm_range range)
{
	ok(dm_space_read(file->space, range, scratch, &error));
	assert_bytes(scratch, file->bytes + range.offset, range);
}

/* Returns whether the call succeeded. */
static bool unless_full(int result, uint64_t used_before)
{
	/* The kernel may keep a huge page of a request that it refuses. */
	uint64_t huge_page = memory->has_host_files ? 2 * M : 0;

	ck_assert_msg(!result || result == -ENOSPC, "%s", error.text);
	if (result)
		ck_assert_uint_le(used() - dm_min(used(), huge_page), used_before);
	return !result;
}

static void write_scratch(struct file *file, struct dm_range range)
{
	uint64_t before = used();

	if (!unless_full(dm_space_write(file->space, range, scratch, &error), before))
		return;
	memcpy(file->bytes + range.offset, scratch, range.length);
	file->size = dm_max(file->size, dm_end(range));
}

static void do_write(struct file *file)
{
	struct dm_range range = any_range(file);

	make_noise(scratch, range, 1 + below(1000));
	write_scratch(file, range);
}

/* As a safetensors file begins, which shifts the space now or at its next export. */
static void do_write_header(struct file *file)
{
	uint64_t length = 2 + below(1000), stored = htole64(length);

	memcpy(scratch, &stored, sizeof(stored));
	sprintf(scratch + sizeof(stored), "%-*s", (int)length, "{}");
	write_scratch(file, RANGE(0, sizeof(stored) + (below(3) ? length : 0)));
}

static void do_read(struct file *file)
{
	compare(file, any_range(file));
}

static void do_populate(struct file *file)
{
	struct dm_range range = any_range(file);
	uint64_t before = used();

	unless_full(dm_space_populate(file->space, range, &error), before);
}

static void do_release(struct file *file)
{
	struct dm_range range = any_range(file);

	ok(dm_space_release(file->space, range, &error));
	memset(file->bytes + range.offset, 0, range.length);
}

static void do_resize(struct file *file)
{
	uint64_t size = dm_min(near_boundary(below(largest >> below(3) * 2)), largest);

	ok(dm_space_resize(file->space, size, &error));
	memset(file->bytes + size, 0, dm_span(size, file->size).length);
	file->size = size;
}

static void do_rest(struct file *file)
{
	dm_space_settle(file->space);
	dm_space_idle(file->space);
}

static void do_seek(struct file *file)
{
	uint64_t hole = dm_space_seek(file->space, any_range(file).offset, true);
	struct dm_range gap =
		dm_span(hole, dm_min(dm_space_seek(file->space, hole, false), file->size));

	if (!gap.length)
		return;
	memset(scratch, 0, gap.length);
	assert_bytes(scratch, file->bytes + gap.offset, gap);
}

static void do_replace(struct file *file)
{
	compare(file, RANGE(0, file->size));
	dm_space_destroy(file->space);
	file->space = new_space();
	memset(file->bytes, 0, file->size);
	file->size = 0;
	if (below(2))
		do_populate(file);
	if (below(2))
		do_write_header(file);
}

static void do_attach(struct file *file)
{
	struct dm_range range = dm_clip(any_range(file), file->size);
	struct import import;

	if (!memory->exports ||
	    !unless_full(dm_space_populate(file->space, RANGE(0, file->size), &error),
			 UINT64_MAX) ||
	    !unless_full(try_import(file->space, &import), UINT64_MAX))
		return;
	assert_import(&import, file->bytes, file->size);
	make_noise(file->bytes + range.offset, range, 1 + below(1000));
	if (range.length)
		import_write(&import, range, file->bytes + range.offset);
	import_close(&import);
	dm_space_unexport(file->space, NULL);
}

static void (*const operations[])(struct file *file) = {
	do_write,    do_write,        do_write,   do_write,   do_write,   do_write,
	do_write,    do_write_header, do_read,    do_read,    do_read,    do_populate,
	do_populate, do_release,      do_release, do_release, do_release, do_resize,
	do_resize,   do_rest,         do_rest,    do_seek,    do_replace, do_attach,
};

static uint64_t setting(const char *name, uint64_t usual)
{
	return getenv(name) ? strtoull(getenv(name), NULL, 0) : usual;
}

START_TEST(random_calls_agree_with_plain_arrays)
{
	struct file files[SPACES];

	state = setting("MODEL_SEED", 0) * DM_COUNT(shapes) + (unsigned)_i;
	largest = shapes[_i].largest;
	scratch = malloc(largest);
	open_memory(shapes[_i].capacity, shapes[_i].page_size);
	for (size_t i = 0; i < SPACES; i++)
		files[i] = (struct file){ new_space(), calloc(1, largest), 0 };
	for (uint64_t left = setting("MODEL_OPERATIONS", 600); left; left--) {
		uint64_t allocated = 0;
		struct file *file = &files[below(SPACES)];

		operations[below(DM_COUNT(operations))](file);
		for (size_t i = 0; i < SPACES; i++)
			allocated += dm_space_allocated(files[i].space);
		ck_assert(allocated <= used() && used() <= memory->capacity);
	}
	for (size_t i = 0; i < SPACES; i++) {
		compare(&files[i], RANGE(0, largest));
		ok(dm_space_release(files[i].space, DM_WHOLE, &error));
		ck_assert_uint_eq(dm_space_allocated(files[i].space), 0);
		dm_space_destroy(files[i].space);
		free(files[i].bytes);
	}
	close_memory();
}

void add_model_tests(TCase *tests)
{
	tcase_add_loop_test(tests, random_calls_agree_with_plain_arrays, 0, DM_COUNT(shapes));
}
