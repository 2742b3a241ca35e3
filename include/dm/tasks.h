/* Threads on demand, and the staging memory that they share. */
#pragma once

#include <dm/error.h>

/* Starts a joinable thread that takes no signals. */
int dm_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Calls `run` on another thread, at once: a task never queues behind another. */
int dm_task_start(void (*run)(void *), void *argument);

/* Waits until every task has returned and their threads are gone. */
void dm_tasks_drain(void);

struct dm_loop {
	uint64_t count;
	unsigned width;  /* the most items under way at once */
	bool keep_going; /* after a failure, unless it is -EINTR or -ECANCELED */
	int (*run)(uint64_t index, void *context, struct dm_error *error);
	void *context;
};

/* Runs the items, starting them in order, on this thread and on as many helpers as are free.
 * Returns the first failure. Loops may nest. */
int dm_parallel(struct dm_loop loop, struct dm_error *error);

#define DM_STAGING_SIZE DM_MIB
/* If no buffer comes back for this long, their store has stalled, which must not stop everyone. */
#define DM_STAGING_STALL_MS 250

/* Borrows an aligned buffer, waiting if all are out; NULL without memory. Whoever has one waits
 * for nothing but I/O. That of a tier may take another, which is never waited for. */
void *dm_staging_take(void);
void dm_staging_return(void *pointer_to_buffer);
#define DM_AUTO_STAGING DM_CLEANUP(dm_staging_return)

/* A thread that calls `tick` every `period_ms` for as long as it returns true, and then sleeps
 * until it is woken. */
struct dm_ticker {
	bool (*tick)(struct dm_ticker *ticker);
	unsigned period_ms;
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool started, woken;
	atomic_bool stopping;
};

void dm_ticker_init(struct dm_ticker *ticker, unsigned period_ms, bool (*tick)(struct dm_ticker *));
int dm_ticker_start(struct dm_ticker *ticker, const char *name);
void dm_ticker_wake(struct dm_ticker *ticker);
void dm_ticker_stop(struct dm_ticker *ticker);
