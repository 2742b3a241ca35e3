#include "unit.h"

#include <dm/sums.h>

#define INODE 0x1234

static const struct dm_stamp stamp = { .size = 3 * DM_BLOCK,
				       .mtime = { 100, 1 },
				       .ctime = { 200, 2 } };

/* Version 1 of the record, as stores have it: `stamp`, with sums 7 and 9 for blocks 0 and 2. */
static const char stored_record[] =
	"444d53554d530001b57e162c9bfe7b0434120000000000000000030000000000"
	"64000000000000000100000000000000c8000000000000000200000000000000"
	"0000000000000000000000000000000007000000000000000200000000000000"
	"0900000000000000";

static struct dm_sums load(const struct dm_stamp *wanted)
{
	struct dm_sums sums = { 0 };

	dm_sums_load(&sums, device->store, INODE, wanted);
	return sums;
}

static size_t decode(uint8_t *record)
{
	size_t size = strlen(stored_record) / 2;

	for (size_t i = 0; i < size; i++)
		record[i] = (uint8_t)strtoul(
			(char[]){ stored_record[2 * i], stored_record[2 * i + 1], 0 }, NULL, 16);
	return size;
}

START_TEST(the_stored_format_is_read_and_written_unchanged)
{
	uint8_t record[256];
	size_t size = decode(record);
	DM_AUTO_FREE void *again = NULL;
	struct dm_sums sums;
	size_t size_again;

	start_device(DM_MIB, true);
	OK(dm_sums_seal(device->store, INODE, record, size));
	ck_assert(store_has(".devmemfs/v1/34/4660", record, size));
	sums = load(&stamp);
	ck_assert_uint_eq(dm_sums_get(&sums, 0), 7);
	ck_assert_uint_eq(dm_sums_get(&sums, 1), DM_SUM_ZEROS);
	ck_assert_uint_eq(dm_sums_get(&sums, 2), 9);
	again = dm_sums_encode(&sums, INODE, &stamp, &size_again);
	ck_assert_uint_eq(size_again, size);
	ck_assert_mem_eq(again, record, size);
	dm_radix_clear(&sums.table);
}

START_TEST(a_damaged_or_cut_record_is_dropped_whole)
{
	uint8_t record[256];
	size_t size = decode(record);

	start_device(DM_MIB, true);
	for (size_t i = 0; i < size; i++) {
		OK(dm_sums_seal(device->store, INODE, record, i));
		EXPECT(!load(&stamp).lasting);
		record[i] ^= 4;
		OK(dm_sums_seal(device->store, INODE, record, size));
		EXPECT(!load(&stamp).lasting);
		record[i] ^= 4;
	}
}

START_TEST(a_record_with_another_stamp_is_dropped)
{
	struct dm_stamp others[] = { stamp, stamp, stamp };
	uint8_t record[256];

	others[0].size--;
	others[1].mtime.tv_nsec++;
	others[2].ctime.tv_sec++;
	start_device(DM_MIB, true);
	OK(dm_sums_seal(device->store, INODE, record, decode(record)));
	for (size_t i = 0; i < DM_COUNT(others); i++) {
		struct dm_sums sums = load(&others[i]);

		ck_assert_uint_eq(dm_sums_get(&sums, 0), DM_SUM_UNKNOWN);
	}
}

START_TEST(zeros_at_the_end_of_a_block_do_not_change_its_sum)
{
	static char block[DM_BLOCK] = "text";

	ck_assert_uint_eq(dm_sum_of(block, sizeof(block)), dm_sum_of(block, 4));
	ck_assert_uint_eq(dm_sum_of(block + 4, 1000), DM_SUM_ZEROS);
	block[sizeof(block) - 1] = 1;
	ck_assert_uint_ne(dm_sum_of(block, sizeof(block)), dm_sum_of(block, 4));
}

TCase *sum_tests(void)
{
	TCase *tests = tcase_create("sums");

	tcase_add_checked_fixture(tests, make_scratch, remove_scratch);
	tcase_add_test(tests, the_stored_format_is_read_and_written_unchanged);
	tcase_add_test(tests, a_damaged_or_cut_record_is_dropped_whole);
	tcase_add_test(tests, a_record_with_another_stamp_is_dropped);
	tcase_add_test(tests, zeros_at_the_end_of_a_block_do_not_change_its_sum);
	return tests;
}
