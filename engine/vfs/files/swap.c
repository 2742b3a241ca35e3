#include <dm/file.h>

#include <sys/sysinfo.h>

#define PERIOD_MS 1000
/* After a pass the locker rests this many times as long as it worked. */
#define REST_FACTOR 100

static bool has_swap(void)
{
	struct sysinfo system;

	return !sysinfo(&system) && system.totalswap;
}

/* Returns whether there is anything to lock or to unlock. */
static bool copy_pins(struct dm_file *file, bool wanted, struct dm_ranges *pins)
{
	bool had_locks;

	DM_LOCK(&file->node->lock);
	/* This learns of direct writes past the end. */
	if (file->pins_follow)
		dm_file_refresh(file);
	for (size_t i = 0; wanted && i < file->pins.count; i++)
		dm_ranges_add(pins, file->pins.items[i]);
	had_locks = file->has_mlocks;
	file->has_mlocks &= pins->count != 0;
	return had_locks || pins->count;
}

static void lock_pins(struct dm_file *file, bool wanted)
{
	DM_AUTO_USE struct dm_file *used = NULL;
	struct dm_ranges pins = { 0 };

	if (!file->ops->mlock || !copy_pins(file, wanted, &pins))
		return;
	used = dm_file_use(file);
	if (used)
		file->ops->mlock(file, &pins);
	/* Only now: had these pins gone meanwhile, an earlier mark would have been cleared. */
	DM_LOCK(&file->node->lock);
	file->has_mlocks |= pins.count != 0;
	dm_ranges_remove(&pins, DM_WHOLE);
}

void dm_swap_lock_pins(struct dm_file *file)
{
	if (dm_file_device(file)->memory->backend->mlock)
		lock_pins(file, has_swap());
}

static void lock_tree(struct dm_locker *locker, struct dm_tree *tree, bool wanted)
{
	for (struct dm_node *node = NULL; dm_tree_step(tree, &node);)
		if (node->file && !locker->ticker.stopping)
			lock_pins(node->file, wanted);
}

static uint64_t thread_time_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_nsec / 1000000;
}

static bool tick(struct dm_ticker *ticker)
{
	struct dm_locker *locker = DM_CONTAINER(ticker, struct dm_locker, ticker);
	struct dm_engine *engine = DM_CONTAINER(locker, struct dm_engine, locker);
	uint64_t start_ms = thread_time_ms();
	bool wanted = has_swap();
	bool busy = false;

	if (dm_clock_ms() < locker->rests_until_ms)
		return true;
	for (unsigned i = 0; i < engine->device_count; i++) {
		struct dm_device *device = engine->devices[i];

		if (!device->memory->backend->mlock)
			continue;
		if (device->memory->locked || (wanted && device->pins.pinned)) {
			lock_tree(locker, &device->buffers, wanted);
			lock_tree(locker, &device->regions, wanted);
		}
		busy |= device->memory->locked || device->pins.pinned;
	}
	locker->rests_until_ms = dm_clock_ms() + (thread_time_ms() - start_ms) * REST_FACTOR;
	return busy;
}

void dm_locker_init(struct dm_locker *locker)
{
	dm_ticker_init(&locker->ticker, PERIOD_MS, tick);
}
