#include <dm/device.h>
#include <dm/file.h>

#define PERIOD_MS 250
#define FILES_AT_ONCE 8
/* Files that only wait cost a tick this many questions at most, so a pass may take many ticks. */
#define MOST_WAITING 8192

struct round {
	struct dm_keeper *keeper;
	struct dm_nodes due;
	bool hurry;
};

/* Takes over the caller's reference to the node. */
static void enlist(struct dm_keeper *keeper, struct dm_file *file)
{
	DM_LOCK(&keeper->lock);
	file->next_watched = keeper->watched;
	keeper->watched = file;
}

void dm_keeper_watch(struct dm_file *file)
{
	struct dm_keeper *keeper = &dm_file_device(file)->keeper;

	if (file->watched)
		return;
	file->watched = true;
	dm_node_get(file->node);
	enlist(keeper, file);
	dm_ticker_wake(&keeper->ticker);
}

static enum dm_due ask(struct dm_file *file, uint64_t now, bool hurry)
{
	enum dm_due due;

	DM_LOCK(&file->node->lock);
	due = file->state == DM_FILE_GONE ? DM_DUE_NEVER : file->ops->due(file, now, hurry);
	file->watched = due != DM_DUE_NEVER;
	return due;
}

static int tend(uint64_t index, void *context, struct dm_error *error)
{
	struct round *round = context;
	struct dm_node *node = round->due.items[index];
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	int result = dm_job_check(&round->keeper->job, error);

	if (result || !file)
		return result;
	result = file->ops->tend(file, round->hurry, &round->keeper->job, error);
	if (result && result != -ECANCELED)
		dm_report_node(node, geteuid(), "write-back", result, error);
	return result;
}

static bool tick(struct dm_ticker *ticker)
{
	struct dm_keeper *keeper = DM_CONTAINER(ticker, struct dm_keeper, ticker);
	struct round round = { .keeper = keeper, .hurry = atomic_exchange(&keeper->hurry, false) };
	uint64_t now = dm_clock_ms();
	unsigned waiting = 0;

	pthread_mutex_lock(&keeper->lock);
	keeper->unasked = keeper->unasked ?: DM_TAKE(keeper->watched);
	pthread_mutex_unlock(&keeper->lock);
	for (struct dm_file *file; waiting < MOST_WAITING && (file = keeper->unasked);) {
		enum dm_due due;

		keeper->unasked = file->next_watched;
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
		enlist(keeper, file);
	}
	dm_parallel((struct dm_loop){ round.due.count, FILES_AT_ONCE, true, tend, &round }, NULL);
	dm_nodes_free(&round.due);
	DM_LOCK(&keeper->lock);
	return keeper->unasked || keeper->watched;
}

void dm_keeper_init(struct dm_keeper *keeper)
{
	pthread_mutex_init(&keeper->lock, NULL);
	dm_ticker_init(&keeper->ticker, PERIOD_MS, tick);
}

void dm_keeper_stop(struct dm_keeper *keeper)
{
	keeper->job.cancelled = true;
	dm_ticker_stop(&keeper->ticker);
}
