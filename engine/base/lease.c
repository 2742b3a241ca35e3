/* A lease is one futex word, since every store file has some. */
#include <dm/lease.h>

#include <linux/futex.h>
#include <sys/syscall.h>

enum {
	FREE,
	TAKEN,
	AWAITED
};

struct dm_lease *dm_lease_take(struct dm_lease *lease, enum dm_lock_rank rank)
{
	unsigned expected = FREE;

	if (!lease)
		return NULL;
	dm_note_lock(lease, rank, true);
	if (!atomic_compare_exchange_strong(&lease->state, &expected, TAKEN))
		while (atomic_exchange(&lease->state, AWAITED) != FREE)
			syscall(SYS_futex, &lease->state, FUTEX_WAIT_PRIVATE, AWAITED, NULL);
	return lease;
}

struct dm_lease *dm_lease_try(struct dm_lease *lease, enum dm_lock_rank rank)
{
	if (!atomic_compare_exchange_strong(&lease->state, &(unsigned){ FREE }, TAKEN))
		return NULL;
	dm_note_lock(lease, rank, false);
	return lease;
}

void dm_lease_release(struct dm_lease *lease)
{
	dm_note_unlock(lease);
	if (atomic_exchange(&lease->state, FREE) == AWAITED)
		syscall(SYS_futex, &lease->state, FUTEX_WAKE_PRIVATE, 1);
}
