/* Each test runs without a store, and with one. */
#include "unit.h"

#include <dm/path.h>

#include <malloc.h>

static struct dm_node *make(struct dm_node *directory, const char *name, mode_t type,
			    const char *target)
{
	const struct dm_create_args args = {
		.mode = type | 0755, .target = target, .uid = getuid(), .gid = getgid()
	};
	struct dm_node *node = NULL;

	OK(dm_tree_create((struct dm_name){ directory, name }, &args, &node, &error));
	return node;
}

static bool has_path(struct dm_node *node, const char *expected)
{
	DM_AUTO_FREE char *path = dm_node_path(node);

	return !strcmp(path, expected);
}

START_TEST(a_node_follows_renames_and_keeps_its_last_name)
{
	start_device(DM_MIB, _i);
	DM_AUTO_NODE struct dm_node *directory = make(device->buffers.root, "a", S_IFDIR, NULL);
	DM_AUTO_NODE struct dm_node *inner = make(directory, "f", S_IFREG, NULL);
	DM_AUTO_NODE struct dm_node *outer = make(device->buffers.root, "g", S_IFREG, NULL);
	struct dm_name inside = { directory, "f" };

	OK(dm_tree_rename(top_name("a"), top_name("b"), 0, &error));
	ck_assert(has_path(inner, "buffers/b/f"));
	OK(dm_tree_rename(inside, top_name("g"), RENAME_EXCHANGE, &error));
	ck_assert(has_path(inner, "buffers/g") && has_path(outer, "buffers/b/f"));
	FAILS(EEXIST, dm_tree_rename(inside, top_name("g"), RENAME_NOREPLACE, &error));
	FAILS(EINVAL, dm_tree_rename(top_name("b"), (struct dm_name){ directory, "c" }, 0, &error));
	FAILS(ENOTEMPTY, dm_tree_remove(top_name("b"), &error));
	OK(dm_tree_rename(inside, top_name("g"), 0, &error));
	ck_assert(!dm_node_is_named(inner) && has_path(inner, "buffers/g"));
}

START_TEST(memory_comes_back_with_the_last_name_and_the_last_open)
{
	struct dm_handle *handle;

	start_device(DM_MIB, _i);
	handle = open_file("f");
	OK(dm_file_write(handle->file, dm_span(0, 4), "data", &error));
	OK(dm_tree_link(top_name("g"), handle->file->node, &error));
	OK(dm_tree_remove(top_name("f"), &error));
	OK(dm_tree_remove(top_name("g"), &error));
	ck_assert(file_has(handle->file, "data", 4));
	ck_assert_uint_gt(dm_memory_used(device->memory), 0);
	dm_file_close(handle);
	ck_assert_uint_eq(dm_memory_used(device->memory), 0);
	ck_assert_uint_eq(device->cache.stats.dirty, 0);
}

START_TEST(a_selection_follows_links_in_the_tree_and_has_each_file_once)
{
	const char *const targets[] = {
		"../blob", "/nowhere/ram0/buffers/blob", ".", "loop", "gone", "/etc", "../../.."
	};
	const struct dm_caller root = { 0 };
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };

	start_device(DM_MIB, _i);
	DM_AUTO_NODE struct dm_node *snapshot =
		make(device->buffers.root, "snapshot", S_IFDIR, NULL);
	DM_AUTO_NODE struct dm_node *blob = make(device->buffers.root, "blob", S_IFREG, NULL);

	dm_node_put(make(device->buffers.root, "other", S_IFREG, NULL));
	dm_node_put(make(snapshot, "loop", S_IFLNK, "loop"));
	for (size_t i = 0; i < DM_COUNT(targets); i++)
		dm_node_put(make(snapshot, (char[]){ (char)('a' + i), 0 }, S_IFLNK, targets[i]));
	OK(dm_path_select(snapshot, &root, &nodes, NULL, &error));
	ck_assert_uint_eq(nodes.count, 2);
	ck_assert_ptr_eq(nodes.items[1], blob);
}

START_TEST(a_tree_may_be_deeper_than_a_path_is_long)
{
	char name[201] = "";
	DM_AUTO_NODE struct dm_node *directory = NULL;
	struct dm_node *levels[30];

	start_device(DM_MIB, _i);
	memset(name, 'n', sizeof(name) - 1);
	for (size_t i = 0; i < DM_COUNT(levels); i++)
		levels[i] = make(i ? levels[i - 1] : device->buffers.root, name, S_IFDIR, NULL);
	OK(dm_tree_lookup((struct dm_name){ levels[28], name }, &directory));
	ck_assert_ptr_eq(directory, levels[29]);
	for (size_t i = DM_COUNT(levels); i--; dm_node_put(levels[i]))
		OK(dm_tree_remove(
			(struct dm_name){ i ? levels[i - 1] : device->buffers.root, name },
			&error));
}

START_TEST(a_stored_file_that_is_only_looked_at_takes_little_memory)
{
	static struct dm_node *nodes[500];
	size_t before, each;
	struct stat status;
	char name[16];

	start_device(DM_MIB, true);
	before = mallinfo2().uordblks;
	for (size_t i = 0; i < DM_COUNT(nodes); i++) {
		snprintf(name, sizeof(name), "file-%zu", i);
		put_in_store(name, "x", 1);
		OK(dm_tree_lookup(top_name(name), &nodes[i]));
		dm_node_refresh(nodes[i]);
		dm_node_stat(nodes[i], &status);
		dm_node_get_xattr(nodes[i], DM_ACL_XATTR, NULL, 0);
		EXPECT(status.st_size == 1 && !residency_of(nodes[i]->file).resident);
	}
	OK(run(dm_commit, device->buffers.root));
	each = (mallinfo2().uordblks - before) / DM_COUNT(nodes);
	/* It varies around 1,100 with the architecture and the threads. A cache would add 536. */
	ck_assert_uint_le(each, 1300);
	for (size_t i = 0; i < DM_COUNT(nodes); i++)
		dm_node_put(nodes[i]);
}

TCase *tree_tests(void)
{
	TCase *tests = tcase_create("tree");

	tcase_add_checked_fixture(tests, make_scratch, remove_scratch);
	tcase_add_loop_test(tests, a_node_follows_renames_and_keeps_its_last_name, 0, 2);
	tcase_add_loop_test(tests, memory_comes_back_with_the_last_name_and_the_last_open, 0, 2);
	tcase_add_loop_test(tests, a_selection_follows_links_in_the_tree_and_has_each_file_once, 0,
			    2);
	tcase_add_loop_test(tests, a_tree_may_be_deeper_than_a_path_is_long, 0, 2);
	/* Under a sanitizer, glibc's allocator has nothing to count. */
	if (mallinfo2().uordblks)
		tcase_add_test(tests, a_stored_file_that_is_only_looked_at_takes_little_memory);
	return tests;
}
