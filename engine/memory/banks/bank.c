/* A device's banks: opening them, choosing one, and making spaces there. */
#include "banks.h"

#include <dm/ports.h>

#include <inttypes.h>

/* For memory that is reached by address: the banks say which part of it is used, and are all the
 * memory that the device has. */
static int open_addressable(struct dm_banks *banks, const struct dm_backend *backend,
			    struct dm_memory_config config, struct dm_error *error)
{
	struct dm_amount size = config.size;
	uint64_t start = DM_SIZE_MAX, end = 0, total = 0;
	int result;

	if (config.address)
		return dm_fail(error, EINVAL,
			       "its banks have addresses of their own, so leave out address=");
	for (size_t i = 0; i < banks->count; i++) {
		const struct dm_bank *bank = &banks->items[i];

		start = dm_min(start, bank->area.range.offset);
		end = dm_max(end, dm_end(bank->area.range));
		total += dm_bank_is_across(bank) ? 0 : bank->area.range.length;
	}
	config.address = start;
	config.size = (struct dm_amount){ .unit = DM_BYTES, .bytes = end - start };
	result = dm_memory_open(backend, &config, &banks->memory, error);
	if (result)
		return dm_error_prefix(error, result, "for banks from 0x%" PRIx64 " to 0x%" PRIx64,
				       start, end);
	banks->memory->total = total;
	return dm_memory_set_capacity(
		banks->memory, size.unit == DM_UNSET ? total : dm_amount_of(size, total), error);
}

static int open_memory(struct dm_banks *banks, const struct dm_backend *backend,
		       const struct dm_memory_config *config, struct dm_error *error)
{
	int result = 0;

	for (size_t i = 0; i < banks->count && !result; i++)
		if (!dm_bank_is_across(&banks->items[i]))
			result = dm_free_list_give(&banks->addresses, banks->items[i].area.range);
	if (result)
		return result;
	if (dm_bank_has_addresses(banks->default_bank) && backend->write_at)
		return open_addressable(banks, backend, *config, error);
	return dm_memory_open(backend, config, &banks->memory, error);
}

static void inherit_traits(struct dm_bank *bank)
{
	bank->memory.is_host = bank->banks->memory->is_host;
	bank->memory.exports = bank->banks->memory->exports;
}

int dm_banks_open(const struct dm_backend *backend, const struct dm_memory_config *config,
		  const struct dm_bank_plan *plan, struct dm_banks **opened, struct dm_error *error)
{
	struct dm_banks *banks = *opened = calloc(1, sizeof(*banks));
	int result;

	if (!banks)
		return -ENOMEM;
	pthread_mutex_init(&banks->ports_lock, NULL);
	result = dm_banks_lay_out(banks, config, plan, error)
			 ?: open_memory(banks, backend, config, error);
	for (size_t i = 0; i < banks->count && !result; i++)
		inherit_traits(&banks->items[i]);
	/* It may be a range of channels, which is not among the items. */
	if (!result)
		inherit_traits(banks->default_bank);
	return result;
}

void dm_banks_close(struct dm_banks *banks)
{
	if (!banks)
		return;
	if (banks->memory)
		dm_memory_close(banks->memory);
	dm_ports_free(&banks->ports);
	for (uint64_t key = 0, range; (range = dm_radix_next(&banks->ranges, &key)); key++)
		free(dm_radix_pointer(range));
	dm_radix_clear(&banks->ranges);
	dm_free_list_clear(&banks->addresses);
	pthread_mutex_destroy(&banks->ports_lock);
	free(banks->items);
	free(banks);
}

struct dm_memory *dm_banks_memory(const struct dm_banks *banks)
{
	return banks->memory;
}

struct dm_bank *dm_banks_default(const struct dm_banks *banks)
{
	return banks->default_bank;
}

bool dm_banks_are_several(const struct dm_banks *banks)
{
	return banks->count > 1;
}

bool dm_banks_have_ports(const struct dm_banks *banks)
{
	return dm_banks_are_several(banks) || banks->linker != DM_LINKER_AUTO;
}

const char *dm_bank_name(const struct dm_bank *bank)
{
	return bank->name;
}

uint64_t dm_bank_capacity(const struct dm_bank *bank)
{
	return bank->memory.backend ? bank->memory.capacity : bank->banks->memory->capacity;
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
	const struct dm_banks *banks = bank->banks;
	uint64_t all;

	if (bank->memory.backend)
		return sum_used(bank->channels, bank->channel_count);
	/* A bank with no account of its own has whatever the others have not. */
	all = dm_memory_used(bank->banks->memory);
	return all - dm_min(all, sum_used(banks->items, banks->count));
}

void dm_banks_list(struct dm_banks *banks, FILE *out)
{
	for (size_t i = 0; i < banks->count; i++) {
		struct dm_bank *bank = &banks->items[i];

		if (dm_bank_is_across(bank))
			continue;
		fputs(bank->name, out);
		if (dm_bank_has_addresses(bank))
			fprintf(out, " address=0x%" PRIx64, bank->area.range.offset);
		fprintf(out, " capacity=%" PRIu64 " used=%" PRIu64 "\n", dm_bank_capacity(bank),
			dm_bank_used(bank));
	}
}

int dm_banks_choose(struct dm_banks *banks, const struct dm_placement *placement,
		    struct dm_bank **bank, struct dm_error *error)
{
	int result;

	*bank = NULL;
	result = placement->bank ? dm_banks_find(banks, placement->bank, bank, error) : 0;
	if (!result && (placement->port || placement->argument))
		result = dm_ports_choose(banks, placement, bank, error);
	return result;
}

int dm_bank_create_space(struct dm_bank *bank, struct dm_space_owner *owner,
			 struct dm_space **space, struct dm_error *error)
{
	int result = dm_space_create(bank->memory.backend ? &bank->memory : bank->banks->memory,
				     space, error);

	if (!result && dm_bank_has_addresses(bank))
		dm_addressed_set_owner(*space, owner);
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
		*pages_would_help = size <= bank->banks->memory->capacity &&
				    (!bank->memory.backend ||
				     dm_bank_used(bank) + size <= dm_bank_capacity(bank));
	if (result)
		dm_space_destroy(DM_TAKE(*space));
	return result;
}
