/* The built-in profiles: the files of mount-helpers/profiles/, each a list of options. */
#include "config.h"
#include "ini_file.h"

/* Declares `symbol`, a string with the file's text. */
#define EMBED(symbol, file)                                                                        \
	__asm__(".pushsection .rodata\n"                                                           \
		".globl " #symbol "\n"                                                             \
		".hidden " #symbol "\n" #symbol ":\n"                                              \
		".incbin \"mount-helpers/profiles/" file "\"\n"                                    \
		".byte 0\n"                                                                        \
		".popsection");                                                                    \
	extern const char(symbol)[]

EMBED(dm_profile_v80, "v80.ini");
EMBED(dm_profile_pva, "pva.ini");
EMBED(dm_profile_cxl_ssd, "cxl-ssd.ini");
EMBED(dm_profile_u200, "u200.ini");
EMBED(dm_profile_u250, "u250.ini");
EMBED(dm_profile_u280, "u280.ini");
EMBED(dm_profile_u50, "u50.ini");
EMBED(dm_profile_u55c, "u55c.ini");
EMBED(dm_profile_u25, "u25.ini");
EMBED(dm_profile_one_ddr, "one-ddr.ini");

static const struct profile {
	const char *name;
	const char *text;
	bool is_vitis_card;
} profiles[] = {
	{ "v80", dm_profile_v80, false },         { "pva", dm_profile_pva, false },
	{ "cxl-ssd", dm_profile_cxl_ssd, false }, { "u200", dm_profile_u200, true },
	{ "u250", dm_profile_u250, true },        { "u280", dm_profile_u280, true },
	{ "u50", dm_profile_u50, true },          { "u50lv", dm_profile_u50, true },
	{ "u55c", dm_profile_u55c, true },        { "u55", dm_profile_u55c, true },
	{ "u25", dm_profile_u25, true },          { "u30", dm_profile_one_ddr, true },
	{ "x3522pv", dm_profile_one_ddr, true },  { "u2", dm_profile_one_ddr, true },
};

static const struct profile *find_profile(const char *name)
{
	for (size_t i = 0; i < DM_COUNT(profiles); i++)
		if (!strcasecmp(profiles[i].name, name))
			return &profiles[i];
	return NULL;
}

int dm_profile_choose(const char *given, const char **name, struct dm_error *error)
{
	const struct profile *profile = find_profile(given);
	char known[2][128] = { "", "" };

	if (profile) {
		*name = profile->name;
		return 0;
	}
	for (size_t i = 0; i < DM_COUNT(profiles); i++) {
		char *list = known[profiles[i].is_vitis_card];

		snprintf(list + strlen(list), sizeof(known[0]) - strlen(list), "%s%s",
			 *list ? ", " : "", profiles[i].name);
	}
	return dm_fail(error, EINVAL, "'%.64s' is not a profile (%s) or a card of Vitis (%s)",
		       given, known[false], known[true]);
}

struct applying {
	struct dm_config *config;
	struct dm_plan *plan;
};

static int apply_key(void *context, const char *section, const char *key, const char *value,
		     struct dm_error *error)
{
	const struct applying *applying = context;

	if (!key)
		return 0;
	if (!strcmp(key, "needs_store")) {
		applying->plan->needs_store = true;
		return 0;
	}
	return dm_option_apply(applying->config, applying->plan,
			       &(struct dm_setting){ key, value, NULL }, error);
}

int dm_plan_apply_profile(struct dm_config *config, struct dm_plan *plan, struct dm_error *error)
{
	const char *name = plan->device.profile;

	if (!name)
		return 0;
	return dm_ini_parse(name, find_profile(name)->text, apply_key,
			    &(struct applying){ config, plan }, NULL, error);
}
