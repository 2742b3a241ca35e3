/* Keeps a command's loads from filling the store's queue while readers are waiting for it.
 *
 * While readers are about, no more bulk loads start than the store can serve without their taking
 * much longer than the fastest did. That is one or two on a disk, and more on a store whose
 * time goes in distance. */
#pragma once

#include <dm/base.h>

#define DM_LOADS_IN_FLIGHT 16

struct dm_load_throttle {
	pthread_mutex_t lock;
	pthread_cond_t opened;
	pthread_cond_t calm;    /* no load on demand is under way */
	unsigned demands, bulk; /* loads under way */
	unsigned width;         /* the most bulk loads beside readers */
	uint64_t demand_us;     /* when a load on demand last began or ended */
	uint64_t bulk_us;       /* the same for a bulk load */
	uint64_t fastest_us;    /* of the bulk loads since the last pause */
	uint64_t bytes;         /* about how large those were */
};

void dm_throttle_init(struct dm_load_throttle *throttle);

/* Around a load that a reader waits for, or soon will. Neither waits. */
void dm_throttle_begin_demand(struct dm_load_throttle *throttle);
void dm_throttle_end_demand(struct dm_load_throttle *throttle);

/* Around a bulk load. Beginning waits for its turn, but never for a store that has stalled, and
 * returns the time. */
uint64_t dm_throttle_begin_bulk(struct dm_load_throttle *throttle);
void dm_throttle_end_bulk(struct dm_load_throttle *throttle, uint64_t began_us, uint64_t bytes);
