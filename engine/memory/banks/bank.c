/* A device's banks: opening them, choosing one, and making spaces there. */
#include "banks.h"

#include <dm/file.h>
#include <dm/ports.h>

#include <inttypes.h>

static int open_addresses(struct dm_banks *banks)
{
	int result = 0;

	banks->addresses = dm_addresses_new();
	if (!banks->addresses)
		return -ENOMEM;
	for (size_t i = 0; i < banks->count && !result; i++)
		if (!dm_bank_is_across(&banks->items[i]))
			result = dm_addresses_give(banks->addresses, banks->items[i].area.range);
	return result;
}

/* The banks say which part of a node is used, and are all the memory that the device has. */
static int open_node(struct dm_device *device, const struct dm_backend *backend,
		     struct dm_error *error)
{
	struct dm_memory_config config = device->config.memory;
	struct dm_amount size = config.size;
	uint64_t start = DM_SIZE_MAX, end = 0, total = 0;
	int result;

	if (config.address)
		return dm_fail(error, EINVAL,
			       "its banks have addresses of their own, so leave out address=");
	for (size_t i = 0; i < device->banks->count; i++) {
		const struct dm_bank *bank = &device->banks->items[i];

		start = dm_min(start, bank->area.range.offset);
		end = dm_max(end, dm_end(bank->area.range));
		total += dm_bank_is_across(bank) ? 0 : bank->area.range.length;
	}
	config.address = start;
	config.size = (struct dm_amount){ .unit = DM_BYTES, .bytes = end - start };
	result = dm_memory_open(backend, &config, &device->memory, error);
	if (result)
		return dm_error_prefix(error, result, "for banks from 0x%" PRIx64 " to 0x%" PRIx64,
				       start, end);
	device->memory->total = total;
	return dm_memory_set_capacity(
		device->memory, size.unit == DM_UNSET ? total : dm_amount_of(size, total), error);
}

static int open_memory(struct dm_device *device, const struct dm_backend *backend,
		       struct dm_error *error)
{
	bool has_addresses = dm_bank_has_addresses(device->banks->default_bank);
	int result = has_addresses ? open_addresses(device->banks) : 0;

	if (result)
		return result;
	if (has_addresses && backend->write_at)
		return open_node(device, backend, error);
	return dm_memory_open(backend, &device->config.memory, &device->memory, error);
}

int dm_banks_open(struct dm_device *device, const struct dm_backend *backend,
		  struct dm_error *error)
{
	struct dm_banks *banks = calloc(1, sizeof(*banks));
	int result;

	if (!banks)
		return -ENOMEM;
	pthread_mutex_init(&banks->ports_lock, NULL);
	device->banks = banks;
	result = dm_banks_lay_out(device, error) ?: open_memory(device, backend, error);
	if (result)
		return result;
	device->memory->emulated |= device->config.emulated;
	for (size_t i = 0; i < banks->count; i++) {
		banks->items[i].memory.is_host = device->memory->is_host;
		banks->items[i].memory.exports = device->memory->exports;
	}
	return 0;
}

void dm_banks_close(struct dm_device *device)
{
	DM_AUTO_FREE struct dm_banks *banks = DM_TAKE(device->banks);

	if (device->memory)
		dm_memory_close(device->memory);
	if (!banks)
		return;
	dm_ports_free(&banks->ports);
	dm_addresses_free(banks->addresses);
	pthread_mutex_destroy(&banks->ports_lock);
	free(banks->items);
}

bool dm_banks_are_several(const struct dm_device *device)
{
	return device->banks->count > 1;
}

const char *dm_bank_name(const struct dm_bank *bank)
{
	return bank->name;
}

uint64_t dm_bank_capacity(const struct dm_bank *bank)
{
	return bank->memory.backend ? bank->memory.capacity : bank->device->memory->capacity;
}

bool dm_bank_has_addresses(const struct dm_bank *bank)
{
	return bank->area.range.length;
}

static uint64_t sum_used(const struct dm_bank *banks, size_t count)
{
	uint64_t used = 0;

	while (count--)
		used += banks[count].memory.used;
	return used;
}

uint64_t dm_bank_used(struct dm_bank *bank)
{
	const struct dm_banks *banks = bank->device->banks;
	uint64_t all;

	if (bank->memory.backend)
		return sum_used(bank->channels, bank->channel_count);
	/* A bank with no account of its own has whatever the others have not. */
	all = dm_memory_used(bank->device->memory);
	return all - dm_min(all, sum_used(banks->items, banks->count));
}

void dm_banks_list(struct dm_device *device, FILE *out)
{
	for (size_t i = 0; i < device->banks->count; i++) {
		struct dm_bank *bank = &device->banks->items[i];

		if (dm_bank_is_across(bank))
			continue;
		fputs(bank->name, out);
		if (dm_bank_has_addresses(bank))
			fprintf(out, " address=0x%" PRIx64, bank->area.range.offset);
		fprintf(out, " capacity=%" PRIu64 " used=%" PRIu64 "\n", dm_bank_capacity(bank),
			dm_bank_used(bank));
	}
}

struct dm_bank *dm_bank_of(struct dm_node *node)
{
	DM_LOCK(&node->lock);
	return node->bank ?: node->tree->device->banks->default_bank;
}

int dm_bank_choose(struct dm_node *directory, const struct dm_placement *placement,
		   struct dm_bank **bank, struct dm_error *error)
{
	struct dm_device *device = directory->tree->device;
	int result;

	*bank = NULL;
	result = placement->bank ? dm_banks_find(device, placement->bank, bank, error) : 0;
	if (!result && (placement->port || placement->argument))
		result = dm_ports_choose(device, placement, bank, error);
	if (!result && !*bank)
		*bank = dm_bank_of(directory);
	return result;
}

int dm_bank_set(struct dm_node *node, struct dm_bank *bank, struct dm_error *error)
{
	DM_AUTO_USE struct dm_file *file = dm_file_use(node->file);
	int result = dm_tree_check_writable(node->tree, error);

	if (result || bank == dm_bank_of(node))
		return result;
	if (node->tree->store)
		return dm_fail(error, EOPNOTSUPP,
			       "with a store, every buffer lies in %s; %s is for mirrors",
			       dm_bank_of(node)->name, bank->name);
	if (node->file)
		return file ? dm_plain_set_bank(file, bank, error) : -ESTALE;
	DM_LOCK(&node->lock);
	node->bank = bank;
	dm_node_changed(node);
	return 0;
}

int dm_bank_create_space(struct dm_bank *bank, struct dm_file *file, struct dm_space **space,
			 struct dm_error *error)
{
	int result = dm_space_create(bank->memory.backend ? &bank->memory : bank->device->memory,
				     space, error);

	if (!result && dm_bank_has_addresses(bank))
		dm_addressed_set_owner(*space, file);
	return result;
}

int dm_bank_take(struct dm_bank *bank, uint64_t size, struct dm_space **space,
		 bool *pages_would_help, struct dm_error *error)
{
	int result = dm_bank_create_space(bank, NULL, space, error);

	*pages_would_help = false;
	if (result)
		return result;
	result = dm_space_resize(*space, size, error);
	if (!result && (result = dm_space_populate(*space, dm_span(0, size), error)))
		/* Pages lie outside a bank with an account, so they only fill the device. */
		*pages_would_help = size <= bank->device->memory->capacity &&
				    (!bank->memory.backend ||
				     dm_bank_used(bank) + size <= dm_bank_capacity(bank));
	if (result)
		dm_space_destroy(DM_TAKE(*space));
	return result;
}
