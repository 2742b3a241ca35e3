/* Where the tensors of a safetensors file land. MODEL_SEED varies the files. */
#include "../../../engine/memory/sparse/space.h"
#include "rig.h"

#include <dm/safetensors.h>

#include <endian.h>
#include <inttypes.h>

#define MOST_TENSORS 40

struct checkpoint {
	char *bytes;
	uint64_t size, data;
	struct dm_range tensors[MOST_TENSORS];
	unsigned count;
};

static uint64_t state;

static void seed(unsigned number)
{
	state = strtoull(getenv("MODEL_SEED") ?: "0", NULL, 0) * 1000 + number;
}

static uint64_t below(uint64_t limit)
{
	return random_below(&state, limit);
}

/* Scalars and odd sizes among the weights, and text that looks like offsets but is none. */
static void print_header(struct checkpoint *file, uint64_t padding, FILE *out)
{
	const char *gap = below(2) ? "" : " \n";

	fprintf(out,
		"{\"__metadata__\":{\"data_offsets\":\"[1,99999999]\",\"note\":\"%*s"
		"\\\"}],\\\"data_offsets\\\":[3,99999999]\\\\\"}",
		(int)padding, "");
	for (uint64_t i = 0, at = 0; i < file->count; at = dm_end(file->tensors[i++])) {
		uint64_t lengths[] = { 0, 4, 8, 1 + below(999), 16 * below(999), K * below(999) };

		file->tensors[i] = RANGE(at, lengths[below(DM_COUNT(lengths))]);
		fprintf(out,
			",\"é%" PRIu64 "\":{\"dtype\":\"U8\",\"shape\":[5,99999999],\"data_"
			"offsets\"%s:%s[%s%" PRIu64 "%s,%s%" PRIu64 "]}",
			i, gap, gap, gap, at, gap, gap, dm_end(file->tensors[i]));
	}
	fprintf(out, "}%*s", (int)below(8), "");
}

static struct checkpoint any_checkpoint(uint64_t padding)
{
	struct checkpoint file = { .count = 1 + below(MOST_TENSORS) };
	DM_AUTO_FREE char *header = NULL;
	size_t length;
	FILE *out = open_memstream(&header, &length);
	uint64_t stored;

	print_header(&file, padding, out);
	fclose(out);
	stored = htole64(length);
	file.data = sizeof(stored) + length;
	file.size = file.data + dm_end(file.tensors[file.count - 1]);
	file.bytes = malloc(file.size);
	make_noise(file.bytes, RANGE(0, file.size), 1 + below(1000));
	memcpy(mempcpy(file.bytes, &stored, sizeof(stored)), header, length);
	return file;
}

static uint64_t aligned_bytes(const struct checkpoint *file, uint64_t address, unsigned alignment)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < file->count; i++)
		if ((address + file->data + file->tensors[i].offset) % alignment == 0)
			bytes += file->tensors[i].length;
	return bytes;
}

static void assert_no_better_address(const struct checkpoint *file, uint64_t address)
{
	for (uint64_t other = 0; other < 256; other++) {
		ck_assert_uint_le(aligned_bytes(file, other, 16),
				  aligned_bytes(file, address, 16) + DM_NEGLIGIBLE_GAIN);
		if (other % 16 == address % 16)
			ck_assert_uint_le(aligned_bytes(file, other, 256),
					  aligned_bytes(file, address, 256) + DM_NEGLIGIBLE_GAIN);
	}
}

static void write_pieces(struct dm_space *space, const struct checkpoint *file,
			 struct dm_range range, uint64_t step)
{
	range = dm_clip(range, file->size);
	DM_FOR_PIECES(piece, range, step)
		ok(dm_space_write(space, piece, file->bytes + piece.offset, &error));
}

enum arrival {
	PREVIEWED, /* from a store, in any order */
	FALLOCATED,
	HEADER_AT_ONCE,
	/* The rest may have to move. */
	LENGTH_FIRST,
	IN_PIECES,
	HEADER_LAST,
	OVER_ANOTHER,
	ARRIVALS
};

static void arrive(struct dm_space *space, const struct checkpoint *file, enum arrival arrival)
{
	const uint64_t head = dm_round_up(file->data, 4 * K);

	if (arrival == PREVIEWED)
		dm_space_preview(space, file->bytes, file->data);
	if (arrival == FALLOCATED)
		ok(dm_space_populate(space, RANGE(0, file->size), &error));
	if (arrival == LENGTH_FIRST)
		write_pieces(space, file, RANGE(0, sizeof(uint64_t)), M);
	if (arrival == OVER_ANOTHER) {
		struct checkpoint other = any_checkpoint(0);

		write_pieces(space, &other, DM_WHOLE, M);
		ok(dm_space_resize(space, dm_min(other.size, file->size), &error));
		free(other.bytes);
	}
	if (arrival == FALLOCATED || arrival == HEADER_AT_ONCE)
		write_pieces(space, file, RANGE(0, head), head);
	if (arrival == PREVIEWED || arrival == HEADER_LAST)
		write_pieces(space, file, dm_span(head, DM_SIZE_MAX), M);
	write_pieces(space, file, RANGE(0, head), head > 64 * K ? 64 * K : 100);
	write_pieces(space, file, dm_span(head, DM_SIZE_MAX), M);
}

