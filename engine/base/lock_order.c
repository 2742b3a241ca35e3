/* The checks of lock_order.h. Each thread lists the locks that it holds. */
#include <dm/base.h>

#ifdef DM_DEBUG

#include <execinfo.h>

#define MOST_HELD 32
#define UNRANKED_LAST 1000

static _Thread_local struct {
	const void *lock;
	unsigned rank;
} held[MOST_HELD];
static _Thread_local size_t count;
static _Thread_local size_t above; /* how many of them are of devices above the present tier */

static _Noreturn void violation(const char *what, unsigned rank)
{
	void *frames[32];

	fprintf(stderr, "devmemfs: lock order: %s under a lock of rank %u\n", what, rank);
	backtrace_symbols_fd(frames, backtrace(frames, DM_COUNT(frames)), STDERR_FILENO);
	abort();
}

static void add(const void *lock, unsigned rank)
{
	if (count == MOST_HELD)
		violation("too many locks", rank);
	held[count].lock = lock;
	held[count++].rank = rank ?: UNRANKED_LAST;
}

void dm_note_lock(const void *lock, enum dm_lock_rank rank, bool waits)
{
	for (size_t i = above; i < count && waits && rank; i++)
		if (held[i].rank >= rank)
			violation("an earlier lock is taken", held[i].rank);
	add(lock, rank);
}

void dm_note_unlock(const void *lock)
{
	for (size_t i = count; i--;) {
		if (held[i].lock == lock) {
			held[i] = held[--count];
			return;
		}
	}
	violation("a lock that is not held is released", 0);
}

void dm_assert_may_wait(void)
{
	for (size_t i = 0; i < count; i++)
		if (held[i].rank >= DM_LOCK_NODE)
			violation("I/O is done", held[i].rank);
}

size_t dm_note_tier_entry(void)
{
	size_t before = above;

	dm_assert_may_wait();
	above = count;
	return before;
}

void dm_note_tier_exit(const size_t *entry)
{
	above = *entry;
}

int dm_checked_mutex_lock(pthread_mutex_t *lock)
{
	dm_note_lock(lock, (enum dm_lock_rank)lock->__data.__spins, true);
	return (pthread_mutex_lock)(lock);
}

int dm_checked_mutex_unlock(pthread_mutex_t *lock)
{
	dm_note_unlock(lock);
	return (pthread_mutex_unlock)(lock);
}

/* A back end's own read-write locks have no rank, and are not listed. */
int dm_checked_rwlock(pthread_rwlock_t *lock, int (*take)(pthread_rwlock_t *lock))
{
	bool waits = take != pthread_rwlock_trywrlock;
	int result = waits ? 0 : take(lock);

	if (!result && lock->__data.__pad3)
		dm_note_lock(lock, lock->__data.__pad3, waits);
	return waits ? take(lock) : result;
}

int dm_checked_rwlock_unlock(pthread_rwlock_t *lock)
{
	if (lock->__data.__pad3)
		dm_note_unlock(lock);
	return (pthread_rwlock_unlock)(lock);
}

#endif
