/* What to mount: SOURCE, the -o options and the INI file, read into one description. */
#pragma once

#include <dm/bank_plan.h>
#include <dm/device.h>

struct dm_strings {
	char **items;
	size_t count;
};

/* One device. */
struct dm_plan {
	struct dm_device_config device;
	struct dm_strings pins;
	struct dm_bank_plan *banks; /* the same as the device's */
	unsigned tiers;             /* how many lie below it */
	bool needs_store;
	bool optional; /* found by `auto`: the mount goes on without it */
};

struct dm_config {
	struct dm_plan plans[DM_MOST_DEVICES];
	unsigned count;
	struct dm_strings kernel_options; /* mount(8)'s generic ones that are to be passed on */
	struct dm_strings left_out; /* by `auto`: "NAME: why"; NULL once an option has named it */
	bool sloppy;                /* unknown options are ignored */
	bool choosing_profiles;     /* no other option takes effect yet */
	/* If SOURCE is a file. */
	const char *file_path, *file_directory, *file_text;
	struct dm_strings owned; /* every string above */
};

/* For both of these, `config` starts out zeroed but for `sloppy`, and is freed even after a
 * failure. The first takes in SOURCE if that is a file, which the second then does not open again.
 */
int dm_config_load(struct dm_config *config, const char *source, struct dm_error *error);

/* Looks for GPUs if SOURCE asks for that, so it runs after the fork. */
int dm_config_read(struct dm_config *config, const char *source, const struct dm_strings *options,
		   struct dm_error *error);
void dm_config_free(struct dm_config *config);

/* Adds a pointer that stays the caller's. */
int dm_strings_add(struct dm_strings *strings, char *text);

/* `path` as seen from the directory `base`, or with NULL from the current one. The caller frees it.
 */
char *dm_absolute_path(const char *path, const char *base);

/* For the files of this directory. */

/* A key, and its value if it has one. */
struct dm_setting {
	const char *key;
	const char *value;
	const char *base; /* where relative paths start; NULL for the current directory */
};

/* The option's own spelling if `key` is one that cannot be for several devices; or NULL. */
const char *dm_option_for_one(const char *key);
int dm_option_apply(struct dm_config *config, struct dm_plan *plan,
		    const struct dm_setting *setting, struct dm_error *error);
void dm_options_print(FILE *out);

/* Takes over `text` and returns it; or returns NULL, also if it was NULL. */
char *dm_config_keep(struct dm_config *config, char *text);

/* Takes a value of the option `bank`. */
int dm_bank_plan_amend(struct dm_bank_plan *banks, const char *value, struct dm_error *error);

/* Sets `*name` to the profile's own spelling. */
int dm_profile_choose(const char *given, const char **name, struct dm_error *error);

/* Sets what the profile that was chosen holds. */
int dm_plan_apply_profile(struct dm_config *config, struct dm_plan *plan, struct dm_error *error);
