#include <dm/throttle.h>

/* Readers count as about for this long after their last load. */
#define READERS_LINGER_US 100000
/* If no bulk load has begun or ended for this long, the ones under way are not waited for. */
#define STALL_US 100000
/* After such a pause, the store's speed is learnt anew. */
#define FORGET_US 1000000
/* Not for longer, or busy readers would starve a prefetch. */
#define YIELD_MS 2
#define RECHECK_MS 20
/* A load that runs alone and takes this many times the fastest shows that one to be a fluke, such
 * as a hole or a page that the host had cached. */
#define FLUKE 4

static uint64_t clock_us(void)
{
	return dm_clock_ns() / 1000;
}

void dm_throttle_init(struct dm_load_throttle *throttle)
{
	*throttle = (struct dm_load_throttle){ .lock = PTHREAD_MUTEX_INITIALIZER,
					       .opened = PTHREAD_COND_INITIALIZER,
					       .calm = PTHREAD_COND_INITIALIZER };
}

void dm_throttle_begin_demand(struct dm_load_throttle *throttle)
{
	DM_LOCK(&throttle->lock);
	throttle->demands++;
	throttle->demand_us = clock_us();
}

void dm_throttle_end_demand(struct dm_load_throttle *throttle)
{
	DM_LOCK(&throttle->lock);
	throttle->demand_us = clock_us();
	if (!--throttle->demands)
		pthread_cond_broadcast(&throttle->calm);
}

static bool must_wait(const struct dm_load_throttle *throttle, uint64_t now_us)
{
	return throttle->bulk >= throttle->width &&
	       now_us - throttle->demand_us < READERS_LINGER_US &&
	       now_us - throttle->bulk_us < STALL_US;
}

uint64_t dm_throttle_begin_bulk(struct dm_load_throttle *throttle)
{
	DM_LOCK(&throttle->lock);
	if (!throttle->bulk && (!throttle->width || clock_us() - throttle->bulk_us > FORGET_US)) {
		throttle->bytes = 0;
		throttle->width = 1;
	}
	while (must_wait(throttle, clock_us()))
		dm_wait_ms(&throttle->opened, &throttle->lock, RECHECK_MS);
	throttle->bulk++;
	throttle->bulk_us = clock_us();
	if (throttle->demands)
		dm_wait_ms(&throttle->calm, &throttle->lock, YIELD_MS);
	return clock_us();
}

static void learn(struct dm_load_throttle *throttle, uint64_t took_us, uint64_t bytes)
{
	bool alone = !throttle->bulk && throttle->width == 1;

	/* Only loads of about one size compare, and the largest matter most. */
	if (bytes < throttle->bytes / 2)
		return;
	if (bytes > 2 * throttle->bytes || took_us < throttle->fastest_us ||
	    (alone && took_us > FLUKE * throttle->fastest_us))
		throttle->fastest_us = took_us;
	if (bytes > 2 * throttle->bytes)
		throttle->bytes = bytes;
	if (took_us <= throttle->fastest_us + throttle->fastest_us / 2)
		throttle->width += throttle->width < DM_LOADS_IN_FLIGHT;
	else
		throttle->width -= throttle->width > 1;
}

void dm_throttle_end_bulk(struct dm_load_throttle *throttle, uint64_t began_us, uint64_t bytes)
{
	DM_LOCK(&throttle->lock);
	throttle->bulk--;
	throttle->bulk_us = clock_us();
	learn(throttle, throttle->bulk_us - began_us, bytes);
	for (unsigned room = throttle->bulk; room < throttle->width; room++)
		pthread_cond_signal(&throttle->opened);
}
