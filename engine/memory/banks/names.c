/* Finding a bank by its name, or by a vendor's spelling of that. */
#include "banks.h"

#include <ctype.h>

#define MOST_RANGES 4096
#define SPACES " \t"

/* KIND, KINDn, KIND n, KIND[n] or KIND[first:last]. */
struct spelling {
	char kind[32];
	bool has_number;
	unsigned first, last;
};

/* VRT's, Vitis's, XRT's and cuPVA's words for a kind. */
static const struct {
	const char *vendors, *ours;
} kinds[] = {
	{ "HBM_VNOC", "mem" },
	{ "bank", "ddr" },
	{ "XCL_MEM_DDR_BANK", "ddr" },
	{ "L2SRAM", "l2" },
};

struct dm_bank *dm_banks_named(const struct dm_banks *banks, const char *name)
{
	for (size_t i = 0; i < banks->count; i++)
		if (!strcasecmp(banks->items[i].name, name))
			return &banks->items[i];
	return NULL;
}

struct dm_bank *dm_banks_row(const struct dm_banks *banks, const char *name)
{
	for (size_t i = 0; i < banks->count; i++)
		if (banks->items[i].spec->count && !strcasecmp(banks->items[i].spec->name, name))
			return &banks->items[i];
	return NULL;
}

struct dm_bank *dm_banks_across(const struct dm_banks *banks, const struct dm_bank *row)
{
	for (size_t i = 0; i < banks->count; i++)
		if (dm_bank_is_across(&banks->items[i]) &&
		    (!row || banks->items[i].channels == row))
			return &banks->items[i];
	return NULL;
}

/* Moves past a number and the spaces around it. */
static bool take_number(const char **text, unsigned *number)
{
	const char *at = *text + strspn(*text, SPACES);

	if (!isdigit((unsigned char)*at))
		return false;
	for (*number = 0; isdigit((unsigned char)*at); at++)
		*number = (unsigned)dm_min(*number * UINT64_C(10) + (unsigned)(*at - '0'),
					   UINT32_MAX);
	*text = at + strspn(at, SPACES);
	return true;
}

static bool parse_index(const char *text, struct spelling *spelling)
{
	bool has_brackets;

	text += strspn(text, SPACES);
	has_brackets = *text == '[';
	text += has_brackets;
	if (!take_number(&text, &spelling->first))
		return false;
	spelling->last = spelling->first;
	if (has_brackets && *text == ':' && (text++, !take_number(&text, &spelling->last)))
		return false;
	return !strcmp(text, has_brackets ? "]" : "");
}

static bool parse(const char *name, struct spelling *spelling)
{
	size_t length;

	/* As in vrt::MemoryRangeType::DDR. */
	while (!strncmp(name + strcspn(name, ":[" SPACES), "::", 2))
		name = strstr(name, "::") + 2;
	length = strcspn(name, "[" SPACES);
	if (!name[length])
		while (length && isdigit((unsigned char)name[length - 1]))
			length--;
	if (length >= sizeof(spelling->kind))
		return false;
	snprintf(spelling->kind, sizeof(spelling->kind), "%.*s", (int)length, name);
	spelling->has_number = name[length];
	return !spelling->has_number || parse_index(name + length, spelling);
}

static struct dm_bank *numbered(const struct dm_banks *banks, const char *kind, unsigned number)
{
	return dm_banks_named(banks, DM_TEXT("%s%u", kind, number));
}

static int find_or_add_range(struct dm_banks *banks, struct dm_bank *first, size_t count,
			     unsigned index, struct dm_bank **bank, struct dm_error *error)
{
	uint64_t key = (uint64_t)(first - banks->items) * DM_MOST_BANKS + count - 1;
	DM_AUTO_FREE struct dm_bank *range = NULL;

	DM_LOCK(&banks->ports_lock);
	*bank = dm_radix_pointer(dm_radix_get(&banks->ranges, key));
	if (*bank)
		return 0;
	if (banks->range_count == MOST_RANGES)
		return dm_fail(error, E2BIG, "a mount may name %d different ranges of channels",
			       MOST_RANGES);
	range = calloc(1, sizeof(*range));
	if (!range || dm_radix_set(&banks->ranges, key, (uintptr_t)range))
		return -ENOMEM;
	banks->range_count++;
	range->banks = banks;
	range->spec = first->spec;
	snprintf(range->name, sizeof(range->name), "%s[%hu:%hu]", first->spec->name,
		 (unsigned short)index, (unsigned short)(index + count - 1));
	dm_bank_lay_across(range, first, count);
	*bank = DM_TAKE(range);
	return 0;
}