START_TEST(no_address_aligns_more_of_a_checkpoint_however_it_arrives)
{
	seed((unsigned)_i);
	open_memory(128 * M, below(2) ? 2 * M : 0);
	for (unsigned round = 0; round < 6; round++) {
		struct checkpoint file = any_checkpoint(round ? 0 : 600 * K);
		struct dm_space *space = new_space();
		struct import import;

		arrive(space, &file, _i);
		import = import_space(space);
		assert_no_better_address(&file, import.device + import.start);
		assert_import(&import, file.bytes, file.size);
		import_close(&import);
		dm_space_destroy(space);
		free(file.bytes);
	}
	close_memory();
}

START_TEST(a_header_that_is_seen_first_saves_moving_the_data)
{
	seed(100 + (unsigned)_i);
	open_memory(128 * M, 0);
	for (unsigned round = 0; round < 4; round++) {
		struct checkpoint file = any_checkpoint(0);
		struct dm_space *space = new_space();

		arrive(space, &file, _i);
		assert_no_better_address(&file, dm_sparse_from(space)->shift);
		dm_space_destroy(space);
		free(file.bytes);
	}
	close_memory();
}

/* Token ids, of which the first could be a header's length and the second its brace. */
START_TEST(numbers_that_only_begin_like_a_checkpoint_stay_aligned)
{
	const uint64_t tokens[100] = { htole64(101), htole64('{'), htole64(7) };
	struct dm_space *space;
	struct import import;

	open_memory(16 * M, 0);
	space = new_space();
	ok(dm_space_write(space, RANGE(0, sizeof(tokens)), tokens, &error));
	import = import_space(space);
	ck_assert_uint_eq(import.start, 0);
	assert_import(&import, (const char *)tokens, sizeof(tokens));
	import_close(&import);
	dm_space_destroy(space);
	close_memory();
}

static unsigned shift_of(const char *text, uint64_t length, uint64_t step)
{
	struct dm_safetensors_scan scan = { 0 };

	DM_FOR_PIECES(piece, RANGE(0, length), step) {
		DM_AUTO_FREE char *exact = malloc(piece.length);

		dm_safetensors_feed(&scan, memcpy(exact, text + piece.offset, piece.length),
				    piece.length);
	}
	return dm_safetensors_shift(&scan, RANGE(DM_SAFETENSORS_START, length));
}

START_TEST(a_damaged_header_gives_some_shift_and_the_same_in_any_pieces)
{
	static const char damage[] = "{}[]\",:\\-9999 \0\xff";

	seed(200);
	for (unsigned round = 0; round < 50; round++) {
		struct checkpoint file = any_checkpoint(0);
		char *text = file.bytes + DM_SAFETENSORS_START;
		uint64_t length = file.data - DM_SAFETENSORS_START;

		assert_no_better_address(&file, shift_of(text, length, 1));
		for (unsigned i = 0; i < 20; i++) {
			uint64_t at = below(length);

			memset(text + at, damage[below(sizeof(damage))],
			       dm_min(length - at, below(4) ? 1 : 30));
			ck_assert_uint_lt(shift_of(text, length, length), 256);
			ck_assert_uint_eq(shift_of(text, length, length),
					  shift_of(text, length, 1 + below(50)));
		}
		free(file.bytes);
	}
}

START_TEST(offsets_that_no_tensor_can_have_count_for_nothing)
{
	static const char *const offsets[] = { "[9,1]",      "[1,99999999999999999999]",
					       "[-1,999]",   "[1,999,9999]",
					       "[1.5,9999]", "[[1,999]]",
					       "[1,\"999\"]" };
	char text[256];

	snprintf(text, sizeof(text), "{\"a\":{\"data_offsets\":%-184s},\"b\":%-36s}", offsets[_i],
		 "{\"data_offsets\":[4,504]}");
	ck_assert_uint_eq(
		(DM_SAFETENSORS_START + strlen(text) + 4 + shift_of(text, strlen(text), K)) % 256,
		0);
}

void add_alignment_tests(TCase *tests)
{
	if (!(rig->traits & CUDA))
		return;
	tcase_add_loop_test(tests, no_address_aligns_more_of_a_checkpoint_however_it_arrives, 0,
			    ARRIVALS);
	tcase_add_test(tests, numbers_that_only_begin_like_a_checkpoint_stay_aligned);
	tcase_add_loop_test(tests, a_header_that_is_seen_first_saves_moving_the_data, 0,
			    LENGTH_FIRST);
}

void add_header_tests(TCase *tests)
{
	tcase_add_test(tests, a_damaged_header_gives_some_shift_and_the_same_in_any_pieces);
	tcase_add_loop_test(tests, offsets_that_no_tensor_can_have_count_for_nothing, 0, 7);
}
