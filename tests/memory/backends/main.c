/* conformance [RIG...]: runs the suite on the named rigs, or on all that this machine has. */
#include "rig.h"

#include <sys/wait.h>

#define SECONDS_A_TEST 120

static void prepare_rig(void)
{
	const char *why = rig->prepare();

	ck_assert_msg(!why, "%s", why);
}

static TCase *new_tests(void)
{
	TCase *tests = tcase_create("conformance");

	tcase_set_timeout(tests, SECONDS_A_TEST);
	return tests;
}

static int run(const char *name, TCase *tests)
{
	Suite *suite = suite_create(name);
	SRunner *runner = srunner_create(suite);
	int failures;

	suite_add_tcase(suite, tests);
	srunner_run_all(runner, CK_ENV);
	failures = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failures;
}

/* Asks in a child, because drivers do not survive a fork. Says so in TAP, as bats does. */
static bool is_skipped(void)
{
	int status;

	fflush(stdout);
	if (!fork()) {
		const char *why = rig->prepare();

		if (why)
			dprintf(STDOUT_FILENO, "1..1\nok 1 conformance of %s # skip %s\n",
				rig->name, why);
		_exit(why != NULL);
	}
	wait(&status);
	return WIFEXITED(status) && WEXITSTATUS(status);
}

static int run_rig(void)
{
	TCase *tests = new_tests();

	tcase_add_checked_fixture(tests, prepare_rig, NULL);
	add_space_tests(tests);
	add_model_tests(tests);
	add_export_tests(tests);
	add_mlock_tests(tests);
	add_extent_tests(tests);
	add_transfer_tests(tests);
	add_node_tests(tests);
	add_cuda_tests(tests);
	add_opencl_tests(tests);
	add_alignment_tests(tests);
	return run(rig->name, tests);
}

static int run_common(void)
{
	TCase *tests = new_tests();

	add_free_list_tests(tests);
	add_discovery_tests(tests);
	add_header_tests(tests);
	add_stand_in_tests(tests);
	return run("common", tests);
}

static bool is_named(const char *name, char **names)
{
	while (*names && strcmp(*names, name) != 0)
		names++;
	return *names;
}

int main(int argc, char **argv)
{
	int failures = 0;
	int found = 0;

	if (argc == 1 || is_named("common", argv + 1)) {
		failures += run_common();
		found++;
	}
	for (rig = rigs; rig->name; rig++) {
		if (argc > 1 && !is_named(rig->name, argv + 1))
			continue;
		found++;
		/* A rig that was asked for must run. */
		failures += is_skipped() ? argc > 1 : run_rig();
	}
	if (found < argc - 1)
		fputs("conformance: no such rig\n", stderr);
	return failures || found < argc - 1;
}
