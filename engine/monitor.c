#include <dm/cached_file.h>
#include <dm/device.h>

#define CACHE_PERIOD_MS 100
/* Without a store there is only a failure to look for. */
#define PLAIN_PERIOD_MS 1000
#define DEFAULT_PERCENT 20

static void report_failure(struct dm_device *device)
{
	uint64_t dirty = device->cache.stats.dirty;
	struct dm_error text;

	if (device->store)
		dm_explain(
			&text,
			"%s. Files are now read from the store, but %s that it does not have yet "
			"is lost. Unmount and mount again",
			device->memory->failure, DM_HUMAN(dirty));
	else
		dm_explain(&text, "%s. Its files are lost. Unmount and mount again",
			   device->memory->failure);
	dm_report(device, device->owner, "device", -EIO, &text);
}

/* What the device could use if it left the headroom free. */
static uint64_t find_ceiling(struct dm_device *device)
{
	uint64_t before = dm_memory_used(device->memory);
	uint64_t available = dm_memory_available(device->memory);
	/* Memory that comes or goes meanwhile must not look like another program's. */
	uint64_t reach = dm_max(before, dm_memory_used(device->memory)) + available;

	if (!device->monitor.headroom)
		return UINT64_MAX;
	return reach - dm_min(reach, device->monitor.headroom);
}

static bool is_idle(struct dm_device *device)
{
	struct dm_monitor *monitor = &device->monitor;
	uint64_t accesses = device->cache.stats.hits + device->cache.stats.misses;
	uint64_t now = dm_clock_ms();

	if (accesses != monitor->accesses)
		monitor->accessed_ms = now;
	monitor->accesses = accesses;
	return now - monitor->accessed_ms >= DM_QUIET_MS;
}

static bool tick(struct dm_ticker *ticker)
{
	struct dm_device *device = DM_CONTAINER(ticker, struct dm_device, monitor.ticker);
	/* Asking the driver also finds a failure that nothing else has met yet. */
	uint64_t ceiling = find_ceiling(device);
	bool has_failed = dm_memory_has_failed(device->memory);

	/* Once its page is gone, a read or write goes through to the store. */
	device->cache.ceiling = has_failed ? 0 : ceiling;
	dm_reclaim_headroom(&device->cache, has_failed || is_idle(device));
	if (has_failed && !device->monitor.has_reported_failure)
		report_failure(device);
	device->monitor.has_reported_failure = has_failed;
	return true;
}

static uint64_t default_headroom(const struct dm_device *device)
{
	const struct dm_memory *memory = device->memory;
	uint64_t usual = memory->total / 100 * DEFAULT_PERCENT;

	/* An integrated GPU's driver counts the host's page cache as taken. */
	if (!device->store || !memory->backend->is_gpu || memory->is_integrated ||
	    memory->is_exclusive)
		return 0;
	if (device->config.memory.size.unit == DM_UNSET)
		return usual;
	/* Alone on the GPU, beside its own context, the cache should reach a size that was asked
	 * for. */
	return dm_min(usual, (memory->total - memory->capacity) / 2);
}

int dm_monitor_init(struct dm_device *device, struct dm_error *error)
{
	const struct dm_memory *memory = device->memory;
	struct dm_amount setting = device->config.headroom;
	uint64_t headroom = setting.unit == DM_UNSET ? default_headroom(device)
						     : dm_amount_of(setting, memory->total);

	if (headroom && !memory->backend->is_gpu)
		return dm_fail(error, EINVAL, "headroom is for GPUs; give a %s device a size",
			       memory->backend->type);
	if (headroom && !device->store)
		return dm_fail(error, EINVAL,
			       "headroom needs a store: without one, nothing can be evicted");
	if (headroom > memory->total)
		return dm_fail(error, EINVAL, "headroom is %s, but the device has only %s",
			       DM_HUMAN(headroom), DM_HUMAN(memory->total));
	device->monitor.headroom = headroom;
	return 0;
}

int dm_monitor_start(struct dm_device *device)
{
	struct dm_ticker *ticker = &device->monitor.ticker;

	if (!device->memory->backend->is_gpu)
		return 0;
	device->cache.ceiling = find_ceiling(device);
	dm_ticker_init(ticker, device->store ? CACHE_PERIOD_MS : PLAIN_PERIOD_MS, tick);
	dm_ticker_wake(ticker);
	return dm_ticker_start(ticker, "monitor");
}

void dm_monitor_stop(struct dm_device *device)
{
	dm_ticker_stop(&device->monitor.ticker);
}
