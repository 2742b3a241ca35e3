#include "unit.h"

#define TIMEOUT_SECONDS 120

int main(void)
{
	TCase *const cases[] = { text_tests(),          container_tests(), task_tests(),
				 lock_order_tests(),    tensor_tests(),    sum_tests(),
				 store_tests(),         cache_tests(),     tree_tests(),
				 cached_buffer_tests(), reclaim_tests(),   fault_tests(),
				 model_tests() };
	Suite *suite = suite_create("engine");
	SRunner *runner = srunner_create(suite);
	int failed;

	for (size_t i = 0; i < DM_COUNT(cases); i++) {
		tcase_set_timeout(cases[i], TIMEOUT_SECONDS);
		suite_add_tcase(suite, cases[i]);
	}
	srunner_run_all(runner, CK_ENV);
	failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
