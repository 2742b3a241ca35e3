#include "config.h"

#include "ini_file.h"

#include <ctype.h>
#include <libgen.h>
#include <syslog.h>

#define LONGEST_NAME 32
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* mount(8)'s generic options: those that mean something to the kernel here, and the rest. */
#define PASSED_ON                                                                                  \
	"ro rw exec noexec sync async dirsync noatime allow_other context fscontext defcontext "   \
	"rootcontext"
#define IGNORED                                                                                    \
	"defaults auto noauto user users nouser owner group _netdev nofail comment suid nosuid "   \
	"dev nodev atime diratime nodiratime relatime norelatime strictatime nostrictatime "       \
	"lazytime nolazytime iversion noiversion mand nomand silent loud default_permissions "     \
	"helper uhelper"

int dm_strings_add(struct dm_strings *strings, char *text)
{
	char **items = reallocarray(strings->items, strings->count + 1, sizeof(*items));

	if (!items)
		return -ENOMEM;
	strings->items = items;
	items[strings->count++] = text;
	return 0;
}

char *dm_config_keep(struct dm_config *config, char *text)
{
	if (text && dm_strings_add(&config->owned, text))
		free(DM_TAKE(text));
	return text;
}

void dm_config_free(struct dm_config *config)
{
	for (size_t i = 0; i < config->owned.count; i++)
		free(config->owned.items[i]);
	for (unsigned i = 0; i < config->count; i++)
		free(config->plans[i].pins.items);
	free(config->kernel_options.items);
	free(config->left_out.items);
	free(config->owned.items);
}

char *dm_absolute_path(const char *path, const char *base)
{
	DM_AUTO_FREE char *here = base || *path == '/' ? NULL : getcwd(NULL, 0);

	if (*path == '/')
		return strdup(path);
	base = base ?: here;
	return base ? dm_format("%s/%s", strcmp(base, "/") != 0 ? base : "", path) : NULL;
}

static struct dm_plan *find_plan(struct dm_config *config, const char *name, size_t length)
{
	for (unsigned i = 0; i < config->count; i++)
		if (!strncasecmp(config->plans[i].device.name, name, length) &&
		    !config->plans[i].device.name[length])
			return &config->plans[i];
	return NULL;
}

/* The type and the index come from the name, until options say otherwise. */
static int add_plan(struct dm_config *config, const char *given, bool optional,
		    struct dm_error *error)
{
	size_t length = strlen(given);
	const struct dm_backend *backend;
	struct dm_plan *plan;
	char *name;

	if (!length || length > LONGEST_NAME || strspn(given, NAME_CHARACTERS) != length)
		return dm_fail(error, EINVAL,
			       "'%.64s' is not a device name: up to %d letters, digits, - and _",
			       given, LONGEST_NAME);
	if (find_plan(config, given, length))
		return dm_fail(error, EINVAL, "the device %s is named twice", given);
	if (config->count == DM_MOST_DEVICES)
		return dm_fail(error, E2BIG, "a mount has at most %d devices", DM_MOST_DEVICES);
	name = dm_config_keep(config, strdup(given));
	if (!name)
		return -ENOMEM;
	while (length && isdigit((unsigned char)name[length - 1]))
		length--;
	backend = dm_backend_find(DM_TEXT("%.*s", (int)length, name));
	plan = &config->plans[config->count++];
	plan->banks = (void *)dm_config_keep(config, calloc(1, sizeof(*plan->banks)));
	plan->optional = optional;
	plan->device = DM_DEFAULT_DEVICE_CONFIG;
	plan->device.name = name;
	plan->device.type = backend ? backend->type : NULL;
	plan->device.memory.index = name[length] ? name + length : "0";
	plan->device.banks = plan->banks;
	return plan->banks ? 0 : -ENOMEM;
}

static int keep_in(struct dm_config *config, struct dm_strings *strings, char *text)
{
	return dm_config_keep(config, text) ? dm_strings_add(strings, text) : -ENOMEM;
}

static int add_found(struct dm_config *config, struct dm_error *error)
{
	int result = add_plan(config, "ram0", false, error);

	for (const struct dm_backend *const *backend = dm_backends; *backend && !result;
	     backend++) {
		const char *why[DM_MOST_FOUND];
		unsigned count = (*backend)->discover ? (*backend)->discover(why) : 0;

		for (unsigned i = 0; i < count && !result; i++) {
			struct dm_text name = dm_text("%s%u", (*backend)->type, i);

			result = why[i] ? keep_in(config, &config->left_out,
						  dm_format("%s: %s", name.text, why[i]))
					: add_plan(config, name.text, true, error);
		}
	}
	return result;
}

