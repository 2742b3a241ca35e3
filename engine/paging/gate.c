#include <dm/gate.h>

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
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void dm_gate_init(struct dm_gate *gate)
{
	*gate = (struct dm_gate){ .lock = PTHREAD_MUTEX_INITIALIZER,
				  .opened = PTHREAD_COND_INITIALIZER,
				  .calm = PTHREAD_COND_INITIALIZER };
}

void dm_gate_begin_demand(struct dm_gate *gate)
{
	DM_LOCK(&gate->lock);
	gate->demands++;
	gate->demand_us = clock_us();
}

void dm_gate_end_demand(struct dm_gate *gate)
{
	DM_LOCK(&gate->lock);
	gate->demand_us = clock_us();
	if (!--gate->demands)
		pthread_cond_broadcast(&gate->calm);
}

static bool is_shut(const struct dm_gate *gate, uint64_t now_us)
{
	return gate->bulk >= gate->width && now_us - gate->demand_us < READERS_LINGER_US &&
	       now_us - gate->bulk_us < STALL_US;
}

uint64_t dm_gate_begin_bulk(struct dm_gate *gate)
{
	DM_LOCK(&gate->lock);
	if (!gate->bulk && (!gate->width || clock_us() - gate->bulk_us > FORGET_US)) {
		gate->bytes = 0;
		gate->width = 1;
	}
	while (is_shut(gate, clock_us()))
		dm_wait_ms(&gate->opened, &gate->lock, RECHECK_MS);
	gate->bulk++;
	gate->bulk_us = clock_us();
	if (gate->demands)
		dm_wait_ms(&gate->calm, &gate->lock, YIELD_MS);
	return clock_us();
}

static void learn(struct dm_gate *gate, uint64_t took_us, uint64_t bytes)
{
	bool alone = !gate->bulk && gate->width == 1;

	/* Only loads of about one size compare, and the largest matter most. */
	if (bytes < gate->bytes / 2)
		return;
	if (bytes > 2 * gate->bytes || took_us < gate->fastest_us ||
	    (alone && took_us > FLUKE * gate->fastest_us))
		gate->fastest_us = took_us;
	if (bytes > 2 * gate->bytes)
		gate->bytes = bytes;
	if (took_us <= gate->fastest_us + gate->fastest_us / 2)
		gate->width += gate->width < DM_LOADS_IN_FLIGHT;
	else
		gate->width -= gate->width > 1;
}

void dm_gate_end_bulk(struct dm_gate *gate, uint64_t began_us, uint64_t bytes)
{
	DM_LOCK(&gate->lock);
	gate->bulk--;
	gate->bulk_us = clock_us();
	learn(gate, gate->bulk_us - began_us, bytes);
	for (unsigned room = gate->bulk; room < gate->width; room++)
		pthread_cond_signal(&gate->opened);
}
