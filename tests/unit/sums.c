/* The checksums' record, and their filter over a store in memory. */
#include "unit.h"

#include <dm/checksums.h>

#define BLOCKS 4

/* Inode 0x1234 of three blocks, with mtime 100 s and 1 ns, and ctime 200 s and 2 ns. */
static const struct dm_version version = {
	.opaque = { 0x34, 0x12, [10] = 3, [16] = 100, [24] = 1, [32] = 200, [40] = 2 },
	.size = 3 * DM_BLOCK
};

/* Version 1 of the record, as stores have it: `version`, with sums 7 and 9 for blocks 0 and 2. */
static const char stored_record[] =
	"444d53554d530001b57e162c9bfe7b0434120000000000000000030000000000"
	"64000000000000000100000000000000c8000000000000000200000000000000"
	"0000000000000000000000000000000007000000000000000200000000000000"
	"0900000000000000";

static size_t from_hex(uint8_t *record)
{
	size_t size = strlen(stored_record) / 2;

	for (size_t i = 0; i < size; i++)
		record[i] = (uint8_t)strtoul(
			(char[]){ stored_record[2 * i], stored_record[2 * i + 1], 0 }, NULL, 16);
	return size;
}

START_TEST(the_stored_format_is_read_and_written_unchanged)
{
	uint64_t record[32];
	size_t size = from_hex((uint8_t *)record);
	struct dm_sums sums = dm_sums_decode(record, size, &version);
	size_t size_again;
	DM_AUTO_FREE void *again = dm_sums_encode(&sums, &version, &size_again);

	ck_assert_uint_eq(dm_sums_get(&sums, 0), 7);
	ck_assert_uint_eq(dm_sums_get(&sums, 1), DM_SUM_ZEROS);
	ck_assert_uint_eq(dm_sums_get(&sums, 2), 9);
	ck_assert_uint_eq(size_again, size);
	ck_assert_mem_eq(again, record, size);
	dm_radix_clear(&sums.table);
}

START_TEST(a_damaged_or_cut_record_is_dropped_whole)
{
	uint64_t record[32];
	uint8_t *bytes = (uint8_t *)record;
	size_t size = from_hex(bytes);

	for (size_t i = 0; i < size; i++) {
		EXPECT(!dm_sums_decode(record, i, &version).recorded);
		bytes[i] ^= 4;
		EXPECT(!dm_sums_decode(record, size, &version).recorded);
		bytes[i] ^= 4;
	}
}