/* An option for a GPU that `auto` left out asks for that GPU. */
static int take_back(struct dm_config *config, const char *key, size_t length,
		     struct dm_error *error)
{
	for (size_t i = 0; i < config->left_out.count; i++) {
		char **entry = &config->left_out.items[i];

		if (*entry && !strncasecmp(*entry, key, length) && (*entry)[length] == ':') {
			(*entry)[length] = '\0';
			return add_plan(config, DM_TAKE(*entry), true, error);
		}
	}
	return 0;
}

static int add_listed(struct dm_config *config, const char *source, struct dm_error *error)
{
	DM_AUTO_FREE char *list = strdup(source);
	int result = list ? 0 : -ENOMEM;

	for (char *rest = list, *name; !result && (name = strsep(&rest, ","));)
		result = add_plan(config, dm_trim(name), false, error);
	return result;
}

static int apply_plain(struct dm_config *config, const struct dm_setting *setting,
		       struct dm_error *error)
{
	const char *name = dm_option_for_one(setting->key);
	int result = 0;

	if (name && config->count > 1)
		return dm_fail(error, EINVAL,
			       "there are several devices, so %s must name one, as in %s.%s", name,
			       config->plans[0].device.name, name);
	for (unsigned i = 0; i < config->count && !result; i++)
		result = dm_option_apply(config, &config->plans[i], setting, error);
	return result;
}

static int add_section(void *config, const char *section, const char *key, const char *value,
		       struct dm_error *error)
{
	return key ? 0 : add_plan(config, section, false, error);
}

static int apply_ini_key(void *context, const char *section, const char *key, const char *value,
			 struct dm_error *error)
{
	struct dm_config *config = context;
	const struct dm_setting setting = { key, value, config->file_directory };

	if (!key)
		return 0;
	if (!*section)
		return apply_plain(config, &setting, error);
	return dm_option_apply(config, find_plan(config, section, strlen(section)), &setting,
			       error);
}

int dm_config_load(struct dm_config *config, const char *source, struct dm_error *error)
{
	char *text = NULL;
	int result;

	if (config->file_text || !strpbrk(source, "/."))
		return 0;
	config->file_path = source;
	result = dm_ini_load(source, &text, error);
	if (result)
		return result;
	config->file_text = dm_config_keep(config, text);
	return config->file_text ? 0 : -ENOMEM;
}

static int add_from_file(struct dm_config *config, struct dm_error *error)
{
	const char *path = config->file_path;
	char *whole = dm_config_keep(config, dm_absolute_path(path, NULL));
	int result = dm_ini_parse(path, config->file_text, add_section, config, NULL, error);

	config->file_directory = whole ? dirname(whole) : NULL;
	if (!result && !config->count)
		return dm_fail(error, EINVAL,
			       "%s names no device: each needs a section, such as [ram0]", path);
	return result;
}

static int add_devices(struct dm_config *config, const char *source, struct dm_error *error)
{
	if (!strcasecmp(source, "auto") || !strcasecmp(source, "none"))
		return add_found(config, error);
	if (config->file_text)
		return add_from_file(config, error);
	return add_listed(config, source, error);
}

/* Cuts the next option off `*cursor`, in place. Quotes and backslashes protect commas. */
static char *next_option(char **cursor)
{
	char *option = *cursor;
	char *in = option;
	char *out = option;
	char quote = 0;

	for (; *in && (quote || *in != ','); in++) {
		if (*in == '\\' && in[1] && quote != '\'')
			*out++ = *++in;
		else if (*in == quote)
			quote = 0;
		else if (!quote && (*in == '"' || *in == '\'') && strchr(in + 1, *in))
			quote = *in;
		else
			*out++ = *in;
	}
	*cursor = *in ? in + 1 : NULL;
	*out = '\0';
	return option;
}

static int pass_on(struct dm_config *config, const struct dm_setting *setting)
{
	char *text =
		dm_format("%s%s%s", setting->key, setting->value ? "=" : "", setting->value ?: "");

	for (unsigned i = 0; i < config->count && !strcasecmp(setting->key, "ro"); i++)
		config->plans[i].device.readonly = true;
	for (char *at = text; at && *at && *at != '='; at++)
		*at = (char)tolower((unsigned char)*at);
	return keep_in(config, &config->kernel_options, text);
}

