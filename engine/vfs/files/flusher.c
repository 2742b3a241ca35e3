#include <dm/device.h>
#include <dm/file.h>

#define PERIOD_MS 250
#define FILES_AT_ONCE 8
/* Files that only wait cost a tick this many questions at most, so a pass may take many ticks. */
#define MOST_WAITING 8192

struct round {
	struct dm_flusher *flusher;
	struct dm_nodes due;
	bool hurry;
};

/* Takes over the caller's reference to the node. */
static void enlist(struct dm_flusher *flusher, struct dm_file *file)
{
	DM_LOCK(&flusher->lock);
	file->next_watched = flusher->watched;
	flusher->watched = file;
}

void dm_flusher_watch(struct dm_file *file)
{
	struct dm_flusher *flusher = &dm_file_device(file)->flusher;

	if (file->watched)
		return;
	file->watched = true;
	dm_node_get(file->node);
	enlist(flusher, file);
	dm_ticker_wake(&flusher->ticker);
}

static enum dm_due ask(struct dm_file *file, uint64_t now, bool hurry)
{
	enum dm_due due;

	DM_LOCK(&file->node->lock);
	due = file->state == DM_FILE_GONE ? DM_DUE_NEVER
					  : file->ops->background_due(file, now, hurry);
	file->watched = due != DM_DUE_NEVER;
	return due;
}

static int run_background(uint64_t index, void *context, struct dm_error *error)
{
	struct round *round = context;
	struct dm_node *node = round->due.items[index];
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	int result = dm_job_check(&round->flusher->job, error);

	if (result || !file)
		return result;
	result = file->ops->run_background(file, round->hurry, &round->flusher->job, error);
	if (result && result != -ECANCELED)
		dm_report_node(node, geteuid(), "write-back", result, error);
	return result;
}

static bool tick(struct dm_ticker *ticker)
{
	struct dm_flusher *flusher = DM_CONTAINER(ticker, struct dm_flusher, ticker);
	struct dm_device *device = DM_CONTAINER(flusher, struct dm_device, flusher);
	struct round round = { .flusher = flusher,
			       .hurry = atomic_exchange(&device->cache.hurry, false) };
	uint64_t now = dm_clock_ms();
	unsigned waiting = 0;

	pthread_mutex_lock(&flusher->lock);
	flusher->unasked = flusher->unasked ?: DM_TAKE(flusher->watched);
	pthread_mutex_unlock(&flusher->lock);
	for (struct dm_file *file; waiting < MOST_WAITING && (file = flusher->unasked);) {
		enum dm_due due;

		flusher->unasked = file->next_watched;
		due = ask(file, now, round.hurry);
		if (due == DM_DUE_NEVER) {
			dm_node_put(file->node);
			continue;
		}
		/* Without memory for the list, its turn comes in a later round. */
		if (due == DM_DUE_NOW)
			dm_nodes_add(&round.due, file->node);
		else
			waiting++;
		enlist(flusher, file);
	}
	dm_parallel(
		(struct dm_loop){ round.due.count, FILES_AT_ONCE, true, run_background, &round },
		NULL);
	dm_nodes_free(&round.due);
	DM_LOCK(&flusher->lock);
	return flusher->unasked || flusher->watched;
}

void dm_flusher_init(struct dm_flusher *flusher)
{
	pthread_mutex_init(&flusher->lock, NULL);
	dm_ticker_init(&flusher->ticker, PERIOD_MS, tick);
}

void dm_flusher_stop(struct dm_flusher *flusher)
{
	flusher->job.cancelled = true;
	dm_ticker_stop(&flusher->ticker);
}
