#include <dm/bank.h>

/* A device is its own single bank. */
static struct dm_device *device_of(const struct dm_bank *bank)
{
	return (struct dm_device *)bank;
}

int dm_banks_open(struct dm_device *device, const struct dm_backend *backend,
		  struct dm_error *error)
{
	return dm_memory_open(backend, &device->config.memory, &device->memory, error);
}

void dm_banks_close(struct dm_device *device)
{
	if (device->memory)
		dm_memory_close(device->memory);
}

const char *dm_bank_name(const struct dm_bank *bank)
{
	return "mem";
}

uint64_t dm_bank_capacity(const struct dm_bank *bank)
{
	return device_of(bank)->memory->capacity;
}

int dm_bank_choose(struct dm_node *directory, const struct dm_placement *placement,
		   struct dm_bank **bank, struct dm_error *error)
{
	struct dm_device *device = directory->tree->device;

	*bank = (struct dm_bank *)device;
	if (placement->bank && strcasecmp(placement->bank, dm_bank_name(*bank)) != 0)
		return dm_fail(error, ENOENT, "%s has no bank '%s', only '%s'", device->config.name,
			       placement->bank, dm_bank_name(*bank));
	if (placement->port || placement->argument)
		return dm_fail(error, ENOENT, "%s has no port for '%s'", device->config.name,
			       placement->port ?: placement->argument);
	return 0;
}

int dm_bank_take(struct dm_bank *bank, uint64_t size, struct dm_space **space,
		 struct dm_error *error)
{
	struct dm_device *device = device_of(bank);
	int result = dm_space_create(device->memory, space, error);

	if (result)
		return result;
	result = dm_space_resize(*space, size, error)
			 ?: dm_cache_populate(device, *space, dm_span(0, size), true, error);
	if (result)
		dm_space_destroy(DM_TAKE(*space));
	return result;
}

void dm_bank_give_back(struct dm_bank *bank, struct dm_space *space)
{
	dm_space_destroy(space);
}
