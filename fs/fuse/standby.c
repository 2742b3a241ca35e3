/* The kernel keeps the last page of a write locked until the answer, if that page has not been
 * read. We cannot ask whether it has. So during a call that needs that lock, another thread stands
 * by to answer if the call is blocked. Being slow is not enough: the writer would read old bytes.
 */
#include "standby.h"

#include "own_open.h"

#include <dm/process.h>
#include <dm/tasks.h>

#include <sys/mman.h>

#define LOOKS_EVERY_MS 10
/* In case /proc does not show the wait. */
#define MOST_LOOKS 200

struct standby {
	struct dm_deferred *write;
	int result;
	/* For a store: the change, until it has ended; and the bytes, in a mapping of their own. */
	struct dm_change *change;
	struct dm_range tail;
	void *bytes;

	pid_t worker;
	unsigned looks;
	bool was_blocked;
	struct dm_ticker ticker;
};

static void stand_by(struct standby *standby);

/* The end patches other files, whose mappings the writer may use as soon as it is answered. */
static void repair_and_end(struct dm_deferred *write, struct dm_change *change, int result)
{
	struct standby standby = { .write = write, .result = result };

	dm_change_repair(change);
	if (change->contended)
		stand_by(&standby);
	dm_change_end(change);
	dm_ticker_stop(&standby.ticker);
}

/* After the answer a mapping may write the same bytes, so nothing may store or mask them any more.
 * The kernel reads a store's bytes only once it has the page's lock, and fails if it cannot. */
static void answer(struct standby *standby)
{
	if (standby->change) {
		mprotect(standby->bytes, standby->tail.length, PROT_NONE);
		repair_and_end(standby->write, DM_TAKE(standby->change), standby->result);
	}
	dm_deferred_answer(standby->write, standby->result);
}

static bool look(struct dm_ticker *ticker)
{
	struct standby *standby = DM_CONTAINER(ticker, struct standby, ticker);
	struct dm_change *change = standby->change;
	struct dm_process worker;
	bool is_blocked = dm_process_read(standby->worker, &worker) || worker.is_uninterruptible ||
			  ++standby->looks > MOST_LOOKS;

	if (is_blocked && standby->was_blocked) {
		answer(standby);
		return false;
	}
	/* Whoever else holds the lock for long is waiting for write-back. */
	if (is_blocked && change && dm_file_may_lag(change->file))
		dm_own_write_back(&standby->write->fs->kernel, change->file->node, standby->tail);
	standby->was_blocked = is_blocked;
	return true;
}

/* It ends with dm_ticker_stop(). */
static void stand_by(struct standby *standby)
{
	standby->worker = gettid();
	dm_ticker_init(&standby->ticker, LOOKS_EVERY_MS, look);
	dm_ticker_wake(&standby->ticker);
	if (dm_ticker_start(&standby->ticker, "standby"))
		answer(standby);
}

int dm_write_refuse(struct dm_deferred *write, int cause)
{
	DM_AUTO_NODE struct dm_node *node = dm_node_get(dm_node_of(write->id));
	struct standby standby = { .write = write, .result = cause };

	stand_by(&standby);
	dm_file_drop_refused(node->file, write->range);
	dm_ticker_stop(&standby.ticker);
	return cause;
}

/* Returns false if the standby has ended the change. */
static bool store_tail(struct dm_deferred *write, struct dm_change *change, struct dm_range tail)
{
	struct dm_kernel_ops *kernel = &write->fs->kernel;
	void *bytes =
		mmap(NULL, tail.length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct standby standby = { .write = write, .change = change, .tail = tail, .bytes = bytes };
	int failed;

	if (bytes == MAP_FAILED)
		return true;
	memcpy(bytes, change->written + (tail.offset - change->range.offset), tail.length);
	stand_by(&standby);
	failed = kernel->store(kernel, change->file->node, tail, bytes);
	dm_ticker_stop(&standby.ticker);
	munmap(bytes, tail.length);
	if (!failed && standby.change)
		dm_file_collect(change->file, tail);
	return standby.change;
}

void dm_write_end(struct dm_deferred *write, struct dm_change *change, int result)
{
	struct dm_range tail = dm_change_unseen_tail(change);

	if (!tail.length || store_tail(write, change, tail))
		repair_and_end(write, change, result);
}
