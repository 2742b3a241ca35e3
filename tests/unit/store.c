/* A store file in a temporary directory, under its checksums, with no device or tree. */
#include "unit.h"

#include <dm/checksums.h>
#include <dm/io.h>

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>

#define SIZE (3 * DM_BLOCK)
/* Longer than a tick of the clock that the kernel takes a file's times from. */
#define TICK_MS 12

/* What a tree would keep of the one file. The directory's owner is `store`. */
static struct {
	const char *route;
	struct stat shown;
	bool has_writers;
	unsigned conflicts;
} node;

static struct dm_store_stats stats;
static struct dm_store *store;
static struct dm_store_file *file;
static struct dm_checksums checksums;
static struct dm_source *const source = &checksums.source;
static char data[2 * SIZE];

static int route(struct dm_node *owner, unsigned which, char **found)
{
	const char *text = owner == (void *)store ? "." : node.route;

	if (which || !text)
		return -ENOENT;
	*found = strdup(text);
	return 0;
}

static char *path(struct dm_node *owner)
{
	return strdup("buffers/f");
}

static struct dm_store_handle get_parent(struct dm_node *owner)
{
	struct dm_store_handle top = { .store = store, .owner = (void *)store };

	store->ops->get(&top);
	return top;
}

static bool matches(struct dm_node *owner, const struct stat *status)
{
	return owner == (void *)store || status->st_ino == node.shown.st_ino;
}

static uint32_t get_attributes(struct dm_node *owner, struct dm_attributes *attributes)
{
	*attributes = (struct dm_attributes){ .uid = node.shown.st_uid,
					      .gid = node.shown.st_gid,
					      .times[1] = node.shown.st_mtim };
	return 0;
}

static void synced(struct dm_node *owner, uint32_t changes)
{
}

static void show(struct dm_node *owner, const struct stat *status, bool touched)
{
	node.shown.st_mode = status->st_mode;
	node.shown.st_nlink = status->st_nlink;
}

static void notify(struct dm_node *owner, enum dm_store_event event)
{
	if (event == DM_STORE_WILL_CHANGE)
		dm_checksums_prepare(&checksums);
	if (event == DM_STORE_AMBIGUOUS && !node.has_writers)
		dm_store_file_degrade(file, DM_DETACHED);
}

static void report_conflict(struct dm_node *owner, struct dm_error *note)
{
	ck_assert_ptr_nonnull(strstr(note->text, "f.conflict-"));
	node.conflicts++;
}

static int open_store(void)
{
	static const struct dm_store_upcalls upcalls = { route,   path,           get_parent,
							 matches, get_attributes, synced,
							 show,    notify,         report_conflict };
	const struct dm_store_config config = { .path = in_store("."),
						.mountpoint = "/nowhere",
						.upcalls = &upcalls,
						.stats = &stats };

	return dm_posix_store_open(&config, &store, &error);
}

static void open_f(void)
{
	OK(dm_sys(stat(in_store("f"), &node.shown)));
	file = store->ops->new_file(store, &node.shown);
	file->owner = (void *)&node;
	dm_checksums_init(&checksums, file);
	OK(store->ops->open_file(file, true));
	dm_sleep_ms(TICK_MS);
}

static void start(void)
{
	make_scratch();
	memset(&node, 0, sizeof(node));
	node.route = "./f";
	random_fill(&(uint64_t){ 1 }, data, sizeof(data));
	put_in_store("f", data, SIZE);
	OK(open_store());
	open_f();
}

static void stop(void)
{
	dm_checksums_free(&checksums);
	store->ops->free_file(checksums.file);
	store->ops->close(store);
	remove_scratch();
}

static struct dm_range block_range(uint64_t block)
{
	return (struct dm_range){ block * DM_BLOCK, DM_BLOCK };
}