/* Applies one option, if it is of the kind wanted: with a device's name, or without. */
static int apply_option(struct dm_config *config, char *text, bool named, struct dm_error *error)
{
	char *value = text;
	char *key = dm_trim(strsep(&value, "="));
	struct dm_setting setting = { key, value ? dm_trim(value) : NULL, NULL };
	const char *dot = strchr(key, '.');
	int result = dot ? take_back(config, key, (size_t)(dot - key), error) : 0;
	struct dm_plan *plan = dot ? find_plan(config, key, (size_t)(dot - key)) : NULL;

	if (result)
		return result;
	if ((!*key && !value) || named != (dot != NULL) || (!plan && !strncasecmp(key, "x-", 2)) ||
	    dm_is_among(key, IGNORED))
		return 0;
	if (dm_is_among(key, PASSED_ON))
		return config->choosing_profiles ? 0 : pass_on(config, &setting);
	if (!dot)
		return apply_plain(config, &setting, error);
	if (!plan)
		return config->sloppy ? 0
				      : dm_fail(error, EINVAL,
						"the option %.64s is for a device that is not in "
						"this mount",
						key);
	setting.key = dot + 1;
	return dm_option_apply(config, plan, &setting, error);
}

static int apply_options(struct dm_config *config, const struct dm_strings *lists, bool named,
			 struct dm_error *error)
{
	int result = 0;

	for (size_t i = 0; i < lists->count && !result; i++) {
		DM_AUTO_FREE char *list = strdup(lists->items[i]);

		result = list ? 0 : -ENOMEM;
		for (char *rest = list; rest && !result;)
			result = apply_option(config, next_option(&rest), named, error);
	}
	return result;
}

/* An option with a device's name wins over a plain one, and both over the file. */
static int apply_all(struct dm_config *config, const struct dm_strings *options,
		     struct dm_error *error)
{
	return dm_ini_parse(config->file_path, config->file_text ?: "", apply_ini_key, config, NULL, error)
		       ?: apply_options(config, options, false, error)
		       ?: apply_options(config, options, true, error);
}

static int finish_plan(struct dm_plan *plan, struct dm_error *error)
{
	struct dm_device_config *device = &plan->device;

	device->emulated = !device->type && device->profile;
	if (device->emulated && device->memory.path)
		return dm_fail(error, EINVAL,
			       "%s has a path but no type: add type=dma or type=mapped",
			       device->name);
	if (device->emulated)
		device->type = "ram";
	if (!device->type)
		return dm_fail(error, EINVAL,
			       "the name %s gives no device type: use one like ram0, or add the "
			       "option %s.type",
			       device->name, device->name);
	if (plan->needs_store && !device->store && !device->backing)
		return dm_fail(error, EINVAL, "%s: the profile %s needs a store: add store=DIR",
			       device->name, device->profile);
	return 0;
}

/* Follows `backing` down to a store, and gives it the spelling of the device that it names. */
static int count_tiers(struct dm_config *config, struct dm_plan *plan, struct dm_error *error)
{
	for (struct dm_device_config *device = &plan->device; device->backing; plan->tiers++) {
		struct dm_plan *tier = find_plan(config, device->backing, strlen(device->backing));

		if (device->store)
			return dm_fail(
				error, EINVAL,
				"%s has both a store and a backing device: give the store to "
				"the backing device alone",
				device->name);
		if (!tier)
			return dm_fail(error, EINVAL,
				       "%s: backing: '%.64s' is not a device of this mount",
				       device->name, device->backing);
		if (!tier->device.store && !tier->device.backing)
			return dm_fail(error, EINVAL,
				       "%s: its backing device needs a store: add %s.store=DIR",
				       device->name, tier->device.name);
		if (plan->tiers == config->count)
			return dm_fail(error, EINVAL,
				       "%s is backed by itself: backing must lead to a device with "
				       "a store",
				       device->name);
		device->backing = tier->device.name;
		device = &tier->device;
	}
	return 0;
}

int dm_config_read(struct dm_config *config, const char *source, const struct dm_strings *options,
		   struct dm_error *error)
{
	int result = dm_config_load(config, source, error) ?: add_devices(config, source, error);

	/* Profiles go first, so that every other option overrides them, wherever it stands. */
	config->choosing_profiles = true;
	result = result ?: apply_all(config, options, error);
	config->choosing_profiles = false;
	for (unsigned i = 0; i < config->count && !result; i++)
		result = dm_plan_apply_profile(config, &config->plans[i], error);
	result = result ?: apply_all(config, options, error);
	for (unsigned i = 0; i < config->count && !result; i++)
		result = finish_plan(&config->plans[i], error)
				 ?: count_tiers(config, &config->plans[i], error);
	for (size_t i = 0; i < config->left_out.count && !result; i++)
		if (config->left_out.items[i])
			dm_log(LOG_NOTICE, "auto leaves out %s", config->left_out.items[i]);
	return result;
}
