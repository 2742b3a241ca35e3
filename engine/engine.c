/* The life of an engine: opening its devices, and saving them before it ends. */
#include <dm/bank.h>
#include <dm/file.h>
#include <dm/host_ram.h>
#include <dm/pagecache.h>
#include <dm/regions.h>
#include <dm/rights.h>
#include <dm/store.h>
#include <dm/tier.h>

#include <syslog.h>

#define SAVE_TRIES 3
#define SAVE_PAUSE_MS 500
#define FILES_AT_ONCE 16

static void close_device(struct dm_device *device)
{
	dm_holds_free(&device->holds);
	dm_tree_free_nodes(&device->regions);
	dm_tree_free_nodes(&device->buffers);
	dm_cache_free(&device->cache);
	dm_failures_free(&device->failures);
	dm_banks_close(device->banks);
	if (device->store)
		device->store->ops->close(device->store);
	free(device);
}

static int open_store(struct dm_device *device, struct dm_error *error)
{
	const struct dm_store_config config = { .path = device->config.store,
						.mountpoint = device->engine->mountpoint,
						.name = device->config.name,
						.readonly = device->config.readonly,
						.upcalls = &dm_tree_upcalls,
						.stats = &device->stats };

	if (device->tier)
		return dm_tier_store_open(&config, device->tier, &device->store);
	return dm_posix_store_open(&config, &device->store, error);
}

/* The device shows its tier's store as its own. */
static int find_tier(struct dm_device *device, struct dm_error *error)
{
	struct dm_device_config *config = &device->config;

	device->tier = dm_engine_find(device->engine, config->backing);
	if (!device->tier || !device->tier->store)
		return dm_fail(error, ENODEV, "there is no device %s with a store",
			       config->backing);
	device->tier->is_tier = true;
	config->store = device->tier->config.store;
	config->readonly |= device->tier->config.readonly;
	return 0;
}

static int open_memory(struct dm_device *device, struct dm_error *error)
{
	struct dm_device_config *config = &device->config;
	const struct dm_backend *backend = dm_backend_find(config->type);
	struct dm_amount pin_limit = config->pin_limit;
	int result;

	if (!backend)
		return dm_fail(error, ENODEV, "there is no device type '%s'", config->type);
	config->memory.name = config->name;
	config->memory.page_size = config->store ? config->page_size : 0;
	result = dm_banks_open(backend, &config->memory, config->banks, &device->banks, error);
	if (result)
		return result;
	device->memory = dm_banks_memory(device->banks);
	device->memory->emulated |= config->emulated;
	if (pin_limit.unit == DM_UNSET)
		pin_limit =
			(struct dm_amount){ .unit = DM_PERCENT, .percent = backend->pin_percent };
	return dm_device_set_pin_limit(device, pin_limit, error);
}

static struct dm_unevictable count_unevictable(struct dm_cache *cache)
{
	struct dm_device *device = DM_CONTAINER(cache, struct dm_device, cache);

	return (struct dm_unevictable){ device->pins.pinned, dm_holds_bytes(device) };
}

static int open_cache(struct dm_device *device)
{
	device->cache =
		(struct dm_cache){ .memory = device->memory,
				   .page_size = device->config.page_size,
				   .commit_interval_ms = device->config.commit_interval * 1000,
				   .has_pages = device->store,
				   .unevictable = count_unevictable,
				   .evict_mirror = dm_regions_evict_mirror };
	return dm_cache_init(&device->cache);
}

static int open_device(struct dm_device *device, struct dm_error *error)
{
	struct dm_device_config *config = &device->config;
	struct dm_engine *engine = device->engine;
	int result = 0;

	device->owner = config->root.uid == (uid_t)-1 ? engine->owner : config->root.uid;
	device->group = config->root.gid == (gid_t)-1 ? engine->group : config->root.gid;
	config->unmap_align = config->unmap_align ?: config->page_size;
	pthread_mutex_init(&device->pins.lock, NULL);
	pthread_cond_init(&device->pins.released, NULL);
	pthread_mutex_init(&device->failures.lock, NULL);
	dm_regions_init(device);
	dm_holds_init(&device->holds);
	dm_flusher_init(&device->flusher);
	/* The store comes first: the daemon that we may wait for still has its device memory. */
	if (config->backing)
		result = find_tier(device, error);
	if (!result && config->store)
		result = open_store(device, error);
	result = result ?: open_memory(device, error) ?: dm_monitor_init(device, error);
	if (result)
		return result;
	return open_cache(device)
		       ?: dm_tree_open(&device->buffers, device, "buffers", device->store, &config->root)
		       ?: dm_tree_open(&device->regions, device, "regions", NULL, &config->root);
}

