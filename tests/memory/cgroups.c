/* Finding the memory limit, on copies of the kernel's files as various machines have them. */
#include <dm/cgroup.h>

#include <check.h>
#include <ftw.h>
#include <sys/stat.h>

#define V1 "36 27 0:32 / mem rw,relatime shared:9 - cgroup cgroup rw,cpu,memory\n"
#define V2 "46 36 0:42 / unified rw,relatime - cgroup2 cgroup2 rw,nsdelegate\n"
#define CPU "37 36 0:33 / cpu rw - cgroup cgroup rw,cpu\n"
#define NONE "9223372036854771712\n"

static const struct machine {
	const char *cgroup, *mountinfo;
	const char *files[3][2];
	uint64_t limit;
} machines[] = {
	{ "0::/a/b\n", V2, { { "unified/a/b/memory.max", "300\n" } }, 300 },
	{ "0::/a/b\n",
	  V2,
	  { { "unified/a/b/memory.max", "max\n" }, { "unified/a/memory.max", "200\n" } },
	  200 },
	{ "0::/a\n",
	  V2,
	  { { "unified/a/memory.max", "300\n" }, { "unified/a/memory.high", "250\n" } },
	  250 },
	{ "0::/a\n", V2, { { "unified/a/memory.max", "max\n" } }, DM_NO_LIMIT },
	/* A cgroup namespace. */
	{ "0::/\n", V2, { { "unified/memory.max", "100\n" } }, 100 },
	/* Both versions at once, in either order. */
	{ "0::/\n4:cpu,memory:/a\n1:cpu:/b\n",
	  CPU V2 V1,
	  { { "mem/a/memory.limit_in_bytes", "400\n" }, { "unified/memory.max", "1\n" } },
	  400 },
	{ "4:memory:/a\n0::/\n", V1 V2, { { "mem/a/memory.limit_in_bytes", NONE } }, DM_NO_LIMIT },
	/* A container with its own cgroup mounted, whose parent has the limit. */
	{ "4:memory:/pods/one\n",
	  "1 2 0:3 /pods/on mem rw - cgroup cgroup rw,memory\n"
	  "1 2 0:3 /pods/one my\\040mem rw - cgroup cgroup rw,memory\n",
	  { { "my mem/memory.limit_in_bytes", NONE },
	    { "my mem/memory.stat", "cache 1\nhierarchical_memory_limit 500\n" } },
	  500 },
	{ "4:memory:/a\n", CPU V2, { { "unified/a/memory.max", "1\n" } }, DM_NO_LIMIT },
	{ "junk\n0::/a", "\n - \n1 - cgroup2\n", { { 0 } }, DM_NO_LIMIT },
};

static void put(const char *path, const char *text)
{
	DM_AUTO_FREE char *parent = strdup(path);
	FILE *file;

	for (char *slash = parent; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		mkdir(parent, 0700);
	}
	file = fopen(path, "we");
	ck_assert(file && fputs(text, file) >= 0 && !fclose(file));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return remove(path);
}

START_TEST(the_lowest_limit_on_the_way_to_the_root_counts)
{
	const struct machine *machine = &machines[_i];
	char directory[] = "/tmp/devmemfs-cgroups.XXXXXX";
	struct dm_cgroup cgroup;
	uint64_t limit;

	ck_assert(mkdtemp(directory) && !chdir(directory));
	put("cgroup", machine->cgroup);
	put("mountinfo", machine->mountinfo);
	for (size_t i = 0; i < DM_COUNT(machine->files) && machine->files[i][0]; i++)
		put(machine->files[i][0], machine->files[i][1]);
	cgroup = dm_cgroup_find(".");
	limit = dm_cgroup_memory_limit(&cgroup);
	dm_cgroup_free(&cgroup);
	nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
	ck_assert_uint_eq(limit, machine->limit);
}

int main(void)
{
	Suite *suite = suite_create("cgroups");
	TCase *tests = tcase_create("cgroups");
	SRunner *runner = srunner_create(suite);
	int failures;

	tcase_add_loop_test(tests, the_lowest_limit_on_the_way_to_the_root_counts, 0,
			    DM_COUNT(machines));
	suite_add_tcase(suite, tests);
	srunner_run_all(runner, CK_ENV);
	failures = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failures != 0;
}