static int find_channels(struct dm_banks *banks, const struct spelling *spelling,
			 struct dm_bank **bank, struct dm_error *error)
{
	struct dm_bank *first = numbered(banks, spelling->kind, spelling->first);
	struct dm_bank *last = numbered(banks, spelling->kind, spelling->last);
	size_t count = spelling->last - spelling->first + 1;

	if (spelling->last < spelling->first)
		return dm_fail(error, EINVAL, "%s[%u:%u] runs backwards", spelling->kind,
			       spelling->first, spelling->last);
	if (!first || !last)
		return 0;
	if (count > 1 && (first->spec != last->spec || !dm_bank_has_addresses(first)))
		return dm_fail(
			error, EINVAL,
			"%s..%s are no range: that takes one row, with a count and an address",
			first->name, last->name);
	*bank = count == 1                    ? first
		: count == first->spec->count ? dm_banks_across(banks, first)
					      : NULL;
	return *bank ? 0 : find_or_add_range(banks, first, count, spelling->first, bank, error);
}

/* Leaves `*bank` NULL if there is none. */
static int find_spelt(struct dm_banks *banks, const struct spelling *spelling,
		      struct dm_bank **bank, struct dm_error *error)
{
	int result = spelling->has_number ? find_channels(banks, spelling, bank, error) : 0;

	if (result || *bank)
		return result;
	if (!strcasecmp(spelling->kind, "mem"))
		*bank = dm_banks_across(banks, NULL);
	else if (!spelling->has_number || (!strcasecmp(spelling->kind, "ddr") &&
					   dm_max(spelling->first, spelling->last) < DM_DDR_PORTS))
		*bank = dm_banks_named(banks, spelling->kind);
	return 0;
}

/* Lists the banks as "hbm0..hbm63, ddr, vnoc". */
static int fail_unknown(const struct dm_banks *banks, const char *name, struct dm_error *error)
{
	dm_explain(error, "%s has no bank '%.64s', only ", banks->device_name, name);
	for (size_t i = 0, run; i < banks->count; i += run) {
		const struct dm_bank *bank = &banks->items[i];

		run = bank->spec->count ?: 1;
		dm_error_append(error, -ENOENT, "%s%s%s%s", i ? ", " : "", bank->name,
				run > 1 ? ".." : "", run > 1 ? bank[run - 1].name : "");
	}
	return -ENOENT;
}

static int hint(const struct dm_banks *banks, const struct dm_bank *row, struct dm_error *error)
{
	const struct dm_bank *across = dm_banks_across(banks, row);

	return dm_fail(error, EINVAL, "%s needs a channel: name one of %s..%s%s%s%s",
		       row->spec->name, row->name, row[row->spec->count - 1].name,
		       across ? ", or " : "", across ? across->name : "",
		       across ? " for any with room" : "");
}

int dm_banks_find(struct dm_banks *banks, const char *name, struct dm_bank **bank,
		  struct dm_error *error)
{
	const struct dm_bank *row = dm_banks_row(banks, name);
	struct spelling spelling = { 0 };
	int result = 0;

	*bank = dm_banks_named(banks, name);
	if (!*bank && !row && parse(name, &spelling)) {
		result = find_spelt(banks, &spelling, bank, error);
		for (size_t i = 0; i < DM_COUNT(kinds) && !result && !*bank; i++) {
			if (strcasecmp(spelling.kind, kinds[i].vendors) != 0)
				continue;
			snprintf(spelling.kind, sizeof(spelling.kind), "%s", kinds[i].ours);
			result = find_spelt(banks, &spelling, bank, error);
		}
		row = spelling.has_number ? NULL : dm_banks_row(banks, spelling.kind);
	}
	if (result || *bank)
		return result;
	return row ? hint(banks, row, error) : fail_unknown(banks, name, error);
}
