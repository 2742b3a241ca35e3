#include <dm/tasks.h>

void dm_ticker_init(struct dm_ticker *ticker, unsigned period_ms, bool (*tick)(struct dm_ticker *))
{
	*ticker = (struct dm_ticker){ .tick = tick,
				      .period_ms = period_ms,
				      .lock = PTHREAD_MUTEX_INITIALIZER,
				      .changed = PTHREAD_COND_INITIALIZER };
}

static bool await_tick(struct dm_ticker *ticker, bool busy)
{
	DM_LOCK(&ticker->lock);
	while (!busy && !ticker->woken && !ticker->stopping)
		pthread_cond_wait(&ticker->changed, &ticker->lock);
	ticker->woken = true;
	while (!ticker->stopping && dm_wait_ms(&ticker->changed, &ticker->lock, ticker->period_ms))
		;
	ticker->woken = false;
	return !ticker->stopping;
}

static void *run(void *argument)
{
	struct dm_ticker *ticker = argument;

	for (bool busy = false; await_tick(ticker, busy);)
		busy = ticker->tick(ticker);
	return NULL;
}

int dm_ticker_start(struct dm_ticker *ticker, const char *name)
{
	int result = dm_thread_start(&ticker->thread, name, run, ticker);

	ticker->started = !result;
	return result;
}

void dm_ticker_wake(struct dm_ticker *ticker)
{
	DM_LOCK(&ticker->lock);
	if (!ticker->woken)
		pthread_cond_signal(&ticker->changed);
	ticker->woken = true;
}

void dm_ticker_stop(struct dm_ticker *ticker)
{
	if (!ticker->started)
		return;
	pthread_mutex_lock(&ticker->lock);
	ticker->stopping = true;
	pthread_cond_signal(&ticker->changed);
	pthread_mutex_unlock(&ticker->lock);
	pthread_join(ticker->thread, NULL);
	ticker->started = false;
}
