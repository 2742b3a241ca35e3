/* A debug build stops at each kind of mistake. `make check-lock-order` runs these. */
#include "unit.h"

#include <signal.h>

#ifdef DM_DEBUG

static pthread_mutex_t node = PTHREAD_MUTEX_INITIALIZER, list = PTHREAD_MUTEX_INITIALIZER;
static struct dm_lease name, inode;

static void prepare(void)
{
	DM_RANK_MUTEX(&node, DM_LOCK_NODE);
	ck_assert_ptr_nonnull(freopen("/dev/null", "w", stderr));
}

START_TEST(locks_in_order_and_io_under_leases_pass)
{
	DM_LEASE(&name, DM_LOCK_NAME);
	DM_LEASE(&inode, DM_LOCK_INODE);
	dm_assert_may_wait();
	DM_LOCK(&node);
	DM_LOCK(&list);
	ck_assert_int_eq(pthread_mutex_trylock(&node), EBUSY);
}

START_TEST(the_order_starts_again_in_a_tier)
{
	DM_LEASE(&inode, DM_LOCK_INODE);
	DM_ENTER_TIER();
	DM_LEASE(&name, DM_LOCK_NAME);
	ck_assert_uint_ne(name.state, 0);
}

START_TEST(an_earlier_lease_after_a_tier_aborts)
{
	DM_LEASE(&inode, DM_LOCK_INODE);
	{
		DM_ENTER_TIER();
	}
	DM_LEASE(&name, DM_LOCK_NAME);
}

START_TEST(an_earlier_lease_aborts)
{
	DM_LEASE(&inode, DM_LOCK_INODE);
	DM_LEASE(&name, DM_LOCK_NAME);
}

START_TEST(a_node_under_an_unranked_mutex_aborts)
{
	DM_LOCK(&list);
	DM_LOCK(&node);
}

START_TEST(io_under_a_mutex_aborts)
{
	DM_LOCK(&list);
	dm_assert_may_wait();
}

#endif

TCase *lock_order_tests(void)
{
	TCase *tests = tcase_create("lock_order");

#ifdef DM_DEBUG
	tcase_add_checked_fixture(tests, prepare, NULL);
	tcase_add_test(tests, locks_in_order_and_io_under_leases_pass);
	tcase_add_test(tests, the_order_starts_again_in_a_tier);
	tcase_add_test_raise_signal(tests, an_earlier_lease_after_a_tier_aborts, SIGABRT);
	tcase_add_test_raise_signal(tests, an_earlier_lease_aborts, SIGABRT);
	tcase_add_test_raise_signal(tests, a_node_under_an_unranked_mutex_aborts, SIGABRT);
	tcase_add_test_raise_signal(tests, io_under_a_mutex_aborts, SIGABRT);
#endif
	return tests;
}
