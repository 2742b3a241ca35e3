/* From a plan to a device's banks. */
#include "banks.h"

#include <inttypes.h>

static const struct dm_bank_spec sole_spec = { .name = "mem" };

static int check_spec(const struct dm_bank_spec *spec, struct dm_error *error)
{
	uint64_t length;

	if (*spec->across && (spec->size || spec->count || spec->has_address))
		return dm_fail(error, EINVAL,
			       "bank %s lies across %s, so it takes no size, count or address",
			       spec->name, spec->across);
	if (!spec->size && (spec->count || spec->has_address))
		return dm_fail(error, EINVAL, "bank %s needs a size", spec->name);
	if (__builtin_mul_overflow(spec->size, spec->count ?: 1, &length) ||
	    length > DM_SIZE_MAX - spec->address)
		return dm_fail(error, EINVAL, "bank %s runs past the largest address", spec->name);
	return 0;
}

static int add_bank(struct dm_banks *banks, const struct dm_bank_spec *spec, unsigned index,
		    struct dm_error *error)
{
	struct dm_bank *bank = &banks->items[banks->count];

	*bank = (struct dm_bank){
		.banks = banks, .spec = spec, .channels = bank, .channel_count = 1
	};
	if (spec->count)
		snprintf(bank->name, sizeof(bank->name), "%s%u", spec->name, index);
	else
		snprintf(bank->name, sizeof(bank->name), "%s", spec->name);
	if (dm_banks_named(banks, bank->name))
		return dm_fail(error, EINVAL, "two banks are named %s", bank->name);
	bank->memory.capacity = spec->size;
	if (spec->size)
		bank->memory.backend =
			spec->has_address ? &dm_addressed_backend : &dm_metered_backend;
	if (spec->has_address)
		bank->area = (struct dm_area){ { spec->address + index * spec->size, spec->size },
					       spec->size };
	banks->count++;
	return 0;
}

static int add_banks(struct dm_banks *banks, const struct dm_bank_spec *specs, size_t count,
		     struct dm_error *error)
{
	uint64_t total = 0;
	int result = 0;

	for (size_t i = 0; i < count && !result; i++) {
		total += specs[i].count ?: 1;
		result = check_spec(&specs[i], error);
	}
	if (result)
		return result;
	if (!total || total > DM_MOST_BANKS)
		return dm_fail(error, E2BIG, "a device has at most %d banks", DM_MOST_BANKS);
	banks->items = calloc(total, sizeof(struct dm_bank));
	if (!banks->items)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		for (unsigned j = 0; j < (specs[i].count ?: 1) && !result; j++)
			result = add_bank(banks, &specs[i], j, error);
	return result;
}

void dm_bank_lay_across(struct dm_bank *bank, struct dm_bank *first, size_t count)
{
	bank->channels = first;
	bank->channel_count = count;
	bank->area = first->area;
	bank->area.range.length *= count;
	bank->memory.backend = &dm_addressed_backend;
	bank->memory.capacity = bank->area.range.length;
	bank->memory.is_host = first->memory.is_host;
	bank->memory.exports = first->memory.exports;
}

static int lay_across(struct dm_banks *banks, struct dm_bank *bank, struct dm_error *error)
{
	struct dm_bank *row = dm_banks_row(banks, bank->spec->across);

	if (!row || !dm_bank_has_addresses(row))
		return dm_fail(error, EINVAL,
			       "bank %s lies across %s, which must be a bank with a count and an "
			       "address",
			       bank->name, bank->spec->across);
	dm_bank_lay_across(bank, row, row->spec->count);
	return 0;
}

static int check_pair(const struct dm_bank *a, const struct dm_bank *b, struct dm_error *error)
{
	struct dm_range shared = dm_overlap(a->area.range, b->area.range);

	if (dm_bank_has_addresses(a) != dm_bank_has_addresses(b))
		return dm_fail(error, EINVAL,
			       "only one of the banks %s and %s has an address: give one to all "
			       "banks or to none",
			       a->name, b->name);
	if (!a->memory.backend && !b->memory.backend)
		return dm_fail(error, EINVAL,
			       "the banks %s and %s both lack a size, and only one may", a->name,
			       b->name);
	if (shared.length && !dm_bank_is_across(a) && !dm_bank_is_across(b))
		return dm_fail(error, EINVAL, "the banks %s and %s overlap at 0x%" PRIx64, a->name,
			       b->name, shared.offset);
	return 0;
}

static int choose_default(struct dm_banks *banks, const char *name, bool has_store,
			  struct dm_error *error)
{
	int result = name ? dm_banks_find(banks, name, &banks->default_bank, error) : 0;

	if (result)
		return dm_error_prefix(error, result, "default_bank");
	banks->default_bank = banks->default_bank ?: banks->items;
	if (!has_store || !banks->default_bank->memory.backend)
		return 0;
	if (dm_bank_has_addresses(banks->default_bank))
		return dm_fail(
			error, EINVAL,
			"a store cannot be combined with banks that have addresses, since its "
			"pages come and go");
	return dm_fail(error, EINVAL,
		       "a store's pages lie in the default bank, so that must have no size of its "
		       "own, and %s has one",
		       banks->default_bank->name);
}

int dm_banks_lay_out(struct dm_banks *banks, const struct dm_memory_config *config,
		     const struct dm_bank_plan *plan, struct dm_error *error)
{
	int result = plan && plan->count ? add_banks(banks, plan->specs, plan->count, error)
					 : add_banks(banks, &sole_spec, 1, error);

	banks->device_name = config->name;
	banks->linker = plan ? plan->linker : DM_LINKER_AUTO;
	for (size_t i = 0; i < banks->count && !result; i++)
		if (*banks->items[i].spec->across)
			result = lay_across(banks, &banks->items[i], error);
	for (size_t i = 0; i < banks->count; i++)
		for (size_t j = 0; j < i && !result; j++)
			result = check_pair(&banks->items[j], &banks->items[i], error);
	return result
		       ?: choose_default(banks, plan ? plan->default_bank : NULL,
					 config->page_size != 0, error);
}