/* Fails the test if the read succeeds with other bytes than `data` has there. */
static int read_block(uint64_t block)
{
	static char found[DM_BLOCK];
	int result = DM_SOURCE_CALL(source, read, block_range(block), found, &error);

	ck_assert(result || !memcmp(found, data + block * DM_BLOCK, DM_BLOCK));
	return result;
}

static int write_block(uint64_t block)
{
	return DM_SOURCE_CALL(source, write, block_range(block), data + block * DM_BLOCK, &error);
}

static void write_and_seal(void)
{
	OK(DM_SOURCE_CALL(source, write, dm_span(0, SIZE), data, &error));
	OK(DM_SOURCE_CALL(source, sync, dm_span(0, SIZE), &error));
	source->ops->seal(source);
	ck_assert(!DM_SOURCE_CALL(source, is_unsealed));
	dm_sleep_ms(TICK_MS);
}

static bool is_found_again(void)
{
	DM_AUTO_STORE_HANDLE struct dm_store_handle top = get_parent(NULL);
	struct stat status;
	bool same = false;

	store->ops->lookup(&top, "f", file->owner, file, &status, &same);
	return same;
}

static const char *record_path(void)
{
	char name[64];

	snprintf(name, sizeof(name), ".devmemfs/v1/%02x/%" PRIu64,
		 (unsigned)(node.shown.st_ino & 0xff), (uint64_t)node.shown.st_ino);
	return in_store(name);
}

/* Changes from outside. */

static void write_outside(struct dm_range range, const void *bytes)
{
	DM_AUTO_CLOSE int fd = open(in_store("f"), O_WRONLY | O_CLOEXEC);

	OK(dm_write_at(fd, range, bytes));
}

static void do_nothing(void)
{
}

static void change_mode(void)
{
	OK(dm_sys(chmod(in_store("f"), 0640)));
}

static void make_set_id(void)
{
	OK(dm_sys(chmod(in_store("f"), 04755)));
}

static void rewrite(void)
{
	write_outside(dm_span(0, 1), "");
}

static void rewrite_and_hide(void)
{
	const struct timespec times[] = { node.shown.st_atim, node.shown.st_mtim };

	rewrite();
	OK(dm_sys(utimensat(AT_FDCWD, in_store("f"), times, 0)));
}

static void append(void)
{
	write_outside(block_range(SIZE / DM_BLOCK), data + SIZE);
}

static void remove_outside(void)
{
	OK(dm_sys(unlink(in_store("f"))));
}

static void replace(void)
{
	remove_outside();
	put_in_store("f", "new", 3);
}

static const struct {
	void (*change)(void);
	enum dm_coherence state;
} changes[] = {
	{ do_nothing, DM_CURRENT },         { change_mode, DM_TOUCHED },
	{ rewrite_and_hide, DM_AMBIGUOUS }, { remove_outside, DM_DETACHED },
	{ replace, DM_DETACHED },           { rewrite, DM_REWRITTEN },
	{ append, DM_REWRITTEN },           { make_set_id, DM_REWRITTEN },
};

START_TEST(each_change_from_outside_leads_to_its_state)
{
	bool stale = changes[_i].state >= DM_DETACHED;

	changes[_i].change();
	ck_assert_int_eq(DM_SOURCE_CALL(source, revalidate), stale ? -ESTALE : 0);
	ck_assert_int_eq(file->coherence, changes[_i].state);
	ck_assert_int_eq(source->stale, stale);
	ck_assert_int_eq(write_block(1), stale ? -ESTALE : 0);
	ck_assert_int_eq(file->coherence, changes[_i].state);
}

