#include <dm/device.h>
#include <dm/host_ram.h>

/* For the daemon's request and staging buffers, and the page cache that write-back needs. */
#define RESERVE (64 * DM_MIB)
/* Page tables, checksums and the kernel's own records grow with the memory that is used. */
#define OVERHEAD_SHARE 32
/* Of the RAM or the limit, for sizes and overdrafts together. */
#define MOST_PERCENT 90
/* A default size with no room left. Every back end can allocate this much. */
#define SMALLEST_DEFAULT (4 * DM_MIB)

/* What the cgroup's `limit` leaves for all of the devices. */
static uint64_t budget_within(const struct dm_engine *engine, uint64_t limit)
{
	uint64_t reserve = RESERVE + limit / OVERHEAD_SHARE;

	for (unsigned i = 0; i < engine->device_count; i++)
		reserve += engine->devices[i]->memory->staging_bytes;
	return limit - dm_min(reserve, limit / 4 * 3);
}

static uint64_t less(uint64_t amount, uint64_t taken)
{
	return amount - dm_min(amount, taken);
}

static bool has_default_size(const struct dm_device *device)
{
	return device->memory->takes_host_ram && device->config.memory.size.unit == DM_UNSET;
}

static uint64_t total_ram(void)
{
	return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
}

static bool may_overdraw(const struct dm_device *device)
{
	return device->store && device->access == DM_ACCESS_DIRECT;
}

/* The overdraft that its option allows, or 0. */
static uint64_t given_overdraft(const struct dm_device *device)
{
	return may_overdraw(device) ? dm_amount_of(device->config.overdraft_limit, total_ram()) : 0;
}

static uint64_t room_within(const struct dm_device *device, uint64_t limit)
{
	const struct dm_engine *engine = device->engine;
	uint64_t room = budget_within(engine, limit);

	if (limit == DM_NO_LIMIT || !device->memory->takes_host_ram)
		return DM_NO_LIMIT;
	for (unsigned i = 0; i < engine->device_count; i++) {
		room = less(room, given_overdraft(engine->devices[i]));
		if (engine->devices[i] != device && engine->devices[i]->memory->takes_host_ram)
			room = less(room, engine->devices[i]->memory->capacity);
	}
	return room;
}

uint64_t dm_host_ram_room(const struct dm_device *device)
{
	return room_within(device, dm_cgroup_memory_limit(&device->engine->cgroup));
}

/* What the sizes of the devices on its NUMA node leave of that. `resized` counts as having
 * `capacity`. */
static uint64_t left_on_node(const struct dm_memory *memory, const struct dm_device *resized,
			     uint64_t capacity)
{
	const struct dm_engine *engine = resized->engine;
	uint64_t left = memory->total / 100 * MOST_PERCENT;

	if (!memory->numa.is_bound)
		return DM_NO_LIMIT;
	for (unsigned i = 0; i < engine->device_count; i++) {
		const struct dm_memory *other = engine->devices[i]->memory;

		if (other->numa.is_bound && other->numa.node == memory->numa.node)
			left = less(left, other == resized->memory ? capacity : other->capacity);
	}
	return left;
}

/* By default, the devices that may overdraw share what all the sizes leave of the RAM. `resized`
 * counts as having `capacity`. */
static void limit_overdrafts(struct dm_device *resized, uint64_t capacity)
{
	struct dm_engine *engine = resized->engine;
	uint64_t limit = dm_cgroup_memory_limit(&engine->cgroup);
	uint64_t left = dm_min(budget_within(engine, limit),
			       dm_min(total_ram(), limit) / 100 * MOST_PERCENT);
	unsigned sharers = 0;

	for (unsigned i = 0; i < engine->device_count; i++) {
		struct dm_device *device = engine->devices[i];

		if (device->memory->takes_host_ram)
			left = less(left, device == resized ? capacity : device->memory->capacity);
		left = less(left, given_overdraft(device));
		sharers += may_overdraw(device) && device->config.overdraft_limit.unit == DM_UNSET;
	}
	for (unsigned i = 0; i < engine->device_count; i++) {
		struct dm_device *device = engine->devices[i];

		if (may_overdraw(device))
			device->memory->overdraft_limit =
				device->config.overdraft_limit.unit == DM_UNSET
					? dm_min(left,
						 left_on_node(device->memory, resized, capacity)) /
						  dm_max(sharers, 1)
					: given_overdraft(device);
	}
}

static void warn_if_too_large(struct dm_device *device)
{
	uint64_t limit = dm_cgroup_memory_limit(&device->engine->cgroup);
	uint64_t room = room_within(device, limit);
	struct dm_error warning;

	if (device->memory->capacity <= room)
		return;
	dm_explain(
		&warning,
		"it is %s, but the daemon's memory cgroup (%s) has room for %s%s; filling it may "
		"get the daemon killed",
		DM_HUMAN(device->memory->capacity), DM_HUMAN(limit), DM_HUMAN(room),
		given_overdraft(device) ? " beside overdraft_limit" : "");
	dm_report(device, device->owner, "size", -ENOMEM, &warning);
}

/* The devices with no size of their own share what the others leave, up to half of the limit: the
 * cgroup may hold their clients too. */
static void lower_defaults(struct dm_engine *engine, uint64_t limit)
{
	uint64_t left = budget_within(engine, limit);
	struct dm_amount share = { .unit = DM_BYTES };
	unsigned sharers = 0;

	for (unsigned i = 0; i < engine->device_count; i++) {
		if (has_default_size(engine->devices[i]))
			sharers++;
		else if (engine->devices[i]->memory->takes_host_ram)
			left = less(left, engine->devices[i]->memory->capacity);
	}
	if (!sharers)
		return;
	share.bytes = dm_max(dm_min(left, limit / 2) / sharers, SMALLEST_DEFAULT);
	for (unsigned i = 0; i < engine->device_count; i++)
		if (has_default_size(engine->devices[i]) &&
		    engine->devices[i]->memory->capacity > share.bytes)
			dm_device_set_size(engine->devices[i], share, NULL);
}

void dm_host_ram_fit(struct dm_engine *engine)
{
	uint64_t limit = dm_cgroup_memory_limit(&engine->cgroup);

	if (limit != DM_NO_LIMIT)
		lower_defaults(engine, limit);
	for (unsigned i = 0; i < engine->device_count; i++)
		warn_if_too_large(engine->devices[i]);
	if (engine->device_count)
		limit_overdrafts(engine->devices[0], engine->devices[0]->memory->capacity);
}

/* The limits go first, so that the RAM holds the sizes and the overdrafts at every moment. */
int dm_host_ram_resize(struct dm_device *device, struct dm_amount size, struct dm_error *error)
{
	int result;

	limit_overdrafts(device, dm_amount_of(size, device->memory->total));
	result = dm_device_set_size(device, size, error);
	limit_overdrafts(device, device->memory->capacity);
	if (!result)
		warn_if_too_large(device);
	return result;
}
