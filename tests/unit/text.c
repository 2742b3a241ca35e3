#include "unit.h"

static const struct {
	const char *text;
	uint64_t size;
} sizes[] = {
	{ "0", 0 },         { "4096", 4096 },
	{ "0x1000", 4096 }, { "010", 10 },
	{ "4k", 4096 },     { "4KB", 4096 },
	{ "4 kib", 4096 },  { "1.5G", 3 * DM_GIB / 2 },
	{ "7B", 7 },        { "9223372036854775807", DM_SIZE_MAX },
};

START_TEST(sizes_are_read_as_people_write_them)
{
	uint64_t size = 1;

	OK(dm_parse_size(sizes[_i].text, &size, &error));
	ck_assert_uint_eq(size, sizes[_i].size);
}

static const char *const bad_sizes[] = { "",      "-1",
					 "+1",    "1e3",
					 "inf",   "nan",
					 "1.5",   "4x",
					 "4KiBs", "0x",
					 "0x-1",  "1,5G",
					 "50%",   "9223372036854775808",
					 "8192P", "0xffffffffffffffffff" };

START_TEST(a_bad_size_is_refused_and_quoted)
{
	uint64_t size;

	FAILS(EINVAL, dm_parse_size(bad_sizes[_i], &size, &error));
	ck_assert_ptr_nonnull(strstr(error.text, bad_sizes[_i]));
}

START_TEST(a_percentage_is_of_the_whole_and_at_most_all_of_it)
{
	struct dm_amount amount;

	OK(dm_parse_amount("12.5%", &amount, &error));
	ck_assert_uint_eq(dm_amount_of(amount, 8 * DM_GIB), DM_GIB);
	FAILS(EINVAL, dm_parse_amount("101%", &amount, &error));
}

START_TEST(words_follow_the_shells_quoting)
{
	char line[] = " a\\ b\t'c \"d' \"e\\\"\\f\" g#h '' # i";
	const char *const expected[] = { "a b", "c \"d", "e\"\\f", "g#h", "" };
	char *cursor = line;
	char *word;

	for (size_t i = 0; i < DM_COUNT(expected); i++) {
		OK(dm_next_word(&cursor, &word, &error));
		ck_assert_str_eq(word, expected[i]);
	}
	OK(dm_next_word(&cursor, &word, &error));
	ck_assert_ptr_null(word);
}

static char *printed(const char *text)
{
	char *result;
	size_t size;
	FILE *out = open_memstream(&result, &size);

	dm_print_text(out, text);
	OK(dm_close_text(out, &result));
	return result;
}

START_TEST(good_utf8_is_printed_and_the_rest_is_escaped)
{
	DM_AUTO_FREE char *text = printed("é€😀 \n\x1b\xff\xc0\x80\xed\xa0\x80\xe2\x80\xa8\xe2\x82");

	ck_assert_str_eq(text,
			 "é€😀 \\x0a\\x1b\\xff\\xc0\\x80\\xed\\xa0\\x80\\xe2\\x80\\xa8\\xe2\\x82");
}

START_TEST(any_bytes_print_as_one_line_that_prints_as_itself)
{
	uint64_t seed = 1;

	for (int i = 0; i < 5000; i++) {
		char text[12] = "";

		random_fill(&seed, text, sizeof(text) - 1);
		DM_AUTO_FREE char *once = printed(text);
		DM_AUTO_FREE char *twice = printed(once);

		EXPECT(!strpbrk(once, "\n\r\x1b") && !strcmp(once, twice));
	}
}

START_TEST(a_long_context_does_not_push_out_the_cause)
{
	dm_explain(&error, "the cause");
	FAILS(EIO, dm_error_prefix(&error, -EIO, "%5000s", "name"));
	ck_assert_ptr_nonnull(strstr(error.text, ": the cause"));
}

START_TEST(an_error_keeps_its_node_and_cause_until_a_new_one_replaces_it)
{
	const struct dm_error inner = { "it is held", 7, DM_CAUSE_HOLDERS };

	FAILS(EIO, dm_error_from(&error, -EIO, "since ", &inner));
	FAILS(EIO, dm_error_prefix(&error, -EIO, "first"));
	FAILS(EIO, dm_error_append(&error, -EIO, "; last"));
	ck_assert_str_eq(error.text, "first: since it is held; last");
	ck_assert(error.node == 7 && error.cause == DM_CAUSE_HOLDERS);
	error.text[0] = '\0';
	if (_i == 0)
		dm_explain(&error, "buffers/f is held by nobody");
	else
		(_i == 1 ? dm_error_prefix : dm_error_append)(&error, -EIO, "more");
	ck_assert(error.text[0] && !error.node && error.cause == DM_CAUSE_OTHER);
}

TCase *text_tests(void)
{
	TCase *tests = tcase_create("text");

	tcase_add_loop_test(tests, sizes_are_read_as_people_write_them, 0, DM_COUNT(sizes));
	tcase_add_loop_test(tests, a_bad_size_is_refused_and_quoted, 0, DM_COUNT(bad_sizes));
	tcase_add_test(tests, a_percentage_is_of_the_whole_and_at_most_all_of_it);
	tcase_add_test(tests, words_follow_the_shells_quoting);
	tcase_add_test(tests, good_utf8_is_printed_and_the_rest_is_escaped);
	tcase_add_test(tests, any_bytes_print_as_one_line_that_prints_as_itself);
	tcase_add_test(tests, a_long_context_does_not_push_out_the_cause);
	tcase_add_loop_test(tests, an_error_keeps_its_node_and_cause_until_a_new_one_replaces_it, 0,
			    3);
	return tests;
}