void dm_engine_init(struct dm_engine *engine)
{
	dm_sweeper_init(&engine->sweeper);
	dm_locker_init(&engine->locker);
	dm_jobs_init(&engine->jobs);
}

int dm_engine_add_device(struct dm_engine *engine, const struct dm_device_config *config,
			 struct dm_error *error)
{
	struct dm_device *device;
	int result;

	if (engine->device_count == DM_MOST_DEVICES)
		return dm_fail(error, E2BIG, "a mount has at most %d devices", DM_MOST_DEVICES);
	device = calloc(1, sizeof(*device));
	if (!device)
		return -ENOMEM;
	device->engine = engine;
	device->number = engine->device_count;
	device->config = *config;
	result = open_device(device, error);
	if (result) {
		close_device(device);
		return dm_error_prefix(error, result, "%s", config->name);
	}
	engine->devices[engine->device_count++] = device;
	return 0;
}

static void warn_of_copy(struct dm_device *device)
{
	struct dm_error warning;

	dm_explain(&warning, "with access=copy, early releases of Linux 6.6 to 6.8 lose what is "
			     "written through a mapping; without the option, nothing is at risk");
	dm_report(device, device->owner, "mount", -EOPNOTSUPP, &warning);
}

static int choose_access(struct dm_device *device, enum dm_access best, struct dm_error *error)
{
	enum dm_access wanted = device->config.access;

	if (wanted == DM_ACCESS_DIRECT && best < wanted)
		return dm_fail(error, EOPNOTSUPP,
			       "access=direct needs FUSE passthrough: Linux 6.9, libfuse 3.14 and "
			       "root's privileges, with fs.leases-enable=1");
	if (best < wanted)
		return dm_fail(error, EOPNOTSUPP, "access=copy needs Linux 6.6 and libfuse 3.14");
	if (!device->memory->has_host_files && best == DM_ACCESS_DIRECT)
		best = DM_ACCESS_COPY;
	if (best < wanted)
		return dm_fail(error, EOPNOTSUPP,
			       "access=direct needs memory that the kernel can map as a file");
	device->access = wanted ?: device->engine->distrusts_copy ? DM_ACCESS_CACHED : best;
	if (device->access == DM_ACCESS_COPY && device->engine->distrusts_copy)
		warn_of_copy(device);
	return 0;
}

static void warn_if_exclusive(struct dm_device *device)
{
	struct dm_error warning;

	if (!device->memory->is_exclusive)
		return;
	dm_explain(
		&warning,
		"the GPU is in exclusive-process compute mode, so until it is unmounted no other "
		"program can use it or attach its files; run MPS, or nvidia-smi -c DEFAULT");
	dm_report(device, device->owner, "mount", -EBUSY, &warning);
}

static void pass_on_warning(struct dm_device *device)
{
	struct dm_error warning;

	if (!*device->memory->warning)
		return;
	dm_explain(&warning, "%s", device->memory->warning);
	dm_report(device, device->owner, "mount", -EINVAL, &warning);
}

int dm_engine_start(struct dm_engine *engine, enum dm_access best, struct dm_error *error)
{
	engine->cgroup = dm_cgroup_find("/proc/self");
	for (unsigned i = 0; i < engine->device_count; i++) {
		struct dm_device *device = engine->devices[i];
		int result = choose_access(device, best, error)
				     ?: dm_ticker_start(&device->holds.ticker, "holds")
				     ?: dm_ticker_start(&device->flusher.ticker, "flusher") ?: dm_monitor_start(device);

		if (result)
			return dm_error_prefix(error, result, "%s", device->config.name);
		warn_if_exclusive(device);
		pass_on_warning(device);
	}
	dm_host_ram_fit(engine);
	return dm_ticker_start(&engine->sweeper.ticker, "sweeper")
		       ?: dm_ticker_start(&engine->locker.ticker, "locker");
}

static void collect_file(struct dm_file *file)
{
	struct dm_device *device = dm_file_device(file);
	struct dm_error error = { 0 };
	int result;

	dm_file_collect(file, DM_WHOLE);
	pthread_mutex_lock(&file->node->lock);
	result = file->ops->save ? file->lost_write : 0;
	pthread_mutex_unlock(&file->node->lock);
	if (!dm_node_error_for(file->node, DM_ROOT, result, &error))
		return;
	dm_log(LOG_CRIT, "%s: DATA LOST from a mapping: %s", device->config.name,
	       dm_error_text(&error, result));
	device->engine->lost_at_end = result;
}

static void collect_tree(struct dm_tree *tree)
{
	for (struct dm_node *node = NULL; dm_tree_step(tree, &node);)
		if (node->file && dm_file_may_lag(node->file))
			collect_file(node->file);
}

