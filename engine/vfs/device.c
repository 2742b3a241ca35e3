/* A device's settings and figures. */
#include <dm/device.h>
#include <dm/store.h>

#include <limits.h>

#define DEVICE_SHIFT 56
#define STORE_ID_FLAG (UINT64_C(1) << 55)
#define STATFS_BLOCK (4 * DM_KIB)

const char *const dm_access_names[] = { "auto", "cached", "copy", "direct" };

static uint64_t device_bits(const struct dm_device *device)
{
	return (uint64_t)(device->number + 1) << DEVICE_SHIFT;
}

uint64_t dm_device_new_id(struct dm_device *device)
{
	return device_bits(device) | ++device->last_id;
}

uint64_t dm_device_store_id(const struct dm_device *device, struct dm_inode_key key)
{
	/* A renamed file keeps its id, which the next file at its old path must not get. */
	uint64_t id = key.number + device->store->renames;

	/* A tier's inode numbers are its ids. */
	if (device->tier)
		return key.number ^ device_bits(device->tier) ^ device_bits(device);
	/* Inode numbers repeat between the filesystems and subvolumes of one store. */
	if (key.device != device->store->root.st_dev)
		id ^= key.device * UINT64_C(0x9e3779b97f4a7c15) << 32;
	return id ^ STORE_ID_FLAG ^ device_bits(device);
}

int dm_device_check_init(const struct dm_device *device, struct dm_error *error)
{
	if (!device->operational)
		return 0;
	return dm_fail(error, EPERM, "%s is in the operational state, where nothing new is made",
		       device->config.name);
}

int dm_device_set_pin_limit(struct dm_device *device, struct dm_amount setting,
			    struct dm_error *error)
{
	struct dm_pin_budget *budget = &device->pins;
	uint64_t limit;

	DM_LOCK(&budget->lock);
	limit = dm_amount_of(setting, device->memory->capacity);
	if (device->store && limit < budget->limit && limit < budget->spoken_for)
		return dm_fail(error, EBUSY, "%s is pinned, more than the new pin_limit (%s)",
			       DM_HUMAN(budget->spoken_for), DM_HUMAN(limit));
	budget->setting = setting;
	budget->limit = limit;
	return 0;
}

int dm_device_set_size(struct dm_device *device, struct dm_amount size, struct dm_error *error)
{
	uint64_t capacity = dm_amount_of(size, device->memory->total);
	uint64_t fixed = dm_max(device->pins.pinned, dm_holds_bytes(device));
	DM_AUTO_RECLAIM struct dm_reclaim reclaim =
		DM_RECLAIM(&device->cache, DM_RECLAIM_PAGES, NULL);
	int result;

	if (device->store && fixed > capacity)
		return dm_fail(error, EBUSY, "%s is pinned or held, more than the new size (%s)",
			       DM_HUMAN(fixed), DM_HUMAN(capacity));
	do
		result = dm_memory_set_capacity(device->memory, capacity, error);
	while (result == -EBUSY && !dm_reclaim(&reclaim, NULL));
	if (result)
		return result;
	/* A percentage follows the size. Pins that are there stay, even above it. */
	DM_LOCK(&device->pins.lock);
	device->pins.limit = dm_amount_of(device->pins.setting, device->memory->capacity);
	return 0;
}

int dm_device_statfs(struct dm_device *device, struct statvfs *status)
{
	uint64_t capacity = device->memory->capacity;
	uint64_t dirty;
	int result;

	if (!device->store) {
		*status = (struct statvfs){ .f_bsize = STATFS_BLOCK,
					    .f_frsize = STATFS_BLOCK,
					    .f_blocks = capacity / STATFS_BLOCK,
					    .f_namemax = NAME_MAX };
		status->f_bfree = status->f_bavail =
			(capacity - dm_min(capacity, dm_memory_used(device->memory))) /
			STATFS_BLOCK;
		return 0;
	}
	result = device->store->ops->statfs(device->store, status);
	if (result)
		return result;
	dirty = dm_div_up(device->cache.stats.dirty, status->f_frsize ?: STATFS_BLOCK);
	status->f_bfree -= dm_min(dirty, status->f_bfree);
	status->f_bavail -=
		device->config.readonly ? status->f_bavail : dm_min(dirty, status->f_bavail);
	return 0;
}

struct dm_device *dm_engine_find(struct dm_engine *engine, const char *name)
{
	for (unsigned i = 0; i < engine->device_count; i++)
		if (!strcmp(engine->devices[i]->config.name, name))
			return engine->devices[i];
	return NULL;
}
