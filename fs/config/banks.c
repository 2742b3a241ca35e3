/* The option `bank`: NAME [size=N] [address=N] [count=N] [across=NAME], parted by spaces or colons.
 * What depends on other banks is checked by the engine. */
#include "config.h"

#include <ctype.h>

#define SEPARATORS " \t:,"

static int parse_name(const char *text, char name[static DM_LONGEST_BANK_NAME + 1],
		      struct dm_error *error)
{
	size_t length = 0;

	for (; length < DM_LONGEST_BANK_NAME &&
	       (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '-');
	     length++)
		name[length] = (char)tolower((unsigned char)text[length]);
	name[length] = '\0';
	if (length && !text[length])
		return 0;
	return dm_fail(error, EINVAL,
		       "'%.64s' is not a bank's name: up to %d letters, digits, - and _", text,
		       DM_LONGEST_BANK_NAME);
}

static int parse_aligned(const char *text, uint64_t *bytes, struct dm_error *error)
{
	int result = dm_parse_size(text, bytes, error);

	if (!result && *bytes % DM_BANK_ALIGN)
		return dm_fail(error, EINVAL, "'%.64s' is not a multiple of %s", text,
			       DM_HUMAN(DM_BANK_ALIGN));
	return result;
}

static int check_positive(const uint64_t *number, const char *key, struct dm_error *error)
{
	return *number ? 0 : dm_fail(error, EINVAL, "%s must not be zero", key);
}

static int parse_word(struct dm_bank_spec *spec, char *word, struct dm_error *error)
{
	char *value = word;
	const char *key = strsep(&value, "=");

	if (value && !strcasecmp(key, "size"))
		return parse_aligned(value, &spec->size, error)
			       ?: check_positive(&spec->size, "size", error);
	if (value && !strcasecmp(key, "count"))
		return dm_parse_number(value, 10, DM_MOST_BANKS, &spec->count, error)
			       ?: check_positive(&spec->count, "count", error);
	if (value && !strcasecmp(key, "across"))
		return parse_name(value, spec->across, error);
	if (value && !strcasecmp(key, "address")) {
		spec->has_address = true;
		return parse_aligned(value, &spec->address, error);
	}
	return dm_fail(error, EINVAL, "'%.64s' is not size=N, address=N, count=N or across=NAME",
		       key);
}

/* The one of that name, to be amended, or else a new one. */
static int find_spec(struct dm_bank_plan *banks, const char *given, struct dm_bank_spec **spec,
		     struct dm_error *error)
{
	struct dm_bank_spec fresh = { 0 };
	int result = parse_name(given, fresh.name, error);

	if (result)
		return result;
	for (*spec = banks->specs; *spec < banks->specs + banks->count; (*spec)++)
		if (!strcmp((*spec)->name, fresh.name))
			return 0;
	if (banks->count == DM_MOST_BANK_SPECS)
		return dm_fail(error, E2BIG, "a device lists at most %d banks; count= makes a row",
			       DM_MOST_BANK_SPECS);
	banks->specs[banks->count++] = fresh;
	return 0;
}

/* Makes all spaces plain ones, and drops those around each equals sign. */
static void tighten(char *text)
{
	char *out = text;

	for (char *at = text; (at = strstr(at, DM_NO_BREAK_SPACE));)
		memset(at, ' ', strlen(DM_NO_BREAK_SPACE));
	for (const char *in = text; *in; in++)
		if (!isblank((unsigned char)*in) ||
		    (in[strspn(in, " \t")] != '=' && (out == text || out[-1] != '=')))
			*out++ = *in;
		else
			in += strspn(in, " \t") - 1;
	*out = '\0';
}

int dm_bank_plan_amend(struct dm_bank_plan *banks, const char *value, struct dm_error *error)
{
	DM_AUTO_FREE char *words = strdup(value);
	struct dm_bank_spec *spec = NULL;
	char *rest;
	int result;

	if (!words)
		return -ENOMEM;
	tighten(words);
	result = find_spec(banks, strtok_r(words, SEPARATORS, &rest) ?: "", &spec, error);
	for (char *word; !result && (word = strtok_r(NULL, SEPARATORS, &rest));)
		result = parse_word(spec, word, error);
	return result;
}