START_TEST(a_record_of_another_version_is_dropped)
{
	uint64_t record[32];
	size_t size = from_hex((uint8_t *)record);

	for (size_t i = 0; i < sizeof(version.opaque); i++) {
		struct dm_version other = version;
		struct dm_sums sums;

		other.opaque[i]++;
		sums = dm_sums_decode(record, size, &other);
		EXPECT(dm_sums_get(&sums, 0) == DM_SUM_UNKNOWN);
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

/* A store of one file, with only the operations that these tests need. */
static struct {
	struct dm_store_file file;
	char bytes[BLOCKS * DM_BLOCK];
	uint64_t record[32];
	size_t record_size;
	int read_failure, write_failure;
} medium;

static struct dm_store_stats stats;
static struct dm_checksums checksums;
static struct dm_source *const filter = &checksums.source;
static char data[BLOCKS * DM_BLOCK];

static int medium_read(struct dm_source *source, struct dm_range range, void *into,
		       struct dm_error *why)
{
	memcpy(into, medium.bytes + range.offset, range.length);
	return 0;
}

static int medium_read_uncached(struct dm_store_file *file, struct dm_range range, void *into,
				struct dm_error *why)
{
	return medium_read(&file->source, range, into, why);
}

static uint64_t medium_seek(struct dm_source *source, uint64_t offset, bool hole)
{
	return hole ? source->size : offset;
}

static int medium_revalidate(struct dm_source *source)
{
	return source->stale ? -ESTALE : 0;
}

static void medium_changed(uint64_t size)
{
	medium.record_size = 0;
	medium.file.generation++;
	medium.file.data_changes++;
	dm_store_file_set_size(&medium.file, size, size);
}

static int medium_write(struct dm_source *source, struct dm_range range, const void *from,
			struct dm_error *why)
{
	if (source->stale)
		return -ESTALE;
	memcpy(medium.bytes + range.offset, from, medium.write_failure ? 1 : range.length);
	medium_changed(dm_max(source->size, dm_end(range)));
	return medium.write_failure;
}

static int medium_resize(struct dm_source *source, uint64_t size, struct dm_error *why)
{
	memset(medium.bytes + size, 0, sizeof(medium.bytes) - size);
	medium_changed(size);
	return 0;
}

static bool medium_is_unsealed(struct dm_source *source)
{
	return false;
}

static bool medium_is_recordable(struct dm_store_file *file)
{
	return file->coherence == DM_CURRENT;
}

static bool medium_get_version(struct dm_store_file *file, struct dm_version *found)
{
	*found = (struct dm_version){ .opaque = { (uint8_t)file->generation },
				      .size = file->source.size,
				      .generation = file->generation };
	return medium_is_recordable(file);
}

static int medium_read_record(struct dm_store_file *file, void **record, size_t *size)
{
	if (medium.record_size && !medium.read_failure) {
		*size = medium.record_size;
		*record = memcpy(malloc(*size), medium.record, *size);
	}
	return medium.read_failure;
}

static int medium_write_record(struct dm_store_file *file, const void *record, size_t size)
{
	memcpy(medium.record, record, medium.record_size = size);
	return 0;
}

static void ignore(struct dm_node *owner, enum dm_store_event event)
{
}

static void start(void)
{
	static const struct dm_source_ops source_ops = { .read = medium_read,
							 .seek = medium_seek,
							 .revalidate = medium_revalidate,
							 .write = medium_write,
							 .resize = medium_resize,
							 .is_unsealed = medium_is_unsealed };
	static const struct dm_store_ops store_ops = { .read_uncached = medium_read_uncached,
						       .is_recordable = medium_is_recordable,
						       .get_version = medium_get_version,
						       .read_record = medium_read_record,
						       .write_record = medium_write_record };
	static const struct dm_store_upcalls upcalls = { .notify = ignore };
	static struct dm_store store = { .ops = &store_ops,
					 .config = { .upcalls = &upcalls, .stats = &stats } };

	memset(&medium, 0, sizeof(medium));
	stats.checksum_errors = 0;
	medium.file =
		(struct dm_store_file){ .source = { .ops = &source_ops, .size = sizeof(data) },
					.store = &store,
					.generation = 1 };
	random_fill(&(uint64_t){ 1 }, data, sizeof(data));
	memcpy(medium.bytes, data, sizeof(data));
	dm_checksums_init(&checksums, &medium.file);
}

static void stop(void)
{
	dm_checksums_free(&checksums);
	checksums.file->data_changes = 0;
}

static void seal_and_restart(void)
{
	filter->ops->seal(filter);
	ck_assert(!DM_SOURCE_CALL(filter, is_unsealed));
	stop();
	dm_checksums_init(&checksums, &medium.file);
}

static int read_block(uint64_t block)
{
	static char found[DM_BLOCK];

	return DM_SOURCE_CALL(filter, read, (struct dm_range){ block * DM_BLOCK, DM_BLOCK }, found,
			      &error);
}

static int write_block(uint64_t block)
{
	return DM_SOURCE_CALL(filter, write, (struct dm_range){ block * DM_BLOCK, DM_BLOCK }, data,
			      &error);
}

START_TEST(damage_to_a_sealed_block_gives_eio_until_it_is_written_again)
{
	OK(write_block(1));
	ck_assert(DM_SOURCE_CALL(filter, is_unsealed));
	seal_and_restart();
	medium.bytes[DM_BLOCK + 7] ^= 1;
	OK(read_block(0));
	FAILS(EIO, read_block(1));
	ck_assert_uint_eq(stats.checksum_errors, 1);
	ck_assert(!filter->stale);
	OK(write_block(1));
	OK(read_block(1));
}

START_TEST(sums_learnt_by_reading_are_checked_but_not_sealed)
{
	OK(read_block(2));
	ck_assert(!filter->ops->differs(filter, 2, data + 2 * DM_BLOCK, DM_BLOCK));
	ck_assert(filter->ops->differs(filter, 2, data, DM_BLOCK));
	medium.bytes[2 * DM_BLOCK] ^= 1;
	FAILS(EIO, read_block(2));
	seal_and_restart();
	ck_assert_uint_eq(medium.record_size, 0);
}

START_TEST(verifying_an_unchecked_file_seals_all_of_it)
{
	bool unchecked = false;

	OK(dm_checksums_begin_verify(&checksums, &unchecked, &error));
	ck_assert(unchecked);
	for (uint64_t offset = 0; offset < filter->size;)
		OK(dm_checksums_verify_next(&checksums, &offset, &error));
	dm_checksums_verified(&checksums);
	seal_and_restart();
	OK(dm_checksums_begin_verify(&checksums, &unchecked, &error));
	ck_assert(!unchecked);
	medium.bytes[sizeof(data) - 1] ^= 1;
	FAILS(EIO, dm_checksums_verify_next(&checksums, &(uint64_t){ 0 }, &error));
}

START_TEST(a_mismatch_in_a_file_that_is_not_current_is_a_rewrite)
{
	OK(read_block(0));
	dm_store_file_degrade(&medium.file, (enum dm_coherence)_i);
	medium.bytes[0] ^= 1;
	FAILS(ESTALE, read_block(0));
	ck_assert_int_eq(medium.file.coherence, DM_REWRITTEN);
	ck_assert(filter->stale);
	ck_assert_uint_eq(stats.checksum_errors, 0);
	FAILS(ESTALE, read_block(1));
}

START_TEST(a_write_that_fails_halfway_leaves_its_block_unknown)
{
	OK(read_block(1));
	medium.write_failure = -ENOSPC;
	FAILS(ENOSPC, write_block(1));
	OK(read_block(1));
}

START_TEST(a_write_that_is_refused_keeps_the_old_sum)
{
	OK(read_block(1));
	dm_store_file_degrade(&medium.file, DM_DETACHED);
	FAILS(ESTALE, write_block(1));
	ck_assert(!filter->ops->differs(filter, 1, data + DM_BLOCK, DM_BLOCK));
}

START_TEST(a_block_that_is_cut_stays_checked)
{
	OK(DM_SOURCE_CALL(filter, resize, DM_BLOCK + 100, &error));
	ck_assert_uint_eq(filter->size, DM_BLOCK + 100);
	OK(DM_SOURCE_CALL(filter, resize, sizeof(data), &error));
	seal_and_restart();
	OK(read_block(1));
	medium.bytes[DM_BLOCK] ^= 1;
	medium.bytes[3 * DM_BLOCK] = 1;
	FAILS(EIO, read_block(1));
	FAILS(EIO, read_block(3));
}

START_TEST(nothing_is_read_while_the_record_cannot_be)
{
	medium.read_failure = -EMFILE;
	FAILS(EMFILE, read_block(0));
	medium.read_failure = 0;
	OK(read_block(0));
}

TCase *sum_tests(void)
{
	TCase *tests = tcase_create("sums");

	tcase_add_checked_fixture(tests, start, stop);
	tcase_add_test(tests, the_stored_format_is_read_and_written_unchanged);
	tcase_add_test(tests, a_damaged_or_cut_record_is_dropped_whole);
	tcase_add_test(tests, a_record_of_another_version_is_dropped);
	tcase_add_test(tests, zeros_at_the_end_of_a_block_do_not_change_its_sum);
	tcase_add_test(tests, damage_to_a_sealed_block_gives_eio_until_it_is_written_again);
	tcase_add_test(tests, sums_learnt_by_reading_are_checked_but_not_sealed);
	tcase_add_test(tests, verifying_an_unchecked_file_seals_all_of_it);
	tcase_add_loop_test(tests, a_mismatch_in_a_file_that_is_not_current_is_a_rewrite, DM_RACY,
			    DM_REWRITTEN + 1);
	tcase_add_test(tests, a_write_that_fails_halfway_leaves_its_block_unknown);
	tcase_add_test(tests, a_write_that_is_refused_keeps_the_old_sum);
	tcase_add_test(tests, a_block_that_is_cut_stays_checked);
	tcase_add_test(tests, nothing_is_read_while_the_record_cannot_be);
	return tests;
}