START_TEST(our_own_changes_leave_a_file_current_with_its_owners_mtime)
{
	struct dm_store_handle inode = { store, file->owner, file, .purpose = DM_TO_CHANGE };
	struct dm_attributes change = DM_NO_ATTRIBUTES;
	struct stat status;

	change.has_mode = true;
	change.mode = 0600;
	store->ops->get(&inode);
	OK(store->ops->set_attributes(&inode, &change));
	dm_store_put(&inode);
	node.shown.st_mtim = (struct timespec){ 1000, 1 };
	OK(write_block(4));
	ck_assert_uint_eq(source->size, 5 * DM_BLOCK);
	OK(DM_SOURCE_CALL(source, resize, 100, &error));
	ck_assert(is_found_again());
	ck_assert_int_eq(file->coherence, DM_CURRENT);
	ck_assert_uint_eq(node.shown.st_mode & ALLPERMS, 0600);
	OK(dm_sys(stat(in_store("f"), &status)));
	ck_assert(dm_same_time(status.st_mtim, node.shown.st_mtim));
}

START_TEST(a_lookup_gives_up_an_ambiguous_file_once_nobody_writes_it)
{
	rewrite_and_hide();
	node.has_writers = true;
	ck_assert(is_found_again());
	node.has_writers = false;
	ck_assert(!is_found_again());
	ck_assert(source->stale);
}

START_TEST(a_file_touched_from_outside_is_never_sealed)
{
	change_mode();
	write_and_seal();
	ck_assert_uint_eq(node.shown.st_mode & ALLPERMS, 0640);
	FAILS(ENOENT, dm_sys(access(record_path(), F_OK)));
}

START_TEST(coarse_recent_times_are_racy_until_our_next_change)
{
	struct stat coarse = node.shown;
	struct dm_store_file *other;

	coarse.st_mtim.tv_nsec = coarse.st_ctim.tv_nsec = 0;
	other = store->ops->new_file(store, &coarse);
	ck_assert_int_eq(other->coherence, DM_RACY);
	ck_assert(!store->ops->is_recordable(other));
	store->ops->free_file(other);
	dm_store_file_degrade(file, DM_RACY);
	OK(write_block(0));
	ck_assert_int_eq(file->coherence, DM_CURRENT);
}

START_TEST(a_record_carries_the_inode_and_goes_before_the_data_changes)
{
	DM_AUTO_CLOSE int fd = -1;
	struct stat status;
	uint64_t found[6];

	write_and_seal();
	OK(dm_sys(stat(in_store("f"), &status)));
	const uint64_t expected[] = { status.st_ino,
				      SIZE,
				      (uint64_t)status.st_mtime,
				      (uint64_t)status.st_mtim.tv_nsec,
				      (uint64_t)status.st_ctime,
				      (uint64_t)status.st_ctim.tv_nsec };

	fd = open(record_path(), O_RDONLY | O_CLOEXEC);
	OK(dm_read_at(fd, (struct dm_range){ 16, sizeof(found) }, found));
	for (size_t i = 0; i < DM_COUNT(found); i++)
		ck_assert_uint_eq(le64toh(found[i]), expected[i]);
	dm_checksums_free(&checksums);
	store->ops->free_file(checksums.file);
	open_f();
	ck_assert(!source->ops->differs(source, 1, data + DM_BLOCK, DM_BLOCK));
	OK(write_block(0));
	FAILS(ENOENT, dm_sys(access(record_path(), F_OK)));
}

START_TEST(a_replaced_file_is_read_until_it_is_idle)
{
	replace();
	ck_assert(!is_found_again());
	OK(read_block(0));
	store->ops->idle(file, true, false);
	store->ops->close_idle(file);
	FAILS(ESTALE, read_block(1));
}

START_TEST(a_new_user_keeps_the_descriptors_that_were_about_to_close)
{
	store->ops->idle(file, false, false);
	OK(store->ops->open_file(file, false));
	replace();
	store->ops->close_idle(file);
	OK(read_block(0));
}

START_TEST(a_rewritten_file_serves_only_blocks_that_are_provably_unchanged)
{
	OK(read_block(0));
	OK(read_block(1));
	rewrite();
	OK(read_block(1));
	FAILS(ESTALE, read_block(0));
	FAILS(ESTALE, read_block(2));
}