void dm_engine_quiesce(struct dm_engine *engine)
{
	for (unsigned i = 0; i < engine->device_count; i++)
		if (engine->devices[i]->store)
			engine->devices[i]->store->ops->announce_leaving(engine->devices[i]->store);
	dm_jobs_close(&engine->jobs);
	dm_sweeper_stop(&engine->sweeper);
	dm_ticker_stop(&engine->locker.ticker);
	for (unsigned i = 0; i < engine->device_count; i++) {
		collect_tree(&engine->devices[i]->regions);
		if (engine->devices[i]->store)
			collect_tree(&engine->devices[i]->buffers);
	}
}

static void stop_threads(struct dm_device *device)
{
	dm_ticker_stop(&device->holds.ticker);
	dm_flusher_stop(&device->flusher);
	dm_monitor_stop(device);
}

static int save_node(struct dm_node *node, bool last_try, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	int result = file && file->ops->save ? file->ops->save(file, error) : 0;

	if (dm_node_error_for(node, DM_ROOT, result, error) && last_try)
		dm_log(LOG_CRIT, "%s: DATA LOST: %s", node->tree->device->config.name,
		       dm_error_text(error, result));
	return result;
}

static int save_item(uint64_t index, void *nodes, struct dm_error *error)
{
	return save_node(((struct dm_nodes *)nodes)->items[index], false, error);
}

static int save_at_once(struct dm_tree *tree)
{
	DM_AUTO_NODES struct dm_nodes nodes = { 0 };
	struct dm_error error = { 0 };

	return dm_nodes_add_tree(&nodes, tree)
		       ?: dm_parallel((struct dm_loop){ nodes.count, FILES_AT_ONCE, true, save_item,
							&nodes },
				      &error);
}

/* Slower, but needs no memory to find the files. */
static int save_in_turn(struct dm_tree *tree, bool last_try, struct dm_error *error)
{
	int result = 0;

	for (struct dm_node *node = NULL; dm_tree_step(tree, &node);) {
		struct dm_error problem = { 0 };
		int failure = save_node(node, last_try, &problem);

		if (failure && !result)
			result = dm_error_from(error, failure, "", &problem);
	}
	return result;
}

/* A write that went through to the store has no copy here, so no second try brings it back. */
static int check_lost_writes(struct dm_tree *tree, struct dm_error *error)
{
	int result = 0;

	for (struct dm_node *node = NULL; tree->store && dm_tree_step(tree, &node);) {
		struct dm_error problem = { 0 };
		int lost = node->file && dm_node_is_named(node)
				   ? dm_file_check_lost_write(node->file, &problem)
				   : 0;

		if (!dm_node_error_for(node, DM_ROOT, lost, &problem))
			continue;
		dm_log(LOG_CRIT, "%s: DATA LOST: %s", tree->device->config.name, problem.text);
		result = result ?: dm_error_from(error, lost, "", &problem);
	}
	return result;
}

static int save_tree(struct dm_tree *tree, struct dm_error *error)
{
	int result = save_at_once(tree);

	for (unsigned try = 2; result && try <= SAVE_TRIES; try++) {
		dm_sleep_ms(SAVE_PAUSE_MS);
		result = save_in_turn(tree, try == SAVE_TRIES, try == SAVE_TRIES ? error : NULL);
	}
	result = result ?: dm_tree_sync_all(tree, error) ?: check_lost_writes(tree, error);
	return result ? dm_error_prefix(error, result, "%s: not everything could be saved",
					tree->device->config.name)
		      : 0;
}

int dm_engine_save(struct dm_engine *engine, struct dm_error *error)
{
	int result = engine->lost_at_end;

	if (result)
		dm_explain(error, "not everything could be saved: a mapping's changes were lost");
	/* Mirrors come first, since they flush to the buffers of any device. */
	for (unsigned i = 0; i < engine->device_count; i++)
		result = save_tree(&engine->devices[i]->regions, result ? NULL : error) ?: result;
	/* A tier was added before the devices above it, and is saved after them. */
	for (unsigned i = engine->device_count; i--;) {
		struct dm_device *device = engine->devices[i];

		stop_threads(device);
		if (device->store && !device->config.readonly)
			result = save_tree(&device->buffers, result ? NULL : error) ?: result;
	}
	return result;
}

void dm_engine_close(struct dm_engine *engine)
{
	dm_jobs_close(&engine->jobs);
	dm_sweeper_stop(&engine->sweeper);
	dm_ticker_stop(&engine->locker.ticker);
	for (unsigned i = 0; i < engine->device_count; i++)
		stop_threads(engine->devices[i]);
	dm_tasks_drain();
	dm_regions_free(engine);
	/* Letting go of a removed buffer may have started some more. */
	dm_tasks_drain();
	while (engine->device_count)
		close_device(engine->devices[--engine->device_count]);
	dm_cgroup_free(&engine->cgroup);
}
