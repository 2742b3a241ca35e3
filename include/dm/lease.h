/* A lease: mutual exclusion across I/O. A mutex is never held that long, so anyone may take one; a
 * lease is taken only by those who would wait for the same I/O anyway. */
#pragma once

#include <dm/base.h>

/* All zeros is a free lease. */
struct dm_lease {
	atomic_uint state;
};

/* Holds `lease`, unless it is NULL, until the end of the enclosing block. */
#define DM_LEASE(lease, rank)                                                                      \
	DM_AUTO_LEASE struct dm_lease *DM_JOIN(leased, __LINE__) = dm_lease_take(lease, rank)
#define DM_AUTO_LEASE DM_CLEANUP(dm_lease_end)

struct dm_lease *dm_lease_take(struct dm_lease *lease, enum dm_lock_rank rank);
/* Returns NULL if someone has it. */
struct dm_lease *dm_lease_try(struct dm_lease *lease, enum dm_lock_rank rank);
void dm_lease_release(struct dm_lease *lease);

static inline void dm_lease_end(struct dm_lease **lease)
{
	if (*lease)
		dm_lease_release(*lease);
}