START_TEST(an_append_from_outside_is_read_on_into)
{
	DM_AUTO_GROWTH struct dm_growth growth = { 0 };

	OK(read_block(0));
	append();
	OK(read_block(2));
	ck_assert(dm_checksums_may_have_grown(&checksums));
	OK(dm_checksums_examine_growth(&checksums, &growth));
	dm_checksums_grow(&checksums, &growth);
	ck_assert_uint_eq(source->size, SIZE + DM_BLOCK);
	OK(read_block(3));
}

START_TEST(a_longer_rewrite_is_not_an_append)
{
	DM_AUTO_GROWTH struct dm_growth growth = { 0 };

	OK(read_block(0));
	rewrite();
	append();
	FAILS(ESTALE, read_block(1));
	FAILS(ESTALE, dm_checksums_examine_growth(&checksums, &growth));
	ck_assert(!dm_checksums_may_have_grown(&checksums));
}

START_TEST(changes_to_a_stale_file_go_to_one_new_conflict_file)
{
	put_in_store("f.conflict-1", "old", 3);
	replace();
	FAILS(ESTALE, write_block(1));
	for (uint64_t block = 1; block < 3; block++)
		OK(DM_SOURCE_CALL(source, write_conflict, block_range(block),
				  data + block * DM_BLOCK, SIZE, &error));
	OK(DM_SOURCE_CALL(source, sync, dm_span(0, SIZE), &error));
	memset(data, 0, DM_BLOCK);
	ck_assert(store_has("f.conflict-2", data, SIZE));
	ck_assert(store_has("f.conflict-1", "old", 3));
	ck_assert(store_has("f", "new", 3));
	ck_assert_uint_eq(node.conflicts, 1);
}

START_TEST(a_file_that_we_remove_stays_current_and_loses_its_record)
{
	struct dm_store_handle inode = { store, file->owner, file, .purpose = DM_TO_UNLINK };
	DM_AUTO_STORE_HANDLE struct dm_store_handle top = get_parent(NULL);

	write_and_seal();
	store->ops->get(&inode);
	OK(store->ops->remove(&top, "f", S_IFREG));
	node.route = NULL;
	inode.unlinked = true;
	dm_store_put(&inode);
	ck_assert_uint_eq(node.shown.st_nlink, 0);
	FAILS(ENOENT, dm_sys(access(record_path(), F_OK)));
	OK(write_block(3));
	OK(read_block(3));
	ck_assert_int_eq(file->coherence, DM_CURRENT);
}

TCase *store_tests(void)
{
	TCase *tests = tcase_create("store");

	tcase_add_checked_fixture(tests, start, stop);
	tcase_add_loop_test(tests, each_change_from_outside_leads_to_its_state, 0,
			    DM_COUNT(changes));
	tcase_add_test(tests, our_own_changes_leave_a_file_current_with_its_owners_mtime);
	tcase_add_test(tests, a_lookup_gives_up_an_ambiguous_file_once_nobody_writes_it);
	tcase_add_test(tests, a_file_touched_from_outside_is_never_sealed);
	tcase_add_test(tests, coarse_recent_times_are_racy_until_our_next_change);
	tcase_add_test(tests, a_record_carries_the_inode_and_goes_before_the_data_changes);
	tcase_add_test(tests, a_replaced_file_is_read_until_it_is_idle);
	tcase_add_test(tests, a_new_user_keeps_the_descriptors_that_were_about_to_close);
	tcase_add_test(tests, a_rewritten_file_serves_only_blocks_that_are_provably_unchanged);
	tcase_add_test(tests, an_append_from_outside_is_read_on_into);
	tcase_add_test(tests, a_longer_rewrite_is_not_an_append);
	tcase_add_test(tests, changes_to_a_stale_file_go_to_one_new_conflict_file);
	tcase_add_test(tests, a_file_that_we_remove_stays_current_and_loses_its_record);
	return tests;
}
