#include "banks.h"

#include <inttypes.h>

void dm_banks_print(struct dm_device *device, uid_t reader, FILE *out)
{
	fprintf(out, "mem capacity=%" PRIu64 " used=%" PRIu64 "\n", device->memory->capacity,
		dm_memory_used(device->memory));
}

void dm_ports_print(struct dm_device *device, uid_t reader, FILE *out)
{
}

int dm_ports_take(struct dm_writer *writer, const char *data, size_t size)
{
	struct dm_door *door = &writer->door;

	dm_explain(&door->error, "%s has one bank, and no ports", door->device->config.name);
	return dm_door_report(door, "ports", -EOPNOTSUPP);
}

int dm_ports_finish(struct dm_writer *writer)
{
	return 0;
}

int dm_get_bank(const struct dm_attribute *attribute, struct dm_door *door, FILE *out)
{
	struct dm_bank *bank;
	int result = dm_bank_choose(door->node, &(struct dm_placement){ 0 }, &bank, &door->error);

	if (!result)
		fputs(dm_bank_name(bank), out);
	return result;
}

int dm_set_bank(const struct dm_attribute *attribute, struct dm_door *door, const char *value)
{
	struct dm_bank *bank;

	return dm_bank_choose(door->node, &(struct dm_placement){ .bank = value }, &bank,
			      &door->error);
}

int dm_get_address(const struct dm_attribute *attribute, struct dm_door *door, FILE *out)
{
	struct dm_file *file = door->node->file;
	uint64_t address;

	if (!file->ops->address || !file->ops->address(file, &address))
		return -ENODATA;
	fprintf(out, "0x%" PRIx64, address);
	return 0;
}
